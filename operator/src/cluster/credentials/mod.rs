//! A cluster's authorities, and the certificates of its brokers and its controller.
//!
//! There are two authorities, so that no client's certificate can pass for a member's.

mod decisions;

use std::time::{Duration, SystemTime};

use kube::ResourceExt;
use paceline_protocol::BrokerId;
use paceline_resources::latest::BrokerCluster;
use paceline_rpc::{Credentials, Role, Security};

use self::decisions::{Content, role};
use super::snapshot::Snapshot;
use crate::certificates::{Authority, Subject};
use crate::context::{Context, Operator};
use crate::kubernetes::{Progress, SecretData, Secrets};
use crate::objects::{self, stateful_set};

#[derive(Clone, PartialEq)]
pub struct Authorities {
    /// Where they were made. Release 0.1.0 did not record it.
    namespace: Option<String>,
    members: Authority,
    pub clients: Authority,
}

fn unusable(error: impl std::fmt::Display) -> Progress {
    Progress::stalled("CertificateFailed", format!("cannot issue a certificate: {error}"))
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
            Self { namespace: data.0.get("namespace").cloned(), members: of("members"), clients: of("clients") }
        }))
    }

    /// Creates them if there are none, and extends those that are old. They have no owner, so clients trust a cluster
    /// that is installed again.
    ///
    /// A cluster that was restored into another namespace gets a new authority for its members. Its state still has
    /// the addresses of the original's brokers, which must not take it for one of them.
    pub async fn load(secrets: &mut Secrets, cluster: &BrokerCluster, operator: &Operator) -> Result<Self, Progress> {
        let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
        let (found, life) = (Self::find(secrets, &name).await?, operator.settings.authority_life);
        let pod = operator.caches.pods.get(&namespace, &objects::pod_name(&name, BrokerId(0)));
        let set = operator.caches.stateful_sets.get(&namespace, &name);
        let template = set.as_ref().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
        let advertised = template.or_else(|| pod.as_ref()?.spec.as_ref()).and_then(stateful_set::advertised_namespace);
        let origin = found.as_ref().and_then(|found| found.namespace.as_deref()).or(advertised);
        let current = |purpose: &str, old: Option<&Authority>| {
            let title = format!("Paceline {name} {purpose}");
            let extend = |old: &Authority| old.extended(&title, life, SystemTime::now());
            old.map_or_else(|| Authority::new(&title, life), extend).map_err(unusable)
        };
        let own = found.as_ref().filter(|_| origin.is_none_or(|origin| origin == namespace));
        let members = current("members", own.map(|own| &own.members))?;
        let clients = current("clients", found.as_ref().map(|found| &found.clients))?;
        let wanted = Self { namespace: Some(namespace.clone()), members: members.clone(), clients: clients.clone() };
        if found.as_ref() == Some(&wanted) {
            return Ok(wanted);
        }
        let data = SecretData::default()
            .with("namespace", &namespace)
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
        Ok(wanted)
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

    pub fn renew(&mut self, authorities: &Authorities, life: Duration) -> Result<(), Progress> {
        let credentials = authorities.members.renewed(self.credentials.clone(), &role(Role::Controller), life)?;
        if credentials != self.credentials {
            self.security.renew(&credentials).map_err(unusable)?;
            self.credentials = credentials;
        }
        Ok(())
    }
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
    let authorities = Authorities::load(secrets, cluster, &context.operator).await?;
    identity.renew(&authorities, life)?;
    let domain = &context.operator.settings.cluster_domain;
    let wanted = decisions::secrets(&Snapshot::take(context), cluster, pods, &context.caches().nodes.all(), domain);
    for (secret, content) in wanted {
        let failed = |error| Progress::failed(&format!("keep Secret {secret}"), &error);
        let old = secrets.get(&secret).await.map_err(failed)?.unwrap_or_default();
        let issued = |authority: &Authority, subject| {
            authority.renewed(old.credentials(), subject, life).map(|new| SecretData::default().with_credentials(&new))
        };
        let data = match &content {
            Content::Member(subject) => issued(&authorities.members, subject)?,
            Content::Listener(subject) => issued(&authorities.clients, subject)?,
            Content::ClientAuthority => SecretData::default().with("ca.crt", &authorities.clients.certificate),
        };
        let changed = data != old;
        secrets.put(objects::metadata(name, cluster, &secret), data).await.map_err(failed)?;
        if changed {
            context.operator.events.record(cluster, false, "CertificateIssued", &format!("wrote Secret {secret}"));
        }
    }
    decisions::check_own_certificates(cluster, |secret| {
        context.caches().secrets.get(&context.namespace, secret).is_some()
    })
}
