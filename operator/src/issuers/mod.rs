//! Fetches the keys of each OAuth listener's issuer, and hands them to the controller. Brokers never ask an issuer.

mod keys;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use paceline_protocol::admin::Command;
use paceline_protocol::tokens::Issuer;
use paceline_resources::latest::{BrokerCluster, ListenerAuthentication, OAuth};

use self::keys::Published;
use crate::context::Context;
use crate::kubernetes::Secrets;
use crate::reconciler::{Pass, Reconciler, Triggers};

const REFRESH_AFTER: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(3);
const DEFAULT_AUDIENCE: &str = "paceline";
const DEFAULT_USER_CLAIM: &str = "sub";

struct Attempt {
    spec: OAuth,
    at: Instant,
    result: Result<Published, String>,
}

pub struct IssuerReconciler {
    secrets: Secrets,
    /// By listener.
    attempts: HashMap<String, Attempt>,
}

impl IssuerReconciler {
    pub fn new(context: &Context) -> Self {
        Self { secrets: context.secrets(), attempts: HashMap::new() }
    }

    async fn authorities(&mut self, spec: &OAuth) -> Result<String, String> {
        let Some(name) = &spec.ca_secret else { return Ok(String::new()) };
        let secret = self.secrets.get(name).await.map_err(|error| format!("cannot read Secret {name}: {error}"))?;
        let authorities = secret.map(|secret| secret.text("ca.crt")).filter(|pem| !pem.is_empty());
        authorities.ok_or_else(|| format!("there is no Secret {name} with a ca.crt"))
    }
}

/// While the keys cannot be fetched the last ones stay, unless they are another issuer's.
fn issuer(spec: &OAuth, published: Option<&Published>, live: Option<&Issuer>) -> Option<Issuer> {
    let user_claim = spec.issuer.as_ref().map(|_| spec.user_claim.as_deref().unwrap_or(DEFAULT_USER_CLAIM).to_owned());
    let is_same = |live: &&Issuer| spec.issuer.as_ref() == live.user_claim.as_ref().map(|_| &live.name);
    let last = live.filter(is_same).map(|live| (&live.name, &live.keys));
    let (name, keys) = published.map(|published| (&published.issuer, &published.keys)).or(last)?;
    let audience = spec.audience.as_deref().unwrap_or(DEFAULT_AUDIENCE).to_owned();
    Some(Issuer { name: name.clone(), audience, user_claim, keys: keys.clone() })
}

impl Reconciler for IssuerReconciler {
    const KIND: &'static str = "Issuer";
    const PAUSE: Duration = Duration::from_millis(500);

    fn triggers(context: &Context) -> Triggers {
        Triggers::default().on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, cluster: &Arc<BrokerCluster>) -> Pass {
        let listeners = cluster.spec.listeners.iter().filter(|it| it.authentication == ListenerAuthentication::OAuth);
        let specs = BTreeMap::from_iter(listeners.map(|it| (it.name.clone(), it.oauth.clone().unwrap_or_default())));
        self.attempts.retain(|name, attempt| {
            let pause = if attempt.result.is_ok() { REFRESH_AFTER } else { RETRY_AFTER };
            specs.get(name) == Some(&attempt.spec) && attempt.at.elapsed() < pause
        });
        let mut fetches = Vec::new();
        for (name, spec) in &specs {
            if !self.attempts.contains_key(name) {
                let authorities = self.authorities(spec).await;
                fetches.push(async move {
                    let result = async { keys::fetch(&context.operator.client, spec, authorities?).await }.await;
                    (name.clone(), Attempt { spec: spec.clone(), at: Instant::now(), result })
                });
            }
        }
        self.attempts.extend(join_all(fetches).await);
        let failures = self.attempts.iter().filter_map(|(name, it)| Some((name.clone(), it.result.clone().err()?)));
        let failures = BTreeMap::from_iter(failures);
        let pass = if failures.is_empty() { Pass::Settled } else { Pass::Waiting };
        context.issuer_failures.send_if_modified(|known| std::mem::replace(known, failures) != *known);

        let Some(metadata) = context.metadata() else { return Pass::Waiting };
        let live = &metadata.declared.issuers;
        let wanted = BTreeMap::from_iter(self.attempts.iter().filter_map(|(name, attempt)| {
            Some((name.clone(), issuer(&attempt.spec, attempt.result.as_ref().ok(), live.get(name))?))
        }));
        let is_known = wanted == **live || context.command(Command::SetIssuers(wanted)).await.is_ok();
        if is_known { pass } else { Pass::Waiting }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn last_keys_outlast_an_outage_but_not_a_change_of_issuer() {
        let spec = |value| serde_json::from_value::<OAuth>(value).unwrap();
        let published = Published { issuer: "own".into(), keys: vec!["key".into()] };
        let live = issuer(&spec(json!({})), Some(&published), None).unwrap();
        assert_eq!((&*live.audience, &live.user_claim), ("paceline", &None));
        let kept = issuer(&spec(json!({"audience": "other"})), None, Some(&live)).unwrap();
        assert_eq!((&*kept.audience, &kept.keys), ("other", &live.keys));
        assert_eq!(issuer(&spec(json!({"issuer": "own"})), None, Some(&live)), None);
        let outside = issuer(&spec(json!({"issuer": "own"})), Some(&published), None);
        assert_eq!(issuer(&spec(json!({})), None, outside.as_ref()), None);
    }
}
