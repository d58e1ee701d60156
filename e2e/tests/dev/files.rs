//! Commands that need no cluster, and files as people save them.

use paceline_e2e::{Run, binary, paceline, run, run_with_input};
use serde_json::{Value, json};

const STRIMZI: &str = "\
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaTopic
metadata:
  name: orders
  labels:
    strimzi.io/cluster: old
    team: billing
spec:
  topicName: My_Topic
  partitions: 6
  replicas: 3
  config:
    retention.ms: 604800000
";

const PLAN: &str =
    r#"{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[3,1],"log_dirs":["any","any"]}]}"#;

fn convert(input: impl AsRef<[u8]>) -> Run {
    run_with_input(&mut paceline(&["convert", "-f", "-", "-o", "json"]), input)
}

#[track_caller]
fn converted(input: impl AsRef<[u8]>) -> Value {
    serde_json::from_str::<Value>(&convert(input).ok()).unwrap()["items"].take()
}

/// Input is checked before any cluster is looked for.
fn apply(input: &str) -> Run {
    let nowhere = tempfile::tempdir().unwrap();
    run_with_input(paceline(&["apply", "-f", "-", "--dev"]).arg(nowhere.path()), input)
}

#[test]
fn strimzi_topic_is_the_same_however_it_was_saved() {
    let expected = json!([{
        "apiVersion": "paceline.dev/v1alpha1",
        "kind": "Topic",
        "metadata": {"name": "orders", "labels": {"team": "billing"}},
        "spec": {"topicName": "My_Topic", "partitions": 6, "replicationFactor": 3, "config": {"retention.ms": "604800000"}},
    }]);
    let parsed: Value = serde_yaml_ng::from_str(STRIMZI).unwrap();
    let spellings = [
        STRIMZI.to_owned(),
        STRIMZI.replace("v1beta2", "v1"),
        format!("\u{feff}{}", STRIMZI.replace('\n', "\r\n")),
        format!("# A comment\n---\n---\n{STRIMZI}---\n# Nothing here\n"),
        STRIMZI.replace(": 6\n", ": \"6\" # six\n").replace("604800000", "'604800000'"),
        STRIMZI.replace("604800000", "6.048e+08"),
        STRIMZI.replace("metadata:", "metadata:\n  uid: abc\n  annotations:") + "status:\n  topicId: abc\n",
        json!({"apiVersion": "v1", "kind": "List", "items": [parsed]}).to_string(),
        serde_json::to_string_pretty(&parsed).unwrap().replace("  ", "\t"),
        format!("{STRIMZI}---\n{}", STRIMZI.replace("orders", "offsets").replace("My_Topic", "__consumer_offsets")),
    ];
    for spelling in spellings {
        assert_eq!(converted(&spelling), expected, "{spelling}");
    }
    let with_policy = |policy| converted(format!("{STRIMZI}    cleanup.policy: {policy}\n"));
    assert_eq!(with_policy("[compact, delete]"), with_policy("compact,delete"));
    let utf16: Vec<_> = format!("\u{feff}{STRIMZI}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(converted(utf16), expected);
}

#[test]
fn generated_plan_gives_the_proposal_and_not_the_current_assignment() {
    let current = PLAN.replace("[3,1]", "[0,1]");
    let printed = format!(
        "Current partition replica assignment\n{current}\n\nProposed partition reassignment configuration\n{PLAN}\n"
    );
    assert_eq!(
        converted(PLAN)[0]["spec"],
        json!({"partitions": [{"topic": "orders", "partition": 0, "replicas": [3, 1]}]})
    );
    assert_eq!(converted(&printed), converted(PLAN));
    assert_eq!(converted(format!("// Off broker 0\n{PLAN}")), converted(PLAN));
    assert_eq!(converted(printed.replace('\n', "\r\n")), converted(PLAN.replace(":0,", ":\"0\",")));
    assert_ne!(converted(&current)[0]["metadata"]["name"], converted(PLAN)[0]["metadata"]["name"]);
    convert(format!("Current partition replica assignment\n{current}\n")).fails_with(&["no proposal"]);
}

#[test]
fn wrong_file_is_refused_with_its_document_and_field() {
    let second =
        |from, to| convert(format!("{}---\n{}", STRIMZI.replace("orders", "first"), STRIMZI.replace(from, to)));
    for (from, to, field) in [
        ("partitions: 6", "partitions: six", "spec.partitions"),
        ("partitions: 6", "partitions: 6.5", "spec.partitions"),
        ("replicas: 3", "replicas: 0", "spec.replicas"),
        ("replicas: 3", "replica: 3", "spec.replica"),
        ("retention.ms", "retention.sm", "retention.ms"),
        ("My_Topic", "My Topic", "spec.topicName"),
        ("replicas: 3", "replicas: 3\n  replicas: 2", "duplicate"),
        ("orders", "first", "metadata.name"),
        ("KafkaTopic", "kafkatopic", "kind"),
    ] {
        assert_eq!(second(from, to).fails_with(&["standard input, document 2", field]).stdout, "");
    }
    convert(PLAN.replace("[3,1]", "[3,3]")).fails_with(&["partitions[0].replicas"]);
    convert(PLAN.replace("orders", "orders ")).fails_with(&["partitions[0].topic"]);
    convert(&PLAN[..40]).fails_with(&["standard input", "line"]);
    convert("").fails_with(&["found no"]);
    run(&mut paceline(&["convert", "-f", "no-such-file.yaml"])).fails_with(&["no-such-file.yaml"]);

    apply(STRIMZI).fails_with(&["paceline convert"]);
    apply(PLAN).fails_with(&["paceline convert"]);
    apply("kind: Topic\nmetadata: {name: My_Topic}").fails_with(&["metadata.name", "topicName"]);
    apply("kind: Topics\nmetadata: {name: a}").fails_with(&["kind:"]);
    apply("kind: Topic\nmetadata: 7\nspec: []").fails_with(&["document 1"]);
    apply("kind: Topic\nmetadata: {name: a}\nspec: {partitions: 1}").fails_with(&["no dev cluster"]);
}

#[test]
fn folder_is_read_in_order_without_its_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let files =
        [("b.yml", STRIMZI), ("a.json", PLAN), ("README.md", "# Topics"), ("kustomization.yaml", "resources: []")];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let yaml = run(paceline(&["convert", "-f"]).arg(folder.path())).ok();
    let kinds: Vec<_> = yaml.lines().filter_map(|line| line.strip_prefix("kind: ")).collect();
    assert_eq!(kinds, ["Reassignment", "Topic"]);
}

#[test]
fn binary_is_a_kubectl_plugin_with_completions_and_points_to_dev() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-paceline");
    std::os::unix::fs::symlink(binary(), &plugin).unwrap();
    assert!(
        run(std::process::Command::new(&plugin).args(["status", "--help"])).ok().contains("kubectl paceline status")
    );
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&mut paceline(&["completions", shell])).ok().contains("dump-log"));
    }
    let mut lost = paceline(&["status"]);
    lost.env("KUBECONFIG", folder.path().join("none")).env_remove("KUBERNETES_SERVICE_HOST");
    run(&mut lost).fails_with(&["--dev"]);
}
