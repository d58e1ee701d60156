//! Metrics, alert rules and the dashboard, with a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use paceline_e2e::{Cluster, Process, Workload, http_get, metric, repository, run, run_with_input, wait_for};
use serde_json::{Value, json};

fn shipped(name: &str) -> PathBuf {
    repository().join("charts/paceline/monitoring").join(name)
}

fn rules() -> Value {
    serde_yaml_ng::from_str(&fs::read_to_string(shipped("alerts.yaml")).unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("paceline_")).collect()
}

struct Prometheus {
    process: Child,
    address: String,
}

impl Prometheus {
    /// Scrapes the cluster with the labels that the PodMonitors give. Alerts fire at once rather than after minutes.
    fn scraping(cluster: &Cluster) -> Self {
        let mut rules = rules();
        for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
            rule["for"] = json!("0s");
        }
        let processes = cluster.brokers().map(Process::Broker).chain([Process::Controller]);
        let targets = Vec::from_iter(processes.map(|process| cluster.metrics_address(process)));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{
                "job_name": "paceline",
                "static_configs": [{"targets": targets, "labels": {"namespace": "logs", "broker_cluster": "main"}}],
            }],
        });
        fs::write(cluster.scratch().join("rules.yaml"), rules.to_string()).unwrap();
        fs::write(cluster.scratch().join("prometheus.yaml"), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", cluster.port() + 198);
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.yaml", "--storage.tsdb.path=series", "--web.listen-address", &address])
            .current_dir(cluster.scratch())
            .stderr(File::create(cluster.scratch().join("prometheus.log")).unwrap())
            .spawn();
        Self { process: process.expect("this test needs prometheus"), address }
    }

    /// Waits until the series that `expression` gives pass `accept`.
    #[track_caller]
    fn wait(&self, expression: &str, accept: impl Fn(&[Value]) -> bool) {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        wait_for(expression, || {
            let path = format!("/api/v1/query?query={encoded}");
            let (_, body) = http_get(&self.address, &path).map_err(|error| error.to_string())?;
            let answer: Value = serde_json::from_str(&body).map_err(|_| body.clone())?;
            answer["data"]["result"].as_array().filter(|series| accept(series)).map(drop).ok_or(body)
        });
    }

    #[track_caller]
    fn wait_for_any(&self, expression: &str) {
        self.wait(expression, |series| !series.is_empty());
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn every_alert_has_a_passing_test_and_a_section_in_the_runbook() {
    let tests = repository().join("e2e/tests/dev/alerts_test.yaml");
    run(Command::new("promtool").args(["test", "rules"]).arg(&tests)).ok();
    let tests = fs::read_to_string(tests).unwrap();
    let runbook = fs::read_to_string(repository().join("docs/runbook.md")).unwrap();
    for rule in items(&rules()["groups"][0]["rules"]) {
        let name = rule["alert"].as_str().unwrap();
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
        assert!(runbook.contains(&format!("### {name}\n")), "{name} is not in the runbook");
    }
}

#[test]
fn prometheus_answers_the_dashboard_and_alerts_on_a_stopped_broker() {
    let cluster =
        Cluster::builder().set("metrics.per.partition.enable", true).set("group.initial.rebalance.delay.ms", 0).start();
    let prometheus = Prometheus::scraping(&cluster);
    cluster.create_topic("orders", 3, 3, &[]);
    cluster.create_topic("notes", 1, 3, &[]);
    cluster.client().produce("notes", 0, ["a", "b"]).unwrap();
    cluster.kcat(&["-e", "-X", "auto.offset.reset=earliest", "-G", "odd \"name\"\n\\", "notes"], "").ok();
    cluster.client().produce("notes", 0, ["c", "d", "e"]).unwrap();
    let workload = Workload::start(&cluster.client(), "orders");

    prometheus.wait_for_any("sum(up) == 4");
    prometheus.wait_for_any(r#"paceline_group_lag_offsets{group="odd \"name\"\n\\", topic="notes"} == 3"#);
    prometheus.wait_for_any(r#"paceline_partition_high_watermark{topic="notes"} == 5"#);
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(shipped("dashboard.json")).unwrap()).unwrap();
    let queries = Vec::from_iter(items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])));
    assert!(queries.len() > 20);
    for query in queries {
        let expression = query["expr"].as_str().unwrap().replace("$namespace", "logs").replace("$cluster", "main");
        prometheus.wait_for_any(&expression.replace("$__rate_interval", "1m"));
    }
    // How full this machine's disk is, is no matter here.
    let firing = r#"ALERTS{alertstate="firing", alertname!="PacelineVolumeFilling"}"#;
    prometheus.wait(firing, <[Value]>::is_empty);

    let stopped = cluster.leader("orders", 0);
    cluster.crash(stopped);
    prometheus.wait_for_any(&format!(r#"ALERTS{{alertname="PacelineBrokerDown", broker="{stopped}"}}"#));
    prometheus.wait_for_any(r#"ALERTS{alertname="PacelineUnderReplicated"}"#);
    prometheus.wait_for_any(&format!(r#"paceline_broker_follower_lag_offsets{{follower="{stopped}"}} > 0"#));
    prometheus.wait_for_any(&format!(r#"paceline_broker_follower_lag_seconds{{follower="{stopped}"}} > 0"#));
    let controller = cluster.metrics(Process::Controller);
    assert!(metric(&controller, "paceline_controller_elections_total", &[r#"kind="isr""#]) >= Some(1.0));
    assert!(metric(&controller, "paceline_controller_isr_shrinks_total", &[]) >= Some(3.0));
    assert!(cluster.log().lines().any(|line| line.contains("orders-0: broker") && line.contains("process ended")));

    let pages = [controller, cluster.metrics((stopped + 1) % 3)];
    check_names(&pages);
    cluster.revive(stopped);
    prometheus.wait(firing, <[Value]>::is_empty);
    cluster.crash(Process::Controller);
    prometheus.wait_for_any(r#"ALERTS{alertname="PacelineNoController"}"#);
    workload.finish();
}

/// The pages have every `wanted` metric that the manual or an alert names.
pub fn assert_served(pages: &str, wanted: impl Fn(&str) -> bool) {
    let texts = [repository().join("docs/monitoring.md"), shipped("alerts.yaml")];
    let (named, served) = (texts.map(|path| fs::read_to_string(path).unwrap()).concat(), metric_names(pages));
    for name in metric_names(&named).iter().filter(|name| wanted(name)) {
        assert!(served.contains(name), "{name} is not served");
    }
}

/// The pages follow Prometheus's conventions, have what the alerts read, and are all in the manual.
fn check_names(pages: &[String]) {
    let all = pages.concat();
    let manual = fs::read_to_string(repository().join("docs/monitoring.md")).unwrap();
    for family in all.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{family}")), "{family} is not in docs/monitoring.md");
    }
    // The tests of tenants and of mirrors check theirs.
    let elsewhere = ["paceline_operator_", "paceline_tenant_", "paceline_mirror_"];
    assert_served(&all, |name| !elsewhere.iter().any(|prefix| name.starts_with(prefix)));
    for page in pages {
        // promtool reads the older text format, in which a counter is declared with its suffix.
        let counters =
            Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")));
        let older = counters
            .iter()
            .fold(page.clone(), |page, name| page.replace(&format!(" {name} "), &format!(" {name}_total ")));
        run_with_input(Command::new("promtool").args(["check", "metrics"]), older).ok();
    }
}
