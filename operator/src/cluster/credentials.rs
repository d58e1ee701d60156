//! A cluster's authorities, and the certificates of its brokers and its controller.
//!
//! There are two authorities, so that no client's certificate can pass for a member's.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use kube::ResourceExt;
use paceline_protocol::BrokerId;
use paceline_resources::{BrokerCluster, Exposure};
use paceline_rpc::{Credentials, Role, Security};

use super::brokers;
use crate::certificates::{Authority, Subject};
use crate::context::Context;
use crate::kubernetes::{Progress, SecretData, Secrets};
use crate::objects::{self, network};

/// A NodePort's certificate names this many nodes besides the brokers' own, so a pod that moves is covered at once.
const SPARE_NODES: usize = 200;

pub struct Authorities {
    members: Authority,
    pub clients: Authority,
}

fn unusable(error: impl std::fmt::Display) -> Progress {
    Progress::stalled("CertificateFailed", format!("cannot issue a certificate: {error}"))
}

fn role(role: Role) -> Subject {
    let name = role.certificate_name().to_owned();
    Subject { common_name: name.clone(), hosts: [name].into() }
}

impl Authority {
    /// `old` while it still serves, and else a new certificate.
    pub fn renewed(&self, old: Credentials, subject: &Subject, life: Duration) -> Result<Credentials, Progress> {
        if self.still_serves(&old, subject, SystemTime::now()) {
            Ok(old)
        } else {
            self.issue(subject, life).map_err(unusable)
        }
    }
}

impl Authorities {
    fn secret(cluster: &str) -> String {
        format!("{cluster}-authorities")
    }

    /// The cluster's authorities, if it has any yet.
    pub async fn find(secrets: &mut Secrets, cluster: &str) -> Result<Option<Self>, Progress> {
        let found = secrets.get(&Self::secret(cluster)).await;
        Ok(found.map_err(|error| Progress::failed("read the certificate authorities", &error))?.map(|data| {
            let of = |name| Authority {
                certificate: data.text(&format!("{name}.crt")),
                key: data.text(&format!("{name}.key")),
            };
            Self { members: of("members"), clients: of("clients") }
        }))
    }

    /// Creates them if there are none. They have no owner, so clients trust a cluster that is installed again.
    pub async fn load(secrets: &mut Secrets, cluster: &BrokerCluster) -> Result<Self, Progress> {
        let name = cluster.name_any();
        if let Some(found) = Self::find(secrets, &name).await? {
            return Ok(found);
        }
        let new = |purpose| Authority::new(&format!("Paceline {name} {purpose}")).map_err(unusable);
        let (members, clients) = (new("members")?, new("clients")?);
        let data = SecretData::default()
            .with("members.crt", &members.certificate)
            .with("members.key", &members.key)
            .with("clients.crt", &clients.certificate)
            .with("clients.key", &clients.key);
        let mut metadata = objects::metadata(&name, cluster, &Self::secret(&name));
        metadata["ownerReferences"].take();
        secrets
            .put(metadata, data)
            .await
            .map_err(|error| Progress::failed("store the certificate authorities", &error))?;
        Ok(Self { members, clients })
    }
}

/// The controller's certificate, whose key never leaves this process.
pub struct ControllerIdentity {
    credentials: Credentials,
    security: Security,
}

impl ControllerIdentity {
    pub fn new(authorities: &Authorities, life: Duration) -> Result<Self, Progress> {
        let credentials = authorities.members.issue(&role(Role::Controller), life).map_err(unusable)?;
        Ok(Self { security: Security::mutual(&credentials).map_err(unusable)?, credentials })
    }

    pub fn security(&self) -> Security {
        self.security.clone()
    }

    fn renew(&mut self, authorities: &Authorities, life: Duration) -> Result<(), Progress> {
        let credentials = authorities.members.renewed(self.credentials.clone(), &role(Role::Controller), life)?;
        if credentials != self.credentials {
            self.security.renew(&credentials).map_err(unusable)?;
            self.credentials = credentials;
        }
        Ok(())
    }
}

/// Every name by which a client may reach a listener that uses the operator's certificate.
fn listener_hosts(context: &Context, cluster: &BrokerCluster, pod_count: i32) -> BTreeSet<String> {
    let (pods, namespace) = (brokers::pods(context), &context.namespace);
    let mut hosts = BTreeSet::new();
    for listener in
        cluster.spec.listeners.iter().filter(|listener| listener.tls && listener.certificate_secret.is_none())
    {
        for broker in std::iter::once(None).chain((0..pod_count).map(|id| Some(BrokerId(id)))) {
            let service = network::service_name(&context.name, listener, broker);
            let suffixes = ["", ".svc", ".svc.cluster.local"];
            hosts.extend(suffixes.map(|suffix| format!("{service}.{namespace}{suffix}")));
            hosts.insert(service);
            let node = broker.and_then(|broker| brokers::node(context, pods.get(&broker)?));
            hosts.extend(brokers::address(context, listener, broker, node.as_deref()).map(|address| address.host));
        }
        if listener.exposure == Exposure::NodePort {
            let nodes = context.caches().nodes.all();
            hosts.extend(nodes.iter().take(SPARE_NODES).filter_map(|node| network::node_address(node)));
        }
    }
    hosts
}

/// Issues what is missing and renews what is old. Brokers notice when their mounted files change.
pub(super) async fn keep(
    context: &Context,
    cluster: &BrokerCluster,
    pods: i32,
    secrets: &mut Secrets,
    identity: &mut ControllerIdentity,
) -> Result<(), Progress> {
    let (name, life) = (&context.name, context.operator.settings.certificate_life);
    let authorities = Authorities::load(secrets, cluster).await?;
    identity.renew(&authorities, life)?;
    let mut wanted = vec![(objects::members_secret(name), &authorities.members, Some(role(Role::Broker)))];
    if cluster.spec.listeners.iter().any(|listener| listener.tls) {
        let subject = Subject { common_name: format!("{name} brokers"), hosts: listener_hosts(context, cluster, pods) };
        wanted.push((objects::listeners_secret(name), &authorities.clients, Some(subject)));
        wanted.push((format!("{name}-ca"), &authorities.clients, None));
    }
    for (secret, authority, subject) in wanted {
        let failed = |error| Progress::failed(&format!("keep Secret {secret}"), &error);
        let old = secrets.get(&secret).await.map_err(failed)?.unwrap_or_default();
        let data = match subject {
            Some(subject) => {
                SecretData::default().with_credentials(&authority.renewed(old.credentials(), &subject, life)?)
            }
            None => SecretData::default().with("ca.crt", &authority.certificate),
        };
        let changed = data != old;
        secrets.put(objects::metadata(name, cluster, &secret), data).await.map_err(failed)?;
        if changed {
            context.operator.events.record(cluster, false, "CertificateIssued", &format!("wrote Secret {secret}"));
        }
    }
    let own = cluster.spec.listeners.iter().filter_map(|listener| listener.certificate_secret.as_ref());
    match own.into_iter().find(|secret| context.caches().secrets.get(&context.namespace, secret).is_none()) {
        Some(secret) => Err(Progress::working("SecretMissing", format!("a listener needs Secret {secret}"))),
        None => Ok(()),
    }
}
