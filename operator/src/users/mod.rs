//! Reconciles `BrokerUser`s: a Secret for the application, and keys and rights for the brokers.

mod decisions;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use paceline_protocol::admin::Command;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{CERTIFICATE_ID_PREFIX, Password, User};
use paceline_resources::latest::{BrokerCluster, BrokerUser, UserAuthentication};
use ring::rand::{SecureRandom, SystemRandom};

use self::decisions::{secret_name, username};
use crate::certificates::{Authority, Subject};
use crate::cluster::Authorities;
use crate::context::Context;
use crate::kubernetes::{Progress, SecretData, Secrets, call, uid};
use crate::reconciler::{Pass, Reconciler, Triggers};
use crate::{binding, objects, tenants};

/// So many namespaces are served at a time, which leaves the API server room for the Lease and the store.
const NAMESPACES_AT_ONCE: usize = 6;

pub struct UserReconciler {
    /// The cluster's, which hold its authorities.
    secrets: Secrets,
    namespaces: BTreeMap<String, Namespace>,
}

/// What is remembered of one namespace. A user's Secrets are read and written only through that of its own.
struct Namespace {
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
            .on(context.caches().namespaces.changes())
            .on(context.controller.view())
    }

    async fn pass(&mut self, context: &Context, _: &Arc<BrokerCluster>) -> Pass {
        let (cache, statuses) = (&context.caches().users, &context.operator.statuses);
        let users = binding::members(context, cache);
        let are_tenants_known = tenants::declare(context).await.is_ok();
        let Some(metadata) = context.metadata() else {
            for user in &users {
                if let Some(status) = decisions::status_without_controller(user, &context.name) {
                    statuses.write(cache, user, status).await;
                }
            }
            return Pass::Waiting;
        };
        let pass = remove_deleted(context, &metadata, &users).await;
        let mut by_namespace = BTreeMap::<String, Vec<Arc<BrokerUser>>>::new();
        for user in users {
            by_namespace.entry(user.namespace().unwrap_or_default()).or_default().push(user);
        }
        self.namespaces.retain(|name, _| by_namespace.contains_key(name));
        for name in by_namespace.keys() {
            let new = || Namespace { secrets: context.secrets_in(name), derived: HashMap::new() };
            self.namespaces.entry(name.clone()).or_insert_with(new);
        }
        if by_namespace.is_empty() {
            return pass;
        }
        let authority = Authorities::find(&mut self.secrets, &context.name).await;
        let missing = || Progress::working("WaitingForCluster", "it has no CA yet");
        let authority = authority.and_then(|found| Ok(found.ok_or_else(missing)?.clients));
        let mut passes = Vec::new();
        for ((name, namespace), users) in self.namespaces.iter_mut().zip(by_namespace.values()) {
            if are_tenants_known || *name == context.namespace {
                passes.push(namespace.pass(context, &authority, users));
            }
        }
        let passes: Vec<_> = stream::iter(passes).buffer_unordered(NAMESPACES_AT_ONCE).collect().await;
        passes.into_iter().fold(if are_tenants_known { pass } else { Pass::Waiting }, Pass::max)
    }
}

async fn remove_deleted(context: &Context, metadata: &Metadata, users: &[Arc<BrokerUser>]) -> Pass {
    let mut pass = Pass::Settled;
    for (name, (namespace, resource)) in decisions::undeclared(metadata, users, &context.namespace) {
        let caches = context.caches();
        if caches.users.get_unreadable(namespace, resource).is_some() || !caches.watches.have_listed(namespace) {
            continue;
        }
        // The cache may be behind.
        let live =
            call(Api::<BrokerUser>::namespaced(context.operator.client.clone(), namespace).get_opt(resource)).await;
        let gone = live.is_ok_and(|live| decisions::has_left(live.as_ref(), &context.namespace, &context.name));
        if !gone || context.command(Command::RemoveUser(name.clone())).await.is_err() {
            pass = Pass::Waiting;
        }
    }
    pass
}

impl UserReconciler {
    pub fn new(context: &Context) -> Self {
        Self { secrets: context.secrets(), namespaces: BTreeMap::new() }
    }
}

impl Namespace {
    async fn pass(
        &mut self,
        context: &Context,
        authority: &Result<Authority, Progress>,
        users: &[Arc<BrokerUser>],
    ) -> Pass {
        let current: HashSet<_> = users.iter().map(|user| uid(&**user)).collect();
        self.derived.retain(|known, _| current.contains(known.as_str()));
        let mut pass = Pass::Settled;
        for user in users {
            let Some(metadata) = context.metadata() else { return Pass::Waiting };
            let outcome = self.reconcile(context, &metadata, authority, user).await;
            let status = decisions::status(user, &context.name, &outcome);
            if !context.operator.statuses.write(&context.caches().users, user, status).await || outcome.is_err() {
                pass = Pass::Waiting;
            }
        }
        pass
    }

    async fn reconcile(
        &mut self,
        context: &Context,
        metadata: &Metadata,
        authority: &Result<Authority, Progress>,
        resource: &BrokerUser,
    ) -> Result<(), Progress> {
        let (rights, confinement) = decisions::rights(resource, metadata)?;
        let live = metadata.users.get(&username(resource)).map(Arc::as_ref);
        let (quotas, validity) = decisions::quotas(resource, live, metadata);
        let Some(quotas) = quotas else { return validity };
        let written = self.write_secret(context, authority, resource, &rights).await;
        let keys = match (&written, resource.spec.authentication) {
            (Ok(data), UserAuthentication::Password) => Some(self.keys(resource, data.text("password")).await),
            _ => None,
        };
        if let Some(command) = decisions::declaration(resource, live, User { quotas, ..rights }, keys, Timestamp::now())
        {
            let answer = context.command(command).await;
            answer.map_err(|refusal| Progress::working(format!("{:?}", refusal.reason), refusal))?;
        }
        confinement.and(validity).and(written).map(drop)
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

    async fn write_secret(
        &mut self,
        context: &Context,
        authority: &Result<Authority, Progress>,
        user: &BrokerUser,
        rights: &User,
    ) -> Result<SecretData, Progress> {
        let (name, secret) = (username(user), secret_name(user));
        let failed = |error| Progress::failed(&format!("keep Secret {secret}"), &error);
        let authority = authority.as_ref().map_err(Progress::clone)?;
        let old = self.secrets.get(&secret).await.map_err(failed)?.unwrap_or_default();
        let data = SecretData::default().with("username", &name).with("ca.crt", &authority.certificate);
        let data = match (user.spec.authentication, &user.spec.password_secret) {
            (UserAuthentication::Certificate, _) => {
                let unit = rights.certificate_id.as_ref().map(|id| format!("{CERTIFICATE_ID_PREFIX}{id}"));
                let subject = Subject { common_name: name, hosts: Default::default(), unit };
                data.with_credentials(&authority.renewed(
                    old.credentials(),
                    &subject,
                    context.operator.settings.certificate_life,
                )?)
            }
            (UserAuthentication::ServiceAccount | UserAuthentication::OAuth, _) => data,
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
