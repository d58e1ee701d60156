//! The leader's end of a link: accepting it, and taking the follower's reports.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::PartitionId;
use paceline_replica::{Origin, Report, Stamp, ToLeader};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::frames::{self, Hello, MAX_SMALL_FRAME_BYTES, Up, Welcome};
use super::queue::Queue;
use super::throttle::Spacing;
use super::{HANDSHAKE_TIMEOUT, sender};
use crate::broker::Broker;
use crate::net::{self, Inbox, Outbox};
use crate::view::View;

const MAX_LINKS: usize = 8192;
const MAX_UNSENT_REFUSALS: usize = 500_000;
const COLD_READS_PER_LINK: usize = 4;

/// A follower gives up on a link much sooner. This only frees what a vanished one has left behind.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub(super) struct Downstream {
    pub origin: Origin,
    pub queue: Queue,
    pub refusals: Mutex<Vec<(PartitionId, Stamp)>>,
    pub cold_reads: Arc<Semaphore>,
    pub spacing: Spacing,
}

pub async fn serve(broker: Arc<Broker>, listener: TcpListener) {
    let seats = Arc::new(Semaphore::new(MAX_LINKS));
    loop {
        let tcp = net::accept(&listener).await;
        let (broker, Ok(seat)) = (broker.clone(), seats.clone().try_acquire_owned()) else { continue };
        tokio::spawn(async move {
            if let Err(error) = lead(&broker, tcp).await {
                tracing::debug!(%error, "a replication link from a follower ended");
            }
            drop(seat);
        });
    }
}

async fn lead(broker: &Arc<Broker>, tcp: TcpStream) -> io::Result<()> {
    let (origin, inbox, outbox) = timeout(HANDSHAKE_TIMEOUT, welcome(broker, tcp)).await??;
    let cold_reads = Arc::new(Semaphore::new(COLD_READS_PER_LINK));
    let link = Arc::new(Downstream {
        origin,
        queue: Queue::default(),
        refusals: Mutex::default(),
        cold_reads,
        spacing: Spacing::default(),
    });
    let mut sending = JoinSet::new();
    sending.spawn(sender::run(broker.clone(), link.clone(), outbox));
    let ended = tokio::select! {
        ended = receive(broker, &link, inbox) => ended,
        Some(ended) = sending.join_next() => ended.unwrap_or(Ok(())),
    };
    drop(sending);
    for partition in broker.view().partitions() {
        if let Ok(mut state) = partition.lock()
            && state.links.follower(&link).is_some()
        {
            state.links.followers.retain(|end| !Arc::ptr_eq(&end.link, &link));
            state.input(|replica, context, effects| replica.handle_link_down(context, origin.broker, effects));
        }
    }
    ended
}

async fn welcome(broker: &Broker, tcp: TcpStream) -> io::Result<(Origin, Inbox, Outbox)> {
    let (mut inbox, mut outbox) = net::split(broker.options.security.accept_replication(tcp).await?, None);
    let hello: Hello = frames::get_handshake(&inbox.receive(MAX_SMALL_FRAME_BYTES).await?)?;
    let welcome = check(&broker.view(), hello);
    frames::put_handshake(&mut outbox.bytes, &welcome)?;
    outbox.flush().await?;
    welcome.map_err(io::Error::other)?;
    Ok((Origin { broker: hello.follower, epoch: hello.follower_epoch }, inbox, outbox))
}

fn check(view: &View, hello: Hello) -> Welcome {
    let cluster = view.metadata.cluster.id;
    if (hello.cluster, hello.leader) != (cluster, view.me) {
        return Err(format!(
            "this is broker {} of cluster {cluster}, not {} of {}",
            view.me, hello.leader, hello.cluster
        ));
    }
    match view.metadata.brokers.get(&hello.follower).filter(|known| known.epoch > hello.follower_epoch) {
        Some(known) => Err(format!("broker {} has registered again, with epoch {}", hello.follower, known.epoch)),
        None => Ok(()),
    }
}

async fn receive(broker: &Broker, link: &Arc<Downstream>, mut inbox: Inbox) -> io::Result<()> {
    loop {
        take_reports(broker, link, &mut inbox)?;
        timeout(LONGEST_SILENCE, inbox.fill()).await??;
    }
}

fn take_reports(broker: &Broker, link: &Arc<Downstream>, inbox: &mut Inbox) -> io::Result<()> {
    let view = broker.borrow_view();
    while let Some(frame) = inbox.next(MAX_SMALL_FRAME_BYTES)? {
        match Up::decode(frame)? {
            Up::Ping => {}
            Up::Report(id, message) if !take_report(&view, link, id, message) => {
                let mut refusals = link.refusals.lock();
                if refusals.len() == MAX_UNSENT_REFUSALS {
                    return Err(io::Error::other("the follower does not read its answers"));
                }
                refusals.push((id, message.stamp));
                link.queue.wakeup.notify_one();
            }
            Up::Report(..) => {}
            Up::Damaged(id, offset) => {
                if let Some(Ok(state)) = view.partition(id).map(|partition| partition.lock()) {
                    state.log.suspect(offset);
                }
            }
        }
    }
    Ok(())
}

fn take_report(view: &View, link: &Arc<Downstream>, id: PartitionId, message: ToLeader) -> bool {
    let Some(Ok(mut state)) = view.partition(id).map(|partition| partition.lock()) else { return false };
    let (taken, _) =
        state.feed(&[], |replica, context, effects| replica.handle_follower(context, link.origin, message, effects));
    if taken && matches!(message.report, Report::Open { .. }) {
        state.links.attach(link);
    }
    state.settle();
    taken
}
