//! What a broker is told on its command line. Everything else reaches it in metadata.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Addresses, Endpoint};
use paceline_rpc::Security;

use crate::broker::Settings;
use crate::kafka::security::ListenerSpec;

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
    pub listeners: Vec<ListenerSpec>,
    pub replication_port: u16,
    pub control_port: u16,
    pub metrics_port: u16,
    pub security: Security,
    /// In bytes. None is the limit of its cgroup.
    pub memory_limit: Option<u64>,
    /// How long a broker that is told to stop waits for a controller to appear and take its leaderships.
    pub controller_wait: Duration,
}

impl Options {
    pub(super) fn settings(&self, open_files: usize) -> Settings {
        let (rack, addresses, volumes) = (self.rack.clone(), self.addresses(), self.volumes.clone());
        let memory_limit = self.memory_limit.or_else(cgroup_limit);
        Settings {
            id: self.id,
            rack,
            addresses,
            volumes,
            open_files,
            memory_limit,
            controller_wait: self.controller_wait,
        }
    }

    fn addresses(&self) -> Addresses {
        let peer = |port: u16| Endpoint { host: self.peer_host.clone(), port };
        let advertised = |port: u16| Endpoint { host: self.advertise.clone(), port };
        Addresses {
            clients: self.listeners.iter().map(|listener| (listener.name.clone(), advertised(listener.port))).collect(),
            control: peer(self.control_port),
            replication: peer(self.replication_port),
        }
    }
}

/// A container sees its own cgroup as the root, in version 2 or 1. Without a limit the files say `max`, or a huge number.
fn cgroup_limit() -> Option<u64> {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    files.into_iter().find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
}
