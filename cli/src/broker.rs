//! `paceline broker`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use paceline_broker::{ListenerSpec, Options};
use paceline_protocol::BrokerId;
use paceline_rpc::Security;

/// A drain can evict the active operator together with a broker, and its standby needs a moment to take over.
const CONTROLLER_WAIT_IN_A_POD: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("identity").required(true))]
pub struct Args {
    /// This broker's number.
    #[arg(long, group = "identity", value_parser = clap::value_parser!(i32).range(0..))]
    id: Option<i32>,
    /// The name of its StatefulSet pod, whose ordinal is its number.
    #[arg(long, group = "identity", value_name = "NAME", value_parser = ordinal)]
    pod_name: Option<i32>,
    /// A data folder. Repeat it for several, always in the same order.
    #[arg(long = "volume", value_name = "DIR", required = true)]
    volumes: Vec<PathBuf>,
    /// Its rack or zone. On Kubernetes the operator reads that from the node.
    #[arg(long)]
    rack: Option<String>,
    /// The address to listen on.
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The host at which clients reach it [default: the address that it listens on].
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The host at which other brokers reach it [default: as for clients].
    #[arg(long, value_name = "HOST")]
    peer_host: Option<String>,
    /// For Kafka clients.
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// A port for Kafka clients, in place of --port. Repeat it for several.
    ///
    /// NAME=PORT[,tls=DIR][,auth=scram|plain|certificate|oauth][,client-ca=FILE], where DIR holds tls.crt and tls.key.
    #[arg(long = "listener", value_name = "NAME=PORT[,OPTIONS]", conflicts_with = "port")]
    listeners: Vec<ListenerSpec>,
    /// For followers.
    #[arg(long, value_name = "PORT", default_value_t = 9091)]
    replication_port: u16,
    /// For the controller.
    #[arg(long, value_name = "PORT", default_value_t = 9090)]
    control_port: u16,
    /// For /metrics, /healthz and /readyz.
    #[arg(long, value_name = "PORT", default_value_t = 9404)]
    metrics_port: u16,
    /// A folder with ca.crt, tls.crt and tls.key. The control and replication ports then admit only cluster members.
    #[arg(long, value_name = "DIR")]
    credentials: Option<PathBuf>,
    /// Encrypt replicated records too, and not only the handshake.
    #[arg(long, requires = "credentials")]
    encrypt_replication: bool,
    /// The memory that its pools are sized for, such as 256Mi [default: its cgroup's limit].
    #[arg(long, env = "PACELINE_MEMORY_LIMIT", value_name = "BYTES", value_parser = bytes)]
    memory_limit: Option<u64>,
}

fn ordinal(pod: &str) -> Result<i32, String> {
    let ordinal = pod.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
    ordinal.ok_or_else(|| "it must end in a dash and a number, as in main-0".to_owned())
}

fn bytes(text: &str) -> Result<u64, &'static str> {
    paceline_resources::parse_bytes(text).ok_or("it must be a number of bytes, such as 256Mi")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(
        args.advertise.is_some() || !args.bind.is_unspecified(),
        "clients cannot connect to {}; name this broker's host with --advertise",
        args.bind
    );
    let listeners =
        if args.listeners.is_empty() { vec![ListenerSpec::plain("plain", args.port)] } else { args.listeners };
    let names: BTreeSet<_> = listeners.iter().map(|listener| &listener.name).collect();
    anyhow::ensure!(names.len() == listeners.len(), "two listeners have the same name");
    let ports = listeners.iter().map(|listener| listener.port);
    let ports: BTreeSet<_> = ports.chain([args.replication_port, args.control_port, args.metrics_port]).collect();
    anyhow::ensure!(
        ports.len() == listeners.len() + 3,
        "the listeners and the other ports must all have different numbers"
    );
    let advertise = args.advertise.unwrap_or_else(|| args.bind.to_string());
    let security = args.credentials.map(Security::from_folder).transpose()?.unwrap_or_default();
    Ok(paceline_broker::run(Options {
        id: BrokerId(args.id.or(args.pod_name).unwrap_or_default()),
        rack: args.rack,
        volumes: args.volumes,
        bind: args.bind,
        peer_host: args.peer_host.unwrap_or_else(|| advertise.clone()),
        advertise,
        listeners,
        replication_port: args.replication_port,
        control_port: args.control_port,
        metrics_port: args.metrics_port,
        security: security.encrypting_replication(args.encrypt_replication),
        memory_limit: args.memory_limit,
        controller_wait: if args.pod_name.is_some() { CONTROLLER_WAIT_IN_A_POD } else { Duration::ZERO },
    })?)
}
