//! `paceline operator`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use paceline_operator::{Scope, Settings};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Args {
    /// A namespace to serve; may be repeated [default: the operator's own]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Serve every namespace
    #[arg(long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// The name of this replica's pod
    #[arg(long, env = "POD_NAME", required_unless_present = "install_crds")]
    pod_name: Option<String>,
    /// The image for clusters that name none [default: the operator's own]
    #[arg(long, value_name = "IMAGE")]
    default_image: Option<String>,
    /// The address of the metrics port
    #[arg(long, default_value = "0.0.0.0", value_name = "IP")]
    bind: IpAddr,
    /// Serves /metrics, /healthz and /readyz
    #[arg(long, default_value_t = 9404, value_name = "PORT")]
    metrics_port: u16,
    /// The life of the certificates that it issues; may be a fraction
    #[arg(long = "certificate-days", default_value = "90", value_name = "DAYS", value_parser = parse_days)]
    certificate_life: Duration,
    /// Create or upgrade the CustomResourceDefinitions, and exit
    #[arg(long)]
    install_crds: bool,
}

fn parse_days(text: &str) -> Result<Duration, &'static str> {
    let days = text.parse::<f64>().ok().filter(|days| (0.001..=3650.0).contains(days));
    days.map(|days| Duration::from_secs_f64(days * 86_400.0)).ok_or("must be a number from 0.001 to 3650")
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    // Two threads keep the Lease renewed while the controller makes a large decision.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    if args.install_crds {
        return Ok(runtime.block_on(paceline_operator::install_crds())?);
    }
    args.namespaces.sort();
    args.namespaces.dedup();
    let named = (!args.namespaces.is_empty()).then_some(Scope::Namespaces(args.namespaces));
    let settings = Settings {
        scope: if args.all_namespaces { Some(Scope::All) } else { named },
        pod_name: args.pod_name.unwrap_or_default(),
        default_image: args.default_image,
        metrics_address: SocketAddr::new(args.bind, args.metrics_port),
        certificate_life: args.certificate_life,
    };
    runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        Ok(paceline_operator::run(settings, stop).await?)
    })
}
