//! Reconciles `BrokerUser`s: a Secret for the application, and keys and rights for the brokers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::{Api, ResourceExt};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{Password, User};
use paceline_resources::{BrokerCluster, BrokerUser, UserAuthentication};
use ring::rand::{SecureRandom, SystemRandom};

use crate::binding::{self, Bound};
use crate::certificates::Subject;
use crate::cluster::Authorities;
use crate::context::Context;
use crate::kubernetes::{Progress, SecretData, Secrets, call, uid};
use crate::objects;
use crate::reconciler::{Pass, Reconciler, Triggers};

pub struct UserReconciler {
    secrets: Secrets,
    /// By UID, a password and its keys, which are slow to derive.
    derived: HashMap<String, (String, Password)>,
}

fn secret_name(user: &BrokerUser) -> String {
    format!("{}-credentials", user.name_any())
}

fn draw_password() -> Result<String, Progress> {
    let mut bytes = [0; 20];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Progress::working("Retrying", "cannot draw a password"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

impl Reconciler for UserReconciler {
    const KIND: &'static str = "BrokerUser";
    const PAUSE: Duration = Duration::from_millis(300);

    fn triggers(context: &Context) -> Triggers {
        Triggers::default()
            .on(context.caches().users.changes())
            .on(context.caches().secrets.changes())
            .on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, _: &Arc<BrokerCluster>) -> Pass {
        let (cache, statuses) = (&context.caches().users, &context.operator.statuses);
        let users = binding::members(context, cache);
        let Some(metadata) = context.metadata() else {
            let waiting =
                Progress::working("WaitingForCluster", format!("BrokerCluster {} is not ready", context.name));
            for user in users.iter().filter(|user| user.status.as_ref().is_none_or(|status| status.cluster.is_none())) {
                statuses.write(cache, user, user.status_with(waiting.conditions())).await;
            }
            return Pass::Waiting;
        };
        let mut pass = remove_deleted(context, &metadata, &users).await;
        let current: HashSet<_> = users.iter().map(|user| uid(&**user)).collect();
        self.derived.retain(|known, _| current.contains(known.as_str()));
        for user in &users {
            let outcome = self.reconcile(context, &metadata, user).await;
            let ready = || Progress::ready("Serving", format!("the credentials are in Secret {}", secret_name(user)));
            let mut status = user.status_with(outcome.clone().err().unwrap_or_else(ready).conditions());
            status.cluster = Some(context.name.clone());
            status.secret = outcome.is_ok().then(|| secret_name(user)).or(status.secret);
            if !statuses.write(cache, user, status).await || outcome.is_err() {
                pass = pass.max(Pass::Waiting);
            }
        }
        pass
    }
}

async fn remove_deleted(context: &Context, metadata: &Metadata, users: &[Arc<BrokerUser>]) -> Pass {
    let api = Api::<BrokerUser>::namespaced(context.operator.client.clone(), &context.namespace);
    let declared: HashSet<_> = users.iter().map(|user| user.name_any()).collect();
    let mut pass = Pass::Settled;
    for name in metadata.users.keys().filter(|name| !declared.contains(*name)) {
        if context.caches().users.get_unreadable(&context.namespace, name).is_some() {
            continue;
        }
        // The cache may be behind.
        let elsewhere = |user: BrokerUser| user.named_cluster() != Some(&context.name);
        let gone = call(api.get_opt(name)).await.is_ok_and(|live| live.is_none_or(elsewhere));
        if !gone || context.command(Command::RemoveUser(name.clone())).await.is_err() {
            pass = Pass::Waiting;
        }
    }
    pass
}

impl UserReconciler {
    pub fn new(context: &Context) -> Self {
        Self { secrets: context.secrets(), derived: HashMap::new() }
    }

    async fn reconcile(
        &mut self,
        context: &Context,
        metadata: &Metadata,
        resource: &BrokerUser,
    ) -> Result<(), Progress> {
        let name = resource.name_any();
        let live = metadata.users.get(&name);
        // Trouble with a quota or a Secret leaves the last one in force, and never holds up a change of rights.
        let quotas = resource.quotas().map_err(|invalid| Progress::stalled("Invalid", invalid));
        let in_force = quotas.clone().ok().or(live.map(|live| live.quotas));
        let Some(in_force) = in_force else { return quotas.map(drop) };
        let mut user = User { quotas: in_force, ..resource.rights() };
        let written = self.write_secret(context, resource).await;
        if resource.spec.authentication == UserAuthentication::Password {
            user.password = match &written {
                Ok(data) => Some(self.keys(resource, data.text("password")).await),
                Err(_) => live.and_then(|live| live.password.clone()),
            };
        }
        if live.is_none_or(|live| **live != user) {
            let answer = context.command(Command::DeclareUser { name, user }).await;
            answer.map_err(|refusal| Progress::working(format!("{:?}", refusal.reason), refusal))?;
        }
        quotas.and(written).map(drop)
    }

    /// The salt is the UID, so every operator derives the same keys and a takeover changes nothing.
    async fn keys(&mut self, user: &BrokerUser, password: String) -> Password {
        if let Some((_, keys)) = self.derived.get(uid(user)).filter(|(known, _)| *known == password) {
            return keys.clone();
        }
        let keys = paceline_rpc::scram::derive(password.as_bytes(), uid(user).as_bytes());
        self.derived.insert(uid(user).to_owned(), (password, keys.clone()));
        tokio::task::yield_now().await;
        keys
    }

    async fn write_secret(&mut self, context: &Context, user: &BrokerUser) -> Result<SecretData, Progress> {
        let (name, secret) = (user.name_any(), secret_name(user));
        let failed = |error| Progress::failed(&format!("keep Secret {secret}"), &error);
        let authorities = Authorities::find(&mut self.secrets, &context.name).await?;
        let authority = authorities.ok_or_else(|| Progress::working("WaitingForCluster", "it has no CA yet"))?.clients;
        let old = self.secrets.get(&secret).await.map_err(failed)?.unwrap_or_default();
        let data = SecretData::default().with("username", &name).with("ca.crt", &authority.certificate);
        let data = match (user.spec.authentication, &user.spec.password_secret) {
            (UserAuthentication::Certificate, _) => {
                let subject = Subject { common_name: name, hosts: Default::default() };
                data.with_credentials(&authority.renewed(
                    old.credentials(),
                    &subject,
                    context.operator.settings.certificate_life,
                )?)
            }
            (_, Some(source)) => {
                let given = self.secrets.get(&source.name).await.map_err(failed)?.unwrap_or_default().text(&source.key);
                // A file that an editor saved ends in a line break that nobody means as part of the password.
                match given.trim_end_matches(['\r', '\n']) {
                    "" => {
                        let message = format!("waiting for a password under {} in Secret {}", source.key, source.name);
                        return Err(Progress::working("SecretMissing", message));
                    }
                    password => data.with("password", password),
                }
            }
            (_, None) if old.text("password").is_empty() => data.with("password", &draw_password()?),
            (_, None) => data.with("password", &old.text("password")),
        };
        let mut stored = data.clone();
        // A copy would let whoever can create a BrokerUser read any Secret in the namespace.
        stored.0.retain(|key, _| key != "password" || user.spec.password_secret.is_none());
        self.secrets.put(objects::metadata(&context.name, user, &secret), stored).await.map_err(failed)?;
        Ok(data)
    }
}
