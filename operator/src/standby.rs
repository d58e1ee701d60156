//! Being ready to take over while the API server is down, and telling the active controller so.
//!
//! The standby holds a Lease of its own, whose annotation is its offer. All else it learns from the brokers.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use paceline_driver::{Candidate, Offer, Reservation};
use paceline_protocol::quorum::StandbyId;
use tokio::time::sleep;

use crate::cluster::AddressReconciler;
use crate::context::Context;
use crate::lease::{Election, Expiry, holder};

pub const RENEW_EVERY: Duration = Duration::from_secs(4);
const OFFER_ANNOTATION: &str = "paceline.dev/standby";
const ASK_EVERY: Duration = Duration::from_millis(300);
const ANSWER_LIMIT: Duration = Duration::from_millis(700);
const READ_EVERY: Duration = Duration::from_millis(500);

fn spell(Offer { id, is_ready }: Offer) -> String {
    format!("{},{},{is_ready}", id.process, id.attempt)
}

fn parse(text: &str) -> Option<Offer> {
    let [process, attempt, is_ready] = Vec::from_iter(text.split(','))[..] else { return None };
    let id = StandbyId { process: process.parse().ok()?, attempt: attempt.parse().ok()? };
    Some(Offer { id, is_ready: is_ready.parse().ok()? })
}

/// Makes offers until most brokers have been without a controller for a session. `context`'s own need not run.
pub async fn until_needed(context: &Context, lease: &Election) -> Reservation {
    let mut candidate = Candidate::new(uuid::Uuid::new_v4().as_u64_pair().1);
    lease.annotate(OFFER_ANNOTATION, spell(candidate.offer()));
    let publish = async {
        loop {
            lease.hold(lease.win(drop).await).await;
        }
    };
    let watch = async {
        loop {
            context.cluster().iter().for_each(|cluster| AddressReconciler::tell(context, cluster));
            let answers = context.controller.voters(ANSWER_LIMIT).await;
            candidate = match candidate.review(&answers, context.election.is_readable() && lease.is_writable()) {
                Ok(candidate) => candidate,
                Err(reservation) => return reservation,
            };
            lease.annotate(OFFER_ANNOTATION, spell(candidate.offer()));
            sleep(if answers.is_empty() { ASK_EVERY * 3 } else { ASK_EVERY }).await;
        }
    };
    tokio::select! {
        reservation = watch => reservation,
        never = publish => never,
    }
}

/// Passes another replica's offer on to this one's controller. While it cannot be read, the last one stands.
pub async fn relay_offers(context: Arc<Context>, lease: Arc<Election>) {
    let mut expiry = Expiry::default();
    loop {
        match lease.read().await {
            Err(_) => expiry.restart(),
            Ok(seen) => {
                let (_, has_expired) = expiry.observe(seen.as_ref());
                let is_others = |name: &str| name != context.operator.settings.pod_name;
                let live = seen.filter(|seen| !has_expired && holder(seen).is_some_and(is_others));
                context.controller.set_offer(live.and_then(|seen| parse(seen.annotations().get(OFFER_ANNOTATION)?)));
            }
        }
        sleep(READ_EVERY).await;
    }
}
