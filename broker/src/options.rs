//! What a broker is told on its command line. Everything else reaches it in metadata.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Addresses, Endpoint};
use paceline_rpc::Security;

/// The name of the client listener that every broker has.
pub const PLAIN_LISTENER: &str = "plain";

/// How to run one broker.
#[derive(Clone)]
pub struct Options {
    pub id: BrokerId,
    pub rack: Option<String>,
    /// Their order must never change, since metadata names a volume by its position.
    pub volumes: Vec<PathBuf>,
    pub bind: IpAddr,
    /// The host that clients are told.
    pub advertise: String,
    /// The host that other brokers are told.
    pub peer_host: String,
    pub port: u16,
    pub replication_port: u16,
    pub control_port: u16,
    pub metrics_port: u16,
    pub security: Security,
    /// How long a broker that is told to stop waits for a controller to appear and take its leaderships.
    pub controller_wait: Duration,
}

impl Options {
    pub(crate) fn addresses(&self) -> Addresses {
        let peer = |port: u16| Endpoint { host: self.peer_host.clone(), port };
        Addresses {
            clients: [(PLAIN_LISTENER.to_owned(), Endpoint { host: self.advertise.clone(), port: self.port })].into(),
            control: peer(self.control_port),
            replication: peer(self.replication_port),
        }
    }
}
