//! What encryption costs, towards clients and between brokers.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore};

use crate::client::{Topic, patiently};
use crate::cluster::{binary, recycle_pages};
use crate::load::{BULK, LATENCY, SMALL, read_back};
use crate::table;

const FIRST_PORT: u16 = 19100;
const PORTS_PER_PROCESS: u16 = 10;
const ROUNDS: usize = 3;

/// Whether clients' connections are encrypted, and whether replication is.
const CASES: [(bool, bool); 3] = [(false, false), (true, false), (true, true)];

/// Three brokers and a controller. `paceline dev` has no credentials, so they are started one by one.
struct Processes(Vec<Child>);

impl Processes {
    /// Each broker's first port is a plain listener, and its second one with TLS.
    fn start(dir: &Path, credentials: &Path, encrypt_replication: bool) -> Result<Self> {
        let port = |process: u16, offset: u16| FIRST_PORT + process * PORTS_PER_PROCESS + offset;
        let credentials = credentials.display();
        let broker = |id: u16| {
            let [plain, tls, control, replication, metrics] = [0, 1, 2, 3, 4].map(|offset| port(id, offset));
            let encrypt = if encrypt_replication { "--encrypt-replication" } else { "" };
            format!(
                "broker --id={id} --volume=volume-{id} --bind=127.0.0.1 --advertise=127.0.0.1 {encrypt} \
                 --credentials={credentials}/broker --listener=plain={plain} \
                 --listener=tls={tls},tls={credentials}/broker --control-port={control} \
                 --replication-port={replication} --metrics-port={metrics}"
            )
        };
        let brokers = [0, 1, 2].map(|id| format!("--broker={id}=127.0.0.1:{}", port(id, 2))).join(" ");
        let controller = format!(
            "controller --data-dir=state --credentials={credentials}/controller --admin-port={} --metrics-port={} \
             {brokers}",
            port(3, 0),
            port(3, 1)
        );
        (0..3).try_for_each(|id| fs::create_dir(dir.join(format!("volume-{id}"))))?;
        let mut processes = Processes(Vec::new());
        for line in (0..3).map(broker).chain([controller]) {
            let mut command = Command::new(binary()?);
            command.args(line.split_whitespace()).current_dir(dir).stderr(Stdio::null());
            processes.0.push(command.spawn().context("cannot run paceline")?);
        }
        Ok(processes)
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Writes the members' credentials, and returns a client's config that trusts them.
fn issue_credentials(dir: &Path) -> Result<Arc<ClientConfig>> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
    for role in ["broker", "controller"] {
        let (folder, key) = (dir.join(role), KeyPair::generate()?);
        let names = CertificateParams::new([format!("{role}.paceline"), "127.0.0.1".to_owned()])?;
        fs::create_dir(&folder)?;
        fs::write(folder.join("tls.crt"), names.signed_by(&key, &authority)?.pem())?;
        fs::write(folder.join("tls.key"), key.serialize_pem())?;
        fs::write(folder.join("ca.crt"), authority.pem())?;
    }
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone())?;
    #[allow(deprecated, reason = "the brokers use ring too")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
}

fn over_tls(topic: Topic, tls: &Arc<ClientConfig>) -> Result<Topic> {
    let next_port = |leader: &String| {
        let (host, port) = leader.rsplit_once(':').context("an address has no port")?;
        Ok(format!("{host}:{}", port.parse::<u16>()? + 1))
    };
    Ok(Topic { leaders: topic.leaders.iter().map(next_port).collect::<Result<_>>()?, tls: Some(tls.clone()), ..topic })
}

fn measure(dir: &Path, tls: &Arc<ClientConfig>, (clients, replication): (bool, bool)) -> Result<[f64; 4]> {
    let data = tempfile::tempdir_in(dir)?;
    let _processes = Processes::start(data.path(), Path::new(".."), replication)?;
    let topic = patiently(|| Topic::create(&format!("127.0.0.1:{FIRST_PORT}"), "bench", 6, &[]))?;
    let topic = if clients { over_tls(topic, tls)? } else { topic };
    let (p50, small) = (LATENCY.run(&topic)?.p50_us, SMALL.run(&topic)?.requests_per_second);
    recycle_pages(dir)?;
    Ok([BULK.run(&topic)?.megabytes_per_second, small, p50, read_back(&topic)?])
}

pub fn run(dir: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let tls = issue_credentials(scratch.path())?;
    let mut figures: [Vec<[f64; 4]>; 3] = Default::default();
    for _ in 0..ROUNDS {
        for (case, rounds) in CASES.into_iter().zip(&mut figures) {
            rounds.push(measure(scratch.path(), &tls, case)?);
            thread::sleep(Duration::from_secs(1));
        }
    }
    let names = [("bulk", "MB/s"), ("small", "/s"), ("one write at a time, p50", "µs"), ("read back", "MB/s")];
    let rows = names.into_iter().enumerate().map(|(index, (name, unit))| {
        let [plain, clients, all] = figures.each_ref().map(|rounds| table::median(rounds.iter().map(|it| it[index])));
        let ratio = |figure: f64| format!("{:.2}", figure / plain);
        [name.to_owned(), format!("{plain:.0} {unit}"), ratio(clients), ratio(all)]
    });
    table::print(["Workload", "Plain", "TLS to clients", "And encrypted replication"], rows);
    Ok(())
}
