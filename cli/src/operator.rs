//! `paceline operator`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use paceline_operator::{Scope, Settings};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Args {
    /// A namespace to serve; may be repeated [default: the operator's own]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// A namespace in which to serve only a tenant's Topics and BrokerUsers; may be repeated
    #[arg(long = "tenant-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    tenant_namespaces: Vec<String>,
    /// Serve every namespace
    #[arg(long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// The name of this replica's pod
    #[arg(long, env = "POD_NAME", required_unless_present = "install_crds")]
    pod_name: Option<String>,
    /// The image for clusters that name none [default: the operator's own]
    #[arg(long, value_name = "IMAGE")]
    default_image: Option<String>,
    /// The address of the metrics port [default: all of the same family as --pod-ip, or else 0.0.0.0]
    #[arg(long, value_name = "IP")]
    bind: Option<IpAddr>,
    /// The address of this replica's pod
    #[arg(long, env = "POD_IP", value_name = "IP")]
    pod_ip: Option<IpAddr>,
    /// Serves /metrics, /healthz and /readyz
    #[arg(long, default_value_t = 9404, value_name = "PORT")]
    metrics_port: u16,
    /// The life of the certificates that it issues; may be a fraction
    #[arg(long = "certificate-days", default_value = "90", value_name = "DAYS", value_parser = parse_days)]
    certificate_life: Duration,
    /// The life of the certificate authorities that it creates or renews
    #[arg(long = "authority-days", env = "PACELINE_AUTHORITY_DAYS", default_value = "10950", value_name = "DAYS")]
    #[arg(value_parser = parse_authority_days)]
    authority_life: Duration,
    /// The cluster's DNS domain, for certificates [default: from /etc/resolv.conf]
    #[arg(long, env = "PACELINE_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    cluster_domain: Option<String>,
    /// How long a cluster waits for one thing before it is Stalled
    #[arg(long, env = "PACELINE_STALL_SECONDS", default_value_t = 600, value_name = "SECONDS")]
    stall_seconds: u64,
    /// Create or upgrade the CustomResourceDefinitions, and exit
    #[arg(long)]
    install_crds: bool,
    /// With --install-crds: who owns their fields
    #[arg(long, env = "PACELINE_FIELD_MANAGER", default_value = "paceline", value_name = "NAME")]
    field_manager: String,
    /// With --install-crds: also set the replicas of this BrokerCluster, which another field manager owns
    #[arg(long, env = "PACELINE_SCALE", value_name = "NAME=REPLICAS", value_parser = parse_scale)]
    scale: Option<(String, i32)>,
}

fn parse_scale(text: &str) -> Result<(String, i32), &'static str> {
    let parsed = text.split_once('=').and_then(|(name, replicas)| Some((name.to_owned(), replicas.parse().ok()?)));
    parsed.ok_or("must be a name, = and a number")
}

fn parse_authority_days(text: &str) -> Result<Duration, &'static str> {
    let days = text.parse::<f64>().ok().filter(|days| (0.001..=36_500.0).contains(days));
    days.map(|days| Duration::from_secs_f64(days * 86_400.0)).ok_or("must be a number from 0.001 to 36500")
}

/// A pod searches `svc.DOMAIN`, among others.
fn domain_in(resolv_conf: &str) -> &str {
    let searched = resolv_conf.lines().filter_map(|line| line.strip_prefix("search")).flat_map(str::split_whitespace);
    let domain = searched.filter_map(|suffix| suffix.strip_prefix("svc.")).find(|domain| !domain.starts_with("svc."));
    domain.map_or("cluster.local", |domain| domain.trim_end_matches('.'))
}

fn parse_days(text: &str) -> Result<Duration, &'static str> {
    let days = text.parse::<f64>().ok().filter(|days| (0.001..=3650.0).contains(days));
    days.map(|days| Duration::from_secs_f64(days * 86_400.0)).ok_or("must be a number from 0.001 to 3650")
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    // Two threads keep the Lease renewed while the controller makes a large decision.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    if args.install_crds {
        return Ok(runtime.block_on(paceline_operator::install_crds(&args.field_manager, args.scale))?);
    }
    args.namespaces.sort();
    args.namespaces.dedup();
    let named = (!args.namespaces.is_empty()).then_some(Scope::Namespaces(args.namespaces));
    let everywhere = match args.pod_ip {
        Some(IpAddr::V6(_)) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let found_domain = || domain_in(&std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default()).to_owned();
    let settings = Settings {
        scope: if args.all_namespaces { Some(Scope::All) } else { named },
        tenant_namespaces: args.tenant_namespaces,
        pod_name: args.pod_name.unwrap_or_default(),
        default_image: args.default_image,
        metrics_address: SocketAddr::new(args.bind.unwrap_or(everywhere), args.metrics_port),
        certificate_life: args.certificate_life,
        authority_life: args.authority_life,
        cluster_domain: args.cluster_domain.unwrap_or_else(found_domain),
        stall_after: Duration::from_secs(args.stall_seconds),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domain_is_the_one_that_pods_search() {
        assert_eq!(
            domain_in("nameserver ::1\nsearch svc.svc.corp.example svc.corp.example. corp.example\n"),
            "corp.example"
        );
        assert_eq!(domain_in(""), "cluster.local");
    }
}
