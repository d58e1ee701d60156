//! Reconciles `BrokerUser`s: a Secret for the application, and keys and rights for the brokers.

mod decisions;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::Password;
use paceline_resources::latest::{BrokerCluster, BrokerUser, UserAuthentication};
use ring::rand::{SecureRandom, SystemRandom};

use self::decisions::secret_name;
use crate::binding;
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
            for user in &users {
                if let Some(status) = decisions::status_without_controller(user, &context.name) {
                    statuses.write(cache, user, status).await;
                }
            }
            return Pass::Waiting;
        };
        let mut pass = remove_deleted(context, &metadata, &users).await;
        let current: HashSet<_> = users.iter().map(|user| uid(&**user)).collect();
        self.derived.retain(|known, _| current.contains(known.as_str()));
        for user in &users {
            let outcome = self.reconcile(context, &metadata, user).await;
            let status = decisions::status(user, &context.name, &outcome);
            if !statuses.write(cache, user, status).await || outcome.is_err() {
                pass = pass.max(Pass::Waiting);
            }
        }
        pass
    }
}

async fn remove_deleted(context: &Context, metadata: &Metadata, users: &[Arc<BrokerUser>]) -> Pass {
    let api = Api::<BrokerUser>::namespaced(context.operator.client.clone(), &context.namespace);
    let mut pass = Pass::Settled;
    for name in decisions::undeclared(metadata, users) {
        if context.caches().users.get_unreadable(&context.namespace, name).is_some() {
            continue;
        }
        // The cache may be behind.
        let gone = call(api.get_opt(name)).await.is_ok_and(|live| decisions::has_left(live.as_ref(), &context.name));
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
        let live = metadata.users.get(&resource.name_any()).map(Arc::as_ref);
        let (quotas, validity) = decisions::quotas(resource, live);
        let Some(quotas) = quotas else { return validity };
        let written = self.write_secret(context, resource).await;
        let keys = match (&written, resource.spec.authentication) {
            (Ok(data), UserAuthentication::Password) => Some(self.keys(resource, data.text("password")).await),
            _ => None,
        };
        if let Some(command) = decisions::declaration(resource, live, quotas, keys, Timestamp::now()) {
            let answer = context.command(command).await;
            answer.map_err(|refusal| Progress::working(format!("{:?}", refusal.reason), refusal))?;
        }
        validity.and(written).map(drop)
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
                let given = self.secrets.get(&source.name).await.map_err(failed)?.unwrap_or_default();
                data.with("password", &decisions::given_password(source, &given)?)
            }
            (_, None) => data.with("password", &decisions::own_password(&old, draw_password)?),
        };
        let stored = decisions::stored(user, data.clone());
        self.secrets.put(objects::metadata(&context.name, user, &secret), stored).await.map_err(failed)?;
        Ok(data)
    }
}
