//! The Kubernetes suite: the chart, the operator and the brokers on a real cluster.
//!
//! ```text
//! cargo build -p paceline && cargo test -p paceline-e2e --test kubernetes [-- [--ignored] NAME...]
//! ```
//!
//! It starts `e2e/testcluster`, which needs root, and runs itself again inside that cluster's network. To use a
//! cluster of your own, such as kind, set `PACELINE_TEST_KUBECONFIG`, and `PACELINE_TEST_IMAGE` to an image that its
//! nodes can run. It needs three nodes whose addresses this machine reaches, and a default StorageClass. Scenarios
//! that harm nodes or the API server are left out there. `--ignored` runs the long scenarios instead.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bad_objects;
mod control_plane;
mod failing_pods;
mod gitops;
mod harness;
mod mirrors;
mod moves;
mod nodes;
mod object_store;
mod outages;
mod platforms;
mod racks;
mod rolls;
mod security;
mod soak;
mod spine;
mod store;
mod tenants;
mod tokens;
mod topics;
mod volumes;

use std::env;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use self::Kind::{Anywhere, Destructive, Long};
use self::harness::Kube;

/// Set once this program runs in the test cluster's network.
const INSIDE: &str = "PACELINE_TEST_INSIDE";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Anywhere,
    /// It needs the test cluster's nodes, API server or images.
    Destructive,
    Long,
}

type Scenario = (&'static str, Kind, fn(&Kube));

macro_rules! scenarios {
    ($($kind:ident $module:ident::$name:ident,)*) => {
        &[$((concat!("kubernetes::", stringify!($module), "::", stringify!($name)), $kind, $module::$name)),*]
    };
}

/// They share one install, and each leaves it healthy with three brokers.
const SCENARIOS: &[Scenario] = scenarios![
    Anywhere spine::topic_is_ready_and_the_cli_reaches_the_operator,
    Destructive spine::pod_writes_and_reads_a_topic_that_spans_three_zones,
    Anywhere topics::impossible_changes_are_refused_at_apply,
    Anywhere topics::other_mistakes_become_conditions_and_harm_nothing,
    Anywhere topics::topic_grows_and_its_deletion_policy_holds,
    Anywhere store::deposed_writer_commits_nothing_and_old_chunks_go,
    Anywhere gitops::examples_become_healthy_for_argo_cd_and_then_nothing_is_written,
    Anywhere gitops::chart_refuses_mistyped_values_and_matches_the_manifests,
    Anywhere gitops::monitoring_objects_select_the_pods_and_carry_the_tested_files,
    Anywhere platforms::kubernetes_own_roles_cover_the_resources_and_a_mesh_is_told_what_it_needs,
    Destructive platforms::helm_shares_the_replicas_with_kubectl_under_the_users_that_openshift_allots,
    Destructive platforms::restore_into_another_namespace_is_a_cluster_of_its_own,
    Destructive racks::racks_restart_together_and_a_broker_is_evacuated,
    Destructive rolls::upgrade_outlives_its_operator_and_loses_nothing,
    Destructive rolls::bad_image_stalls_at_one_broker_until_it_is_reverted,
    Destructive failing_pods::failing_sidecars_stop_no_broker_and_crashing_brokers_are_mended,
    Destructive rolls::lagging_follower_holds_rolls_and_evictions_but_nothing_else,
    Destructive rolls::every_node_is_drained_in_turn,
    Destructive rolls::demotion_and_claim_growth_restart_nothing,
    Destructive volumes::class_and_size_change_one_broker_at_a_time,
    Destructive volumes::broker_of_a_dead_node_is_replaced_unless_it_holds_the_only_copy,
    Destructive volumes::claim_grows_before_it_fills_and_a_refused_growth_is_taken_back,
    Destructive platforms::listeners_take_their_fields_and_an_open_one_is_warned_of,
    // They leave a topic with one replica, whose volume could not be replaced.
    Anywhere bad_objects::unreadable_resources_cost_only_themselves,
    Anywhere bad_objects::namespace_that_is_gone_or_forbidden_holds_up_no_other,
    Anywhere moves::cluster_grows_to_six_and_shrinks_to_four_where_a_move_is_throttled_and_cancelled,
    Anywhere control_plane::broker_whose_pod_and_claim_are_deleted_is_refilled,
    Destructive control_plane::frozen_operator_is_deposed_and_lost_state_is_rebuilt,
    Destructive spine::every_node_loses_power_in_turn,
    Anywhere security::outside_clients_use_tls_and_scram_within_their_rights,
    Anywhere security::rights_of_the_cli_are_those_of_its_user,
    Destructive mirrors::kafka_is_copied_through_a_roll_and_promoted,
    Anywhere mirrors::standby_logs_in_with_a_users_secret_and_takes_over_by_force,
    Destructive object_store::cluster_is_backed_up_deleted_and_restored,
    Destructive tenants::teams_declare_and_log_in_from_their_own_namespaces,
    Destructive gitops::kustomize_installs_the_dockerfiles_image_and_the_namespace_goes,
    Anywhere gitops::uninstall_keeps_topics_and_offsets,
    // It needs that fresh install: Helm refuses to upgrade what kubectl has patched.
    Destructive security::certificates_and_authorities_are_renewed_behind_load_balancers,
    Destructive control_plane::traffic_flows_while_the_api_server_is_down,
    Destructive outages::leaders_move_while_the_api_server_is_down_or_slow,
    Destructive control_plane::operator_goes_on_after_etcd_is_restored,
    Long platforms::operator_of_a_release_is_upgraded_and_no_broker_restarts,
    Long outages::every_kind_of_outage_lasts_45_seconds,
    Long tenants::pods_write_on_while_the_kubelet_renews_their_tokens,
    Long tenants::two_hundred_namespaces_become_ready,
    Long soak::thousand_topics_become_ready,
    Long soak::state_of_a_hundred_thousand_partitions_fits,
    Long soak::one_operator_serves_clusters_in_every_namespace,
    Long soak::rolls_and_power_cuts_take_turns,
    Long soak::ten_thousand_partitions_fail_over,
];

/// Takes the arguments of Rust's own test harness that matter here.
fn chosen(arguments: &[String]) -> Vec<&'static Scenario> {
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let (mut names, mut skipped, mut rest) = (Vec::new(), Vec::new(), arguments.iter());
    while let Some(argument) = rest.next() {
        match argument.as_str() {
            "--skip" => skipped.extend(rest.next()),
            "--format" | "--test-threads" | "--color" => drop(rest.next()),
            flag if flag.starts_with('-') => {}
            _ => names.push(argument),
        }
    }
    let wanted = |(name, kind, _): &&Scenario| {
        (has("--include-ignored") || (*kind == Long) == has("--ignored"))
            && (names.is_empty() || names.iter().any(|part| name.contains(*part)))
            && !skipped.iter().any(|part| name.contains(*part))
    };
    SCENARIOS.iter().filter(wanted).collect()
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let scenarios = chosen(&arguments);
    if arguments.iter().any(|argument| argument == "--list") {
        scenarios.iter().for_each(|(name, ..)| println!("{name}: test"));
        return ExitCode::SUCCESS;
    }
    if scenarios.is_empty() {
        return ExitCode::SUCCESS;
    }
    if let Some(kubeconfig) = env::var_os("PACELINE_TEST_KUBECONFIG") {
        let image = env::var("PACELINE_TEST_IMAGE").expect("PACELINE_TEST_KUBECONFIG needs PACELINE_TEST_IMAGE");
        return run(&Kube::borrowed(kubeconfig.into(), &image), &scenarios);
    }
    if env::var_os(INSIDE).is_some() {
        return run(&Kube::own(env::var_os("KUBECONFIG").unwrap().into()), &scenarios);
    }
    if let Err(cause) = paceline_e2e::run(&mut nodes::testcluster(&["check"])).result() {
        let line = "!".repeat(100);
        eprintln!("{line}\nTHE KUBERNETES SUITE WAS SKIPPED. No test cluster can run here: {}", cause.stdout.trim());
        eprintln!("To use a cluster of your own, set PACELINE_TEST_KUBECONFIG and PACELINE_TEST_IMAGE.\n{line}");
        return if env::var_os("CI").is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    }
    let error = nodes::testcluster(&["run"]).arg(env::current_exe().unwrap()).args(arguments).env(INSIDE, "1").exec();
    panic!("cannot run e2e/testcluster: {error}");
}

/// Stops at the first failure, since the scenarios after it would start from its wreckage.
fn run(kube: &Kube, scenarios: &[&Scenario]) -> ExitCode {
    let started = Instant::now();
    let step = |name: &str, action: fn(&Kube)| {
        let started = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(|| action(kube))).is_ok();
        println!("test {name} ... {} ({:.0?})", if passed { "ok" } else { "FAILED" }, started.elapsed());
        passed
    };
    let passed = step("kubernetes::helm_install", Kube::install)
        && scenarios.iter().all(|(name, kind, scenario)| {
            if *kind != Anywhere && !kube.is_own {
                println!("test {name} ... SKIPPED: it needs e2e/testcluster");
                return true;
            }
            step(name, *scenario)
        })
        && step("kubernetes::deleted_namespaces_go", Kube::wait_for_deleted_namespaces);
    if !passed {
        kube.print_diagnosis();
    }
    if !kube.is_own {
        kube.remove();
    }
    println!("\nKubernetes suite: {} in {:.0?}", if passed { "ok" } else { "FAILED" }, started.elapsed());
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
