//! Who a connection has proved to be, and for how long that holds.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use paceline_protocol::dynamic::Asker;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::tokens::Subject;
use paceline_protocol::users::{Credential, Mechanism};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::rights::{Rights, Source};
use super::token::Verified;

pub struct Principal {
    pub name: Arc<str>,
    proof: Proof,
}

enum Proof {
    /// With the stored key of the password that it used.
    Password(Mechanism, Bytes),
    /// With the ID that it was issued for, if it is a tenant's.
    Certificate(Option<String>),
    Token {
        subject: Subject,
        expires_at: Mutex<Instant>,
    },
}

impl Principal {
    pub(super) fn by_password(name: &str, mechanism: Mechanism, credential: &Credential) -> Self {
        Self { name: name.into(), proof: Proof::Password(mechanism, credential.keys.stored.clone()) }
    }

    pub(super) fn by_certificate(name: String, id: Option<String>) -> Self {
        Self { name: name.into(), proof: Proof::Certificate(id) }
    }

    pub(super) fn by_token(Verified { user, subject, valid_for }: Verified) -> Self {
        Self { name: user.into(), proof: Proof::Token { subject, expires_at: Mutex::new(Instant::now() + valid_for) } }
    }

    /// How ACLs that clients have created name it.
    pub fn asker(&self, address: IpAddr) -> Asker {
        Asker::new(&self.name, matches!(self.proof, Proof::Certificate(_)), address)
    }

    /// A certificate without ACLs has no rights, which the client can tell from a fault of the network.
    pub fn rights(&self, asker: &Arc<Asker>, metadata: Arc<Metadata>) -> Rights {
        let source = match (metadata.users.get(&*self.name), &self.proof) {
            _ if self.is_revoked(&metadata) => Source::Declared(Arc::default()),
            (Some(user), Proof::Certificate(id)) if !user.certificate || user.certificate_id != *id => {
                Source::Declared(Arc::default())
            }
            (Some(user), _) => Source::Declared(user.clone()),
            (None, _) => Source::Created(asker.clone()),
        };
        Rights::new(source, metadata)
    }

    /// Whether its proof would no longer be accepted. The connection then closes, so that the client logs in again.
    pub fn is_revoked(&self, metadata: &Metadata) -> bool {
        match &self.proof {
            Proof::Password(mechanism, used) => {
                metadata.accepted_credentials(&self.name, *mechanism).all(|now| now.keys.stored != used)
            }
            Proof::Certificate(None) => false,
            Proof::Certificate(id) => metadata.users.get(&*self.name).is_none_or(|user| user.certificate_id != *id),
            Proof::Token { subject, .. } => !metadata.accepts(subject, &self.name),
        }
    }

    /// None unless it has logged in with a token.
    pub fn subject(&self) -> Option<&Subject> {
        if let Proof::Token { subject, .. } = &self.proof { Some(subject) } else { None }
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        matches!(&self.proof, Proof::Token { expires_at, .. } if *expires_at.lock() <= now)
    }

    pub(super) fn expire_in(&self, time: Duration) {
        if let Proof::Token { expires_at, .. } = &self.proof {
            *expires_at.lock() = Instant::now() + time;
        }
    }
}
