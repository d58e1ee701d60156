//! `paceline dev`: a controller and some brokers as child processes, kept running as a kubelet would.

mod child;
mod folder;
mod layout;
mod output;
mod readiness;
mod stopped;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use paceline_protocol::config::{Level, validate};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

pub use self::child::end_with_parent;
use self::child::{Child, Order};
use self::folder::Folder;
pub use self::folder::admin_endpoint;
use self::layout::Layout;
use self::output::Output;
pub use self::stopped::StoppedBroker;
use crate::logging::Format;

/// Where a cluster keeps its data unless told otherwise.
pub const DEFAULT_FOLDER: &str = "paceline-data";

/// A controller that ends this often before the cluster is ready will not get there.
const FAILED_STARTS: u32 = 2;

const EXAMPLES: &str = "\
Examples:
  paceline dev
  paceline dev --brokers 6 --port 19092 --data-dir /tmp/six
  paceline dev --set flush.messages=1 --set num.partitions=6
  paceline dev --object-store file:///tmp/bucket

A child that ends is started again after one second, unless DIR/broker-N.hold or DIR/controller.hold exists.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How many brokers to run; a later run on the same folder may have more
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=i64::from(layout::MAX_BROKERS)))]
    brokers: u16,
    /// Broker N serves clients on PORT+N and metrics on PORT+100+N; all other ports lie below PORT+300
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=i64::from(layout::MAX_PORT)))]
    port: u16,
    /// The folder for all data
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    data_dir: PathBuf,
    /// Volumes for each broker
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    volumes: u16,
    /// A cluster config, with the keys of BrokerCluster.spec.config
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    #[command(flatten)]
    store: crate::object_store::Args,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, as in min.insync.replicas=2")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub fn run(args: Args, format: Format) -> Result<()> {
    let layout = Layout { brokers: args.brokers, port: args.port, volumes: args.volumes };
    let config = args.settings.into_iter().collect();
    validate(Level::Cluster, &config).context("--set")?.into_iter().for_each(crate::terminal::warn);
    args.store.prepare()?;
    let folder = Folder::claim(&args.data_dir, layout)?;
    let output = Output::start(format)?;

    let program = std::env::current_exe().context("cannot find the paceline binary")?;
    let child = |name: String, mut arguments: Vec<_>, folders| {
        arguments.extend(["--log-format".into(), format.name().into()]);
        Child::new(name, program.clone(), arguments, folders, folder.path(), output.clone())
    };
    let arguments = layout.controller_arguments(folder.path(), &config).into_iter().chain(args.store.arguments());
    let controller = child("controller".into(), arguments.collect(), Vec::new());
    let brokers: Vec<_> = (0..layout.brokers)
        .map(|id| {
            child(format!("broker-{id}"), layout.broker_arguments(folder.path(), id), layout.volumes(folder.path(), id))
        })
        .collect();

    // Children are tied to the thread that starts them, so that must be the one that lives longest.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(supervise(layout, &folder, &controller, &brokers, &output));
    output.flush();
    result
}

async fn supervise(
    layout: Layout,
    folder: &Folder,
    controller: &Child,
    brokers: &[Child],
    output: &Output,
) -> Result<()> {
    let mut signals = Signals::listen()?;
    let (to_controller, to_brokers) = (watch::Sender::new(Order::Run), watch::Sender::new(Order::Run));

    // The controller stops first. With it running, the brokers would pass their leaderships round a shrinking
    // cluster, and the next start would have to grow every ISR again.
    let run_controller = async {
        controller.keep_running(to_controller.subscribe()).await;
        to_brokers.send_modify(|order| *order = Order::Stop.max(*order));
    };
    let run_brokers = join_all(brokers.iter().map(|broker| broker.keep_running(to_brokers.subscribe())));
    let mut children = std::pin::pin!(futures::future::join(run_brokers, run_controller));

    let start = async {
        tokio::select! {
            ready = readiness::wait(layout) => match ready {
                Ok(()) => announce(layout, folder, output),
                Err(error) => return error,
            },
            () = controller.has_ended(FAILED_STARTS) => return anyhow!("the controller cannot start; its log is above"),
        }
        output.release();
        std::future::pending().await
    };
    let result = tokio::select! {
        _ = &mut children => return Ok(()),
        () = signals.next() => Ok(()),
        error = start => Err(error),
    };

    output.release();
    to_controller.send_replace(Order::Stop);
    loop {
        tokio::select! {
            _ = &mut children => return result,
            () = signals.next_interrupt() => {
                to_controller.send_replace(Order::Kill);
                to_brokers.send_replace(Order::Kill);
            }
        }
    }
}

fn announce(layout: Layout, folder: &Folder, output: &Output) {
    // A script wants this line first, and a person last, where the start-up logs do not scroll it away.
    if std::io::stderr().is_terminal() {
        output.flush();
    }
    let brokers = if layout.brokers == 1 { "1 broker".to_owned() } else { format!("{} brokers", layout.brokers) };
    // The cluster goes on if nobody reads this.
    let _ = writeln!(
        std::io::stdout(),
        "ready: bootstrap.servers={} ({brokers}, data in {}; Ctrl-C stops)",
        layout.bootstrap(),
        folder.path().display()
    );
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// Only on a terminal, since listening would undo `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    fn listen() -> Result<Self> {
        let hangup = std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())?, hangup })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }

    /// A person who presses Ctrl-C again has run out of patience. Wrappers such as `timeout` send one signal
    /// twice, so a repeat counts only after a moment.
    async fn next_interrupt(&mut self) {
        let echoes = async {
            loop {
                self.interrupt.recv().await;
            }
        };
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), echoes).await;
        self.interrupt.recv().await;
    }
}
