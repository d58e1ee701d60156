//! Faults of hosts and of the network between them. Each run has namespaces of its own.

use std::process::Command;

fn passes(arguments: &[&str]) {
    let output = Command::new(env!("CARGO_BIN_EXE_paceline-faults")).args(arguments).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains("passed: "), "{stdout}\n{stderr}");
}

#[test]
fn clients_are_told_the_truth_through_one_fault_of_each_kind() {
    passes(&["chaos"]);
}

#[test]
fn object_store_keeps_what_leaves_the_disks_through_faults_that_destroy_copies() {
    passes(&["chaos", "--object-store", "--faults", "wipe,power-cut,cut-tails,move-volumes"]);
}

#[test]
fn throttled_move_crosses_a_slow_link_under_load() {
    passes(&["far-move"]);
}
