//! A cluster under load goes from an earlier release to this one, back, and forward again, one process at a time.
//!
//! The cluster's format must stay as it was while any process runs the earlier release, and rise once none does.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use paceline_e2e::{binary, wait_for};
use paceline_protocol::admin::{Command, ConfigEdit, ConfigTarget};
use paceline_protocol::metadata::CLUSTER_FORMAT;
use rustix::process::Signal;

use crate::hosts::{Hosts, Setup};
use crate::load::{BROKERS, COMPACTED, DELETE_RETENTION, Load, PARTITIONS, SETTINGS};
use crate::network::Network;
use crate::purges::{Written, wait_for_none};

/// Release 0.1.0 can purge what a stopped replica still needs, and misread a log that it has purged. So nothing is due
/// for that while one of its processes runs.
const LONG_DELETE_RETENTION: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Args {
    /// The `paceline` binary of the earlier release
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
}

pub fn run(args: &Args, network: &Network) {
    let (old, new) = (std::path::absolute(&args.from).unwrap(), binary());
    assert!(std::fs::read(&old).unwrap() != std::fs::read(&new).unwrap(), "both binaries are the same");
    let setup = Setup { near: BROKERS, settings: SETTINGS, binary: old.clone(), ..Setup::default() };
    let mut hosts = Hosts::start(network, setup);
    // That release can also double a write that times out. No process hangs here, so none has to.
    let client = hosts.client().with("socket.timeout.ms", 60_000).with("request.timeout.ms", 60_000);
    let load = Load::start(&hosts, &client, LONG_DELETE_RETENTION, true);
    wait_for_none(&hosts, 0, COMPACTED[0], 0, "old values", |_| false);
    let lists_keys = hosts.verify(None).code == Some(0);

    // Between them, the two orders put each controller over every mix of brokers.
    let controller_first: Vec<_> = [hosts.controller()].into_iter().chain(0..BROKERS).collect();
    let controller_last: Vec<_> = (0..=hosts.controller()).collect();
    // There is no way back once the format has risen, so then the first roll stops before the last broker.
    let old_format = hosts.metadata().cluster.format;
    let revertible = &controller_first[..controller_first.len() - usize::from(old_format < CLUSTER_FORMAT)];
    for (name, binary, order) in [("new", &new, revertible), ("old", &old, revertible), ("new", &new, &controller_last)]
    {
        for &host in order {
            hosts.note(&format!("host {host} goes to the {name} release"));
            hosts.stop(host, Signal::TERM);
            load.progress();
            hosts.binaries[host].clone_from(binary);
            hosts.revive(host);
            hosts.wait_healthy();
            hosts.wait_for_report("preferred leaders", |report| report.health.counts.off_preferred_leader == 0);
            load.progress();
            // An old broker can show aborted records to a fetch that meets a compaction, but only to that one.
            wait_for("the tables to match their models", || load.try_check());
            let has_old = hosts.binaries.contains(&old);
            verify(&hosts, !lists_keys && has_old);
            let format = if has_old { old_format } else { CLUSTER_FORMAT };
            hosts.wait_for_report(&format!("format {format}"), |report| report.format == format);
        }
        if !hosts.binaries.contains(&old) {
            purge(&hosts, &load);
            (0..BROKERS).for_each(|broker| load.check_as_leader(&hosts, broker));
        }
    }
    println!("passed: forward, back and forward again; {}", load.finish(&hosts));
}

/// It must compare all, except for the live keys that the earlier release cannot list, and must say so of those.
fn verify(hosts: &Hosts, is_limited: bool) {
    let verified = hosts.verify(None);
    let mut unchecked = verified.stdout.lines().filter(|line| line.starts_with("not checked"));
    assert_eq!(verified.code, Some(if is_limited { 2 } else { 0 }), "{verified:?}");
    assert!(unchecked.all(|line| line.ends_with("runs an older release")), "{verified:?}");
}

/// Has this release purge tombstones and markers, so that the earlier one gets logs in that state too.
fn purge(hosts: &Hosts, load: &Load) {
    let set_delete_retention = |time: Duration| {
        for topic in COMPACTED {
            let edits = vec![("delete.retention.ms".into(), ConfigEdit::Set(time.as_millis().to_string()))];
            let target = ConfigTarget::Topic(topic.into());
            hosts.command_controller(Command::AlterConfig { target, edits, replace: false, validate_only: false });
        }
        load.progress();
    };
    set_delete_retention(DELETE_RETENTION);
    let written = Written::during(hosts, load, || {});
    (0..BROKERS).for_each(|broker| written.wait_purged(hosts, broker));
    set_delete_retention(LONG_DELETE_RETENTION);
    let soon = (UNIX_EPOCH.elapsed().unwrap() + LONG_DELETE_RETENTION / 2).as_millis() as i64;
    for (broker, topic) in (0..BROKERS).flat_map(|broker| COMPACTED.map(|topic| (broker, topic))) {
        for partition in 0..PARTITIONS {
            wait_for_none(hosts, broker, topic, partition, "all that is due soon", |batch| {
                batch.header.delete_horizon().is_some_and(|horizon| horizon < soon)
            });
        }
    }
}
