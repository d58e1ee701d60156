//! A broker as a process: its threads, ports and signals.

mod bucket;
mod clients;
mod machine;
mod open_files;
mod options;
mod ports;
mod scrape;
mod storage;
mod threads;

use std::io;
use std::sync::Arc;

use paceline_rpc::{serve_broker, serve_http};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::machine::Machine;
use self::open_files::OpenFiles;
pub use self::options::Options;
use self::ports::{Ports, Reserved};
use crate::broker::{Broker, BrokerError};

/// Runs a broker until SIGTERM or SIGINT. Its threads end only with the process.
pub fn run(options: Options) -> Result<(), BrokerError> {
    let open_files = OpenFiles::raise();
    let machine = Arc::new(Machine::new(&options)?);
    let control = &machine.control;
    let control_port = Reserved::bind(&options, options.control_port)?.listen(control)?;
    let probe_port = Reserved::bind(&options, options.metrics_port)?.listen(control)?;
    let ports = Ports::reserve(&options)?;
    let broker = Broker::new(options.settings(open_files.limit), machine.clone());
    stop_on_signals(&broker, control)?;
    let (scraped, probed, asked) = (broker.clone(), broker.clone(), broker.clone());
    control.spawn(serve_http(probe_port, move || scrape::render(scraped.services.clone()), move || probed.is_ready()));
    let (sessions, offered) = mpsc::channel(4);
    let answer = move |query| asked.answer(query);
    control.spawn(serve_broker(control_port, options.security.clone(), sessions, answer, machine.network.clone()));
    control.block_on(broker.run(offered, || open(ports, &broker, &options, open_files, machine.network())))
}

fn stop_on_signals(broker: &Arc<Broker>, control: &Handle) -> io::Result<()> {
    let _context = control.enter();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, broker) = (signal(kind)?, broker.clone());
        control.spawn(async move { signal.recv().await.map(|()| broker.stop()) });
    }
    Ok(())
}

fn open(
    ports: Ports,
    broker: &Arc<Broker>,
    options: &Options,
    open_files: OpenFiles,
    network: &Handle,
) -> Result<(), BrokerError> {
    let (services, view) = (&broker.services, broker.services.cache.view());
    network.spawn(ports::serve_followers(broker.clone(), options.security.clone(), ports.followers.listen(network)?));
    let room = clients::room(open_files, &view);
    for (listener, port) in ports.clients {
        let logins = room / options.listeners.len().max(1);
        network.spawn(clients::serve(services.clone(), listener, port.listen(network)?, open_files, logins));
    }
    if room < view.config.max_connections {
        let limit = open_files.limit;
        tracing::info!("the limit of {limit} open files leaves room for {room} clients, fewer than max.connections");
    }
    Ok(())
}
