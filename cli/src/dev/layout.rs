//! Which ports, folders and command lines make up a cluster on one machine.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use paceline_protocol::metadata::{Configs, Endpoint};
use serde::{Deserialize, Serialize};

/// The control and replication ports share a range of 100.
pub const MAX_BROKERS: u16 = 50;
pub const MAX_PORT: u16 = u16::MAX - 299;

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
const RACKS: [&str; 3] = ["a", "b", "c"];

const CONTROLLER_METRICS: u16 = 99;
const BROKER_METRICS: u16 = 100;
const ADMIN: u16 = 199;
const CONTROL: u16 = 200;
const REPLICATION: u16 = 250;

/// The shape of a cluster. It is kept in the cluster's folder, where other commands find the ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub brokers: u16,
    pub port: u16,
    pub volumes: u16,
}

impl Layout {
    fn address(self, offset: u16) -> SocketAddr {
        (HOST, self.port.saturating_add(offset)).into()
    }

    pub fn admin_endpoint(self) -> Endpoint {
        Endpoint { host: HOST.to_string(), port: self.address(ADMIN).port() }
    }

    pub fn metrics_address(self, broker: u16) -> SocketAddr {
        self.address(BROKER_METRICS + broker)
    }

    pub fn bootstrap(self) -> String {
        (0..self.brokers.min(3)).map(|id| self.address(id).to_string()).collect::<Vec<_>>().join(",")
    }

    /// Fails on the first port that cannot be had. A child would find out too, but only to be restarted for ever.
    pub fn check_ports(self) -> Result<()> {
        let brokers = (0..self.brokers).flat_map(|id| [id, BROKER_METRICS + id, CONTROL + id, REPLICATION + id]);
        for address in brokers.chain([CONTROLLER_METRICS, ADMIN]).map(|offset| self.address(offset)) {
            TcpListener::bind(address).with_context(|| {
                format!("cannot listen on {address}; stop what uses that port, or choose another range with --port")
            })?;
        }
        Ok(())
    }

    pub fn volumes(self, folder: &Path, broker: u16) -> Vec<PathBuf> {
        let own = folder.join(format!("broker-{broker}"));
        match self.volumes {
            1 => vec![own],
            several => (0..several).map(|slot| own.join(format!("volume-{slot}"))).collect(),
        }
    }

    pub fn broker_arguments(self, folder: &Path, id: u16) -> Vec<OsString> {
        let mut arguments = vec!["broker".into()];
        let mut add = |flag: &str, value: OsString| arguments.extend([flag.into(), value]);
        add("--id", id.to_string().into());
        add("--rack", RACKS[usize::from(id) % RACKS.len()].into());
        add("--bind", HOST.to_string().into());
        add("--advertise", HOST.to_string().into());
        for (flag, offset) in [
            ("--port", 0),
            ("--metrics-port", BROKER_METRICS),
            ("--control-port", CONTROL),
            ("--replication-port", REPLICATION),
        ] {
            add(flag, self.address(offset + id).port().to_string().into());
        }
        for volume in self.volumes(folder, id) {
            add("--volume", volume.into());
        }
        arguments
    }

    pub fn controller_arguments(self, folder: &Path, config: &Configs) -> Vec<OsString> {
        let mut arguments = vec!["controller".into()];
        let mut add = |flag: &str, value: OsString| arguments.extend([flag.into(), value]);
        add("--data-dir", folder.join("controller").into());
        add("--bind", HOST.to_string().into());
        add("--admin-port", self.admin_endpoint().port.to_string().into());
        add("--metrics-port", self.address(CONTROLLER_METRICS).port().to_string().into());
        for id in 0..self.brokers {
            add("--broker", format!("{id}={}", self.address(CONTROL + id)).into());
        }
        for (key, value) in config {
            add("--set", format!("{key}={value}").into());
        }
        arguments
    }
}
