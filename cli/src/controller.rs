//! `paceline controller`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use paceline_driver::{LocalOptions, run_local};
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::{Configs, Endpoint};
use paceline_rpc::Security;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  paceline controller --data-dir data/controller --broker 0=127.0.0.1:9090")]
pub struct Args {
    /// The folder for the controller's state
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// A broker and its control port; give one for each
    #[arg(long = "broker", value_name = "ID=HOST:PORT", required = true, value_parser = broker)]
    brokers: Vec<(BrokerId, Endpoint)>,
    /// The address of the metrics port. The admin port asks for no credentials, so it stays on 127.0.0.1
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The port for the CLI
    #[arg(long, value_name = "PORT", default_value_t = 9291)]
    admin_port: u16,
    /// The port for /metrics, /healthz and /readyz
    #[arg(long, value_name = "PORT", default_value_t = 9191)]
    metrics_port: u16,
    /// A key of the cluster's config
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// A folder with ca.crt, tls.crt and tls.key, for brokers that run with credentials
    #[arg(long, value_name = "DIR")]
    credentials: Option<PathBuf>,
    #[command(flatten)]
    store: crate::object_store::Args,
}

fn broker(text: &str) -> Result<(BrokerId, Endpoint), &'static str> {
    let parse = || {
        let (id, address) = text.split_once('=')?;
        let (host, port) = address.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        let endpoint = Endpoint { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? };
        Some((BrokerId(id.parse().ok().filter(|&id| id >= 0)?), endpoint))
    };
    parse().ok_or("expected ID=HOST:PORT, as in 0=127.0.0.1:9090")
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut brokers = BTreeMap::new();
    for (id, control) in args.brokers {
        anyhow::ensure!(brokers.insert(id, control).is_none(), "--broker names broker {id} twice");
    }
    let mut config = Configs::from([("auto.create.topics.enable".to_owned(), "true".to_owned())]);
    config.extend(args.settings);
    let options = LocalOptions {
        data_dir: args.data_dir,
        brokers,
        admin: (Ipv4Addr::LOCALHOST, args.admin_port).into(),
        metrics: (args.bind, args.metrics_port).into(),
        config,
        object_store: args.store.store()?,
        restore: args.store.restore,
        security: args.credentials.map(Security::from_folder).transpose()?.unwrap_or_default(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(run_local(options));
    // A write to a hung disk must not keep the process from ending.
    runtime.shutdown_background();
    Ok(ended?)
}
