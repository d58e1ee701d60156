//! `paceline dev` itself.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use paceline_e2e::{Cluster, Ports, Process, http_get, paceline, run, wait_until};
use rustix::process::Signal;

const CHILDREN: [Process; 4] = [Process::Controller, Process::Broker(0), Process::Broker(1), Process::Broker(2)];

fn is_running(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn cluster_takes_a_write_once_ready_and_carries_on_with_more_brokers() {
    let mut cluster = Cluster::start();
    let report = cluster.cli(&["status"]).ok();
    assert!(report.contains("3 of 3 brokers active"), "{report}");
    cluster.kcat(&["-P", "-t", "greetings", "-X", "acks=all"], "hello\n").ok();
    for child in CHILDREN {
        assert_eq!(http_get(&cluster.metrics_address(child), "/metrics").unwrap().0, 200);
    }
    assert!(TcpStream::connect(("127.0.0.2", cluster.port())).is_err(), "it must listen on 127.0.0.1 alone");

    let pids = CHILDREN.map(|child| cluster.pid(child).unwrap());
    cluster.freeze(1);
    assert_eq!(cluster.stop_with(Signal::INT), Some(0));
    assert!(!pids.into_iter().any(is_running));
    assert!(!cluster.log().contains(" ended ("), "a child did not stop cleanly");
    assert!(!cluster.dir().join("broker-0.pid").exists());
    cluster.cli(&["status"]).fails_with(&["is not running"]);

    cluster.reconfigure(|options| options.brokers(4));
    cluster.resume();
    cluster.kcat(&["-P", "-t", "greetings", "-X", "acks=all"], "again\n").ok();
    let mut values = cluster.client().read_values("greetings");
    values.sort();
    assert_eq!(values, ["again", "hello"]);
    let racks: Vec<_> = cluster.report().brokers.into_iter().map(|broker| broker.rack.unwrap()).collect();
    assert_eq!(racks, ["a", "b", "c", "a"]);

    cluster.stop();
    cluster.reconfigure(|options| options.brokers(3));
    run(&mut cluster.dev_command()).fails_with(&["4 brokers", "--brokers 3"]);
    cluster.reconfigure(|options| options.brokers(4).volumes(2));
    run(&mut cluster.dev_command()).fails_with(&["--volumes 1"]);
}

#[test]
fn children_are_restarted_can_be_run_by_hand_and_die_with_the_supervisor() {
    let mut cluster = Cluster::start();
    cluster.create_topic("orders", 1, 3, &[]);
    for child in [Process::Controller, Process::Broker(0)] {
        let old = cluster.pid(child).unwrap();
        cluster.kill(child);
        cluster.revive(child);
        assert_ne!(cluster.pid(child).unwrap(), old);
    }

    let line = fs::read_to_string(format!("/proc/{}/cmdline", cluster.pid(2).unwrap())).unwrap();
    let words: Vec<_> = line.split_terminator('\0').collect();
    cluster.crash(2);
    cluster.wait_for_partition("orders", 0, "a shrunk ISR", |partition| partition.isr.len() == 2);
    let mut by_hand =
        Command::new("timeout").arg("60").args(words).stderr(tempfile::tempfile().unwrap()).spawn().unwrap();
    cluster.wait_healthy();
    rustix::process::kill_process(rustix::process::Pid::from_child(&by_hand), Signal::TERM).unwrap();
    assert!(by_hand.wait().unwrap().success());

    let pids: Vec<_> = CHILDREN.into_iter().filter_map(|child| cluster.pid(child)).collect();
    assert_eq!(pids.len(), 3);
    cluster.stop_with(Signal::KILL);
    wait_until("the children to end", || !pids.iter().copied().any(is_running));
}

#[test]
fn start_that_cannot_work_is_refused_with_its_cause() {
    let cluster = Cluster::builder().brokers(1).start();
    run(&mut cluster.dev_command()).fails_with(&["is in use", cluster.dir().to_str().unwrap()]);

    let (ports, folder) = (Ports::reserve(), cluster.scratch().join("other"));
    let dev = |more: &[&str]| {
        run(paceline(&["dev", "--port", &ports.first.to_string(), "--data-dir"]).arg(&folder).args(more))
    };
    dev(&["--set", "min.insync.replica=2"]).fails_with(&["min.insync.replica", "min.insync.replicas"]);
    dev(&["--set", "min.insync.replicas=two"]).fails_with(&["min.insync.replicas", "two"]);
    dev(&["--set", "flush.messages"]).fails_with(&["KEY=VALUE"]);
    dev(&["--brokers", "0"]).fails_with(&["--brokers"]);
    let taken = TcpListener::bind(("127.0.0.1", ports.first + 101)).unwrap();
    dev(&[]).fails_with(&[&taken.local_addr().unwrap().to_string(), "--port"]);
    assert!(!folder.exists(), "a refused start must leave nothing behind");
}

#[test]
fn logs_can_be_json() {
    let mut cluster = Cluster::builder().brokers(1).env("PACELINE_LOG_FORMAT", "json").start();
    cluster.stop();
    let lines: Vec<serde_json::Value> =
        cluster.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for process in ["controller", "broker-0"] {
        assert!(lines.iter().any(|line| line["process"] == process && line["level"] == "INFO"), "{lines:?}");
    }
}
