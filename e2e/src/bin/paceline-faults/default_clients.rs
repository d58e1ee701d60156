//! How long clients at their default settings wait when a leader falls silent.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use paceline_e2e::{Cluster, Workload, installed, java};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

const LONGEST: Duration = Duration::from_secs(75);
/// What the manual advises for the clients that a broker cannot always reach.
const WITH_SETTINGS: [(&str, &str); 4] = [
    ("Java", "produce request.timeout.ms=5000"),
    ("Java", "consume request.timeout.ms=5000 group.id=impatient"),
    ("franz-go", "produce RequestTimeoutOverhead=2s"),
    ("franz-go", "consume RequestTimeoutOverhead=2s"),
];

struct Printer;

impl ClientContext for Printer {}

impl ProducerContext for Printer {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        result.iter().for_each(|message| println!("{}", message.partition()));
    }
}

/// As the Java and Go programs of the same name, with librdkafka.
pub fn steady(bootstrap: &str, role: &str) -> ! {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap);
    if role == "consume" {
        let consumer: BaseConsumer = config.set("group.id", "librdkafka").create().unwrap();
        consumer.subscribe(&["orders"]).unwrap();
        consumer.iter().flatten().for_each(|message| println!("{}", message.partition()));
    }
    let producer: ThreadedProducer<Printer> = config.create_with_context(Printer).unwrap();
    loop {
        let _ = producer.send(BaseRecord::to("orders").key(&fastrand::u32(..).to_string()).payload("librdkafka"));
        thread::sleep(Duration::from_millis(20));
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn run(closes_connections: bool) {
    let cluster = Cluster::builder().set("failover.close.connections.enable", closes_connections).start();
    cluster.create_topic("orders", 3, 3, &[]);
    let workload = Workload::builder(&cluster.client(), "orders").rate(60).start();
    let program = |client: &str| match client {
        "Java" => java("java-4", "Steady"),
        "franz-go" => Command::new(installed("go-steady")),
        _ => {
            let mut own = Command::new(std::env::current_exe().unwrap());
            own.arg("steady");
            own
        }
    };
    let roles = ["librdkafka", "Java", "franz-go"].into_iter().flat_map(|it| [(it, "produce"), (it, "consume")]);
    let cases = Vec::from_iter(roles.chain(WITH_SETTINGS));
    let (sender, events) = mpsc::channel();
    let _running = Vec::from_iter(cases.iter().enumerate().map(|(index, (client, role))| {
        let mut command = program(client);
        command.arg(cluster.bootstrap()).args(role.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, sender) = (command.spawn().unwrap(), sender.clone());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || lines.filter(|line| line == "0").try_for_each(|_| sender.send((index, Instant::now()))));
        Running(child)
    }));

    // Until each has been at work on the first partition for a while after `since`.
    let first_after = |since: Instant| {
        let mut first = vec![None; cases.len()];
        while first.contains(&None)
            && let Ok((index, at)) = events.recv_timeout(LONGEST.saturating_sub(since.elapsed()))
            && since.elapsed() < LONGEST
        {
            first[index] = first[index].or(Some(at).filter(|at| *at > since + Duration::from_secs(1)));
        }
        first
    };
    assert!(!first_after(Instant::now() + Duration::from_secs(10)).contains(&None), "some client never began");
    let leader = cluster.leader("orders", 0);
    cluster.freeze(leader);
    let frozen_at = Instant::now();
    println!("| Client | Role | Wait |\n|---|---|---|");
    for ((client, role), first) in cases.iter().zip(first_after(frozen_at)) {
        let wait = first.map_or(format!("over {LONGEST:?}"), |at| format!("{:.1?}", at - frozen_at));
        println!("| {client} | {role} | {wait} |");
    }
    cluster.thaw(leader);
    drop(workload);
}
