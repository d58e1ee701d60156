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
fn what_kubectl_takes_gives_the_same_as_a_clean_file() {
    let beside =
        |data: &str| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata: {data}\n---\n{STRIMZI}");
    let with_config = |config: &str| STRIMZI.replace("retention.ms: 604800000", config);
    let mut item: Value = serde_yaml_ng::from_str(STRIMZI).unwrap();
    let version = item.as_object_mut().unwrap().remove("apiVersion");
    item.as_object_mut().unwrap().remove("kind");
    for spelling in [
        beside("{a: b, a: c}"),
        beside("{9000: !Ref b, c: 123456789012345678901234567890}"),
        beside("{a: \"b\"}#comment"),
        format!("---# Source: a\n{{}}\n---# Source: b\n{STRIMZI}"),
        STRIMZI.replace("replicas: 3", "replicas: 3\n  replicas: 3"),
        STRIMZI.replace("team: billing", "team: default\n    team: billing"),
        with_config("retention.ms: 1\n    retention.ms: 604800000"),
        with_config("retention.ms: 604_800_000"),
        with_config("<<: [{<<: {retention.ms: 604800000}}, {retention.ms: 1}]"),
        with_config("<<: &defaults {retention.ms: 1}\n    <<: *defaults\n    retention.ms: 604800000"),
        json!({"apiVersion": version, "kind": "KafkaTopicList", "items": [item]}).to_string(),
    ] {
        assert_eq!(converted(&spelling), converted(STRIMZI), "{spelling}");
    }
    let unclean = |value| converted(with_config(&format!("unclean.leader.election.enable: {value}")));
    assert_eq!([unclean("yes"), unclean("Off")], [unclean("true"), unclean("false")]);
    assert_eq!(converted(STRIMZI.replace("My_Topic", "2024_01"))[0]["spec"]["topicName"], "2024_01");
    let overridden = convert(with_config("retention.ms: 1\n    retention.ms: 2"));
    assert!(overridden.stderr.contains("spec.config.retention.ms: duplicate key"), "{overridden:?}");

    let other = "apiVersion: v1\nkind: ConfigMap\ndata: {a: b, a: c}\n---\n";
    apply(&format!("{other}kind: Topic\nmetadata: {{name: a, labels: {{a: b, a: b, c: }}}}"))
        .fails_with(&["no dev cluster"]);
}

#[test]
fn json_objects_need_no_separator() {
    let topic = |name: &str| {
        let metadata = format!(r#"{{"name": "{name}", "annotations": {{"mood": "\ud83d\ude00"}}}}"#);
        format!("{{\n\t\"kind\": \"KafkaTopic\",\n\t\"metadata\": {metadata}\n}}")
    };
    for between in ["", "\n", "\r\n// The next\r\n"] {
        let both = converted([topic("a"), topic("b")].join(between));
        assert_eq!([&both[0]["metadata"]["name"], &both[1]["metadata"]["name"]], ["a", "b"]);
        assert_eq!(both[0]["metadata"]["annotations"]["mood"], "\u{1f600}");
    }
    convert(format!("{}\n---\na: b: c", topic("a"))).fails_with(&["document 2", "line 6"]);
}

#[test]
fn ambiguous_file_is_refused() {
    convert(format!("{STRIMZI}apiVersion: v1\nkind: ConfigMap\n")).fails_with(&["kind: duplicate", "---"]);
    convert(format!("{STRIMZI}{}", STRIMZI.replace("orders", "other"))).fails_with(&["metadata: duplicate", "---"]);
    convert(PLAN.replace(r#""partition":0"#, r#""partition":0,"partition":1"#)).fails_with(&["partition: duplicate"]);
    convert(STRIMZI.replace("billing", "{{ .Values.team }}")).fails_with(&["template", "line 7"]);

    convert(STRIMZI.replace("  ", "\t")).fails_with(&["line 4", "tabs"]);
    convert(STRIMZI.replacen(": ", ":\u{a0}", 1)).fails_with(&["no-break spaces"]);
    convert(format!("```yaml\n{STRIMZI}```\n")).fails_with(&["backticks"]);

    let latin1 = |text: String| Vec::from_iter(text.chars().map(|letter| u8::try_from(letter).unwrap()));
    assert_eq!(converted(latin1(format!("# Caf\u{e9}\n{STRIMZI}"))), converted(STRIMZI));
    convert(latin1(STRIMZI.replace("billing", "caf\u{e9}"))).fails_with(&["document 1", "caf", "UTF-8"]);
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

const USER: &str = "\
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaUser
metadata: {name: billing, namespace: kafka}
spec:
  authentication: {type: tls}
  quotas: {producerByteRate: 1048576}
  authorization:
    type: simple
    acls:
      - {resource: {type: topic, name: billing-, patternType: prefix}, operations: [Read, Write], host: '*'}
      - {resource: {type: cluster}, operation: Describe}
";

#[test]
fn kafka_user_keeps_its_rights_and_never_gains_any() {
    let acls = json!([
        {"resource": "Topic", "name": "billing-", "pattern": "Prefix", "operations": ["Read", "Write"]},
        {"resource": "Cluster", "pattern": "Literal", "operations": ["Describe"]},
    ]);
    let user = converted(USER)[0].take();
    assert_eq!((&user["kind"], &user["spec"]["acls"]), (&json!("BrokerUser"), &acls));
    assert_eq!(
        (&user["spec"]["authentication"], &user["spec"]["quotas"]["produce"]),
        (&json!("Certificate"), &json!(1 << 20))
    );
    assert_eq!(converted(format!("\u{feff}{}", USER.replace('\n', "\r\n").replace("1048576", "'1048576'")))[0], user);
    convert(USER.replace("host: '*'", "type: deny")).fails_with(&["acls[0].type", "only allow"]);
    convert(USER.replace("'*'", "10.0.0.1")).fails_with(&["acls[0].host"]);
    convert(USER.replace("Write", "Wirte")).fails_with(&["acls[0].operations", "Wirte"]);
}

#[test]
fn converted_resources_can_be_put_in_another_namespace() {
    let namespaces = |option: &str| {
        let both = format!("{USER}---\n{STRIMZI}");
        let list: Value = run_with_input(&mut paceline(&["convert", "-f", "-", "-o", "json", option]), both).json()?;
        Ok::<_, Run>(json!([list["items"][0]["metadata"]["namespace"], list["items"][1]["metadata"]["namespace"]]))
    };
    assert_eq!(namespaces("--broker-cluster=main").unwrap(), json!(["kafka", null]));
    assert_eq!(namespaces("--namespace=logs").unwrap(), json!(["logs", "logs"]));
    assert_eq!(namespaces("--namespace=").unwrap(), json!([null, null]));
    namespaces("--namespace=Not Valid").unwrap_err().fails_with(&["--namespace"]);
}
