//! Teams in namespaces of their own, attached to a release of the chart in another.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use paceline_e2e::{Client, Run, http_get, metric, run, run_with_input, wait_within};
use rdkafka::error::RDKafkaErrorCode;
use serde_json::{Value, json};

use crate::harness::{Kube, PATIENCE, condition, holds, items, resource, says, text};
use crate::nodes::harm;
use crate::security::secret;
use crate::tokens::{self, log_in, start_writers, wait_for_writes};

/// A namespace in which the user `team` has Kubernetes' `edit` role, and no other.
struct Team {
    kube: Kube,
    cluster: String,
}

impl Team {
    fn new(cluster: &Kube, name: &str) -> Self {
        let kube = cluster.in_namespace(name);
        kube.kubectl(&["create", "namespace", name]).ok();
        kube.kubectl(&["create", "rolebinding", "team", "--clusterrole=edit", "--user=team"]).ok();
        kube.kubectl(&["create", "serviceaccount", "api"]).ok();
        Self { kube, cluster: cluster.namespace.clone() }
    }

    fn try_apply(&self, kind: &str, name: &str, spec: Value) -> Run {
        let mut command = self.kube.command("kubectl", &["apply", "--as=team", "-f", "-"]);
        run_with_input(&mut command, resource(kind, name, spec).to_string())
    }

    #[track_caller]
    fn apply(&self, kind: &str, name: &str, mut spec: Value) -> String {
        spec["clusterNamespace"] = json!(self.cluster);
        self.try_apply(kind, name, spec).ok();
        format!("{}s/{name}", kind.to_lowercase())
    }

    #[track_caller]
    fn wait_refused(&self, object: &str, rule: &str) {
        self.kube.wait(object, &format!("to be refused with {rule:?}"), |found| says(found, "Stalled", rule));
    }

    fn token(&self, audience: &str) -> String {
        self.kube.kubectl(&["create", "token", "api", "--audience", audience]).ok()
    }
}

fn acl(name: &str, pattern: &str, operation: &str) -> Value {
    json!({"resource": "Topic", "name": name, "pattern": pattern, "operations": [operation]})
}

fn values(tenants: Value, more: Option<Value>) -> Value {
    let mut listeners = vec![
        json!({"name": "plain", "port": 9092}),
        json!({"name": "apps", "port": 9093, "tls": true, "authentication": "OAuth"}),
        json!({"name": "bare", "port": 9094, "authentication": "OAuth"}),
        json!({"name": "scram", "port": 9096, "authentication": "Scram"}),
        json!({"name": "mutual", "port": 9097, "tls": true, "authentication": "Certificate"}),
    ];
    listeners.extend(more);
    json!({"cluster": {"replicas": 1, "listeners": listeners, "tenants": tenants}})
}

/// Declares `billing.invoices` and the user `api`, and starts the pod that writes there.
fn start_billing(cluster: &Kube, billing: &Team) {
    let topic =
        json!({"topicName": "billing.invoices", "partitions": 2, "readers": ["audit"], "deletionPolicy": "Delete"});
    let user = json!({"authentication": "ServiceAccount", "acls": [acl("billing.", "Prefix", "All")]});
    for object in [billing.apply("Topic", "invoices", topic), billing.apply("BrokerUser", "api", user)] {
        billing.kube.wait_ready(&object);
    }
    assert_eq!(billing.kube.get("brokerusers/api")["status"]["username"], "billing.api");
    wait_within(PATIENCE, "the keys", || log_in(cluster, 9094, &billing.token("paceline")).map(drop));
    start_writers(&billing.kube, &format!("main-bootstrap.{}.svc:9093", cluster.namespace), "billing.invoices");
    wait_for_writes(&cluster.kafka(), "billing.invoices");
}

pub fn teams_declare_and_log_in_from_their_own_namespaces(kube: &Kube) {
    let cluster = kube.beside("streams");
    let [billing, audit, stranger] = ["billing", "audit", "stranger"].map(|name| Team::new(&cluster, name));
    let label = |label| audit.kube.kubectl(&["label", "namespace", "audit", label]).ok();
    label("streams=yes");
    let tenants = json!([
        {"namespaces": ["billing"], "maxPartitions": 4, "quotas": {"produce": "1Mi"}},
        {"namespaceSelector": {"matchLabels": {"streams": "yes"}}},
    ]);
    let mut values = values(tenants, Some(tokens::outside_listener()));
    values["watch"] = json!({"namespaces": [cluster.namespace, "billing"], "tenantNamespaces": ["audit", "stranger"]});
    cluster.helm("install", values).ok();
    tokens::outside_issuer_logs_a_user_in_and_changes_its_key(&cluster);
    let kafka = cluster.kafka();
    start_billing(&cluster, &billing);

    operator_has_only_a_tenants_rights_there(&cluster, &billing);
    mistakes_name_their_rule_and_change_nothing(&cluster, [&billing, &audit, &stranger]);
    usage_is_shown(&cluster);

    let token = billing.token("paceline");
    harm(&["api", "off"]);
    let mut open = log_in(&cluster, 9094, &token).unwrap();
    wait_for_writes(&kafka, "billing.invoices");
    harm(&["api", "on"]);

    sharing_and_access_end_when_they_are_withdrawn(&cluster, &billing, &audit, || drop(label("streams-")));

    let written = kafka.read_values("billing.invoices").len();
    billing.kube.delete_namespace();
    assert!(open.is_closed() && log_in(&cluster, 9094, &token).is_err());
    wait_within(PATIENCE, "the tenant to go", || {
        Some(cluster.cli(&["tenants"]).ok()).filter(|table| table.contains("No tenants")).ok_or("it is listed")
    });
    billing.kube.wait("topics/invoices", "to go", Value::is_null);
    // The operator deletes a topic two seconds after its resource, if at all.
    cluster.apply(&[resource("Topic", "later", json!({"deletionPolicy": "Delete"}))]).ok();
    cluster.wait_ready("topics/later");
    cluster.kubectl(&["delete", "topic", "later"]).ok();
    cluster.wait_for_event("TopicDeleted", "later");
    assert!(kafka.read_values("billing.invoices").len() >= written);
    cluster.uninstall();
    [audit, stranger].iter().for_each(|team| team.kube.delete_namespace());
    kube.wait_healthy();
}

fn operator_has_only_a_tenants_rights_there(cluster: &Kube, team: &Team) {
    let operator = format!("--as=system:serviceaccount:{}:paceline-operator", cluster.namespace);
    let may = |verb, object| team.kube.kubectl(&["auth", "can-i", verb, object, &operator]).result().is_ok();
    assert!(may("create", "secrets") && may("watch", "topics"));
    for (verb, object) in
        [("delete", "secrets"), ("list", "pods"), ("create", "services"), ("patch", "topics"), ("list", "namespaces")]
    {
        assert!(!may(verb, object), "{verb} {object}");
    }
}

fn mistakes_name_their_rule_and_change_nothing(cluster: &Kube, [billing, audit, stranger]: [&Team; 3]) {
    let before = cluster.cli(&["export"]).ok();
    assert!(before.contains("namespace: billing") && before.contains("- audit"), "{before}");
    let taking = json!({"topicName": "billing.invoices", "deletionPolicy": "Delete"});
    let borrowing = json!({"passwordSecret": {"name": "main-authorities", "key": "clients.key"}});
    for (team, kind, name, spec, rule) in [
        (stranger, "Topic", "invoices", taking.clone(), "not among the cluster's tenants"),
        (stranger, "BrokerUser", "api", json!({}), "not among the cluster's tenants"),
        (audit, "Topic", "invoices", taking, "owns only names that begin with"),
        (billing, "Topic", "billing.large", json!({"partitions": 3}), "maxPartitions, 4"),
        (billing, "BrokerUser", "wide", json!({"acls": [acl("*", "Literal", "Read")]}), "covers others"),
        (billing, "BrokerUser", "fast", json!({"quotas": {"produce": "1Gi"}}), "above the tenant's quota"),
        (
            billing,
            "BrokerUser",
            "twin",
            json!({"authentication": "ServiceAccount", "serviceAccountName": "api"}),
            "already logs in",
        ),
    ] {
        let object = team.apply(kind, name, spec);
        team.wait_refused(&object, rule);
        team.kube.wait_for_event(text(&condition(&team.kube.get(&object), "Stalled")["reason"]), rule);
        team.kube.kubectl(&["delete", &object]).ok();
    }
    let object = billing.apply("BrokerUser", "borrower", borrowing);
    billing.kube.wait(&object, "to lack its Secret", |found| says(found, "Reconciling", "waiting for a password"));
    billing.kube.kubectl(&["delete", &object]).ok();
    billing.try_apply("Topic", "invoices", json!({"topicName": "billing.invoices"})).fails_with(&["for good"]);
    assert_eq!(stranger.kube.get("secrets/api-credentials"), Value::Null);
    assert!(log_in(cluster, 9094, &stranger.token("paceline")).err().unwrap().contains("no user"));
    assert!(log_in(cluster, 9094, &billing.token("vault")).err().unwrap().contains("audience"));
    assert_eq!(cluster.cli(&["export"]).ok(), before);
}

fn usage_is_shown(cluster: &Kube) {
    let shown: Value = wait_within(PATIENCE, "the tenant's size", || {
        let rows: Value = cluster.cli(&["tenants", "billing", "-o", "json"]).json().unwrap();
        if rows[0]["bytes"].as_u64() > Some(0) { Ok(rows[0].clone()) } else { Err(rows) }
    });
    assert!(shown["producedBytesPerSecond"].as_u64() > Some(0) && shown["produceQuota"] == 1 << 20, "{shown}");
    assert!(cluster.cli(&["tenants"]).ok().contains("2/4"));
    let page = |pod: Value| http_get(&format!("{}:9404", text(&pod["status"]["podIP"])), "/metrics").unwrap().1;
    let (operator, broker) = (page(cluster.active_operator()), page(cluster.get("pods/main-0")));
    let of = |page, name| metric(page, name, &[r#"tenant="billing""#]).unwrap();
    assert_eq!(
        ["paceline_tenant_partitions", "paceline_tenant_max_partitions"].map(|name| of(&operator, name)),
        [2.0, 4.0]
    );
    assert!(of(&broker, "paceline_tenant_produced_bytes_total") > 0.0);
}

fn sharing_and_access_end_when_they_are_withdrawn(cluster: &Kube, billing: &Team, audit: &Team, withdraw: impl Fn()) {
    let acls = [acl("billing.invoices", "Literal", "Read"), acl("audit.", "Prefix", "All")];
    let objects = [
        audit.apply("BrokerUser", "reader", json!({"acls": acls})),
        audit.apply("BrokerUser", "certified", json!({"acls": acls, "authentication": "Certificate"})),
        audit.apply("Topic", "audit.trail", json!({"deletionPolicy": "Delete"})),
    ];
    objects.iter().for_each(|object| drop(audit.kube.wait_ready(object)));
    let address = |port| format!("main-bootstrap.{}.svc:{port}", cluster.namespace);
    let reader = Client::new(&address(9096))
        .with("security.protocol", "SASL_PLAINTEXT")
        .with("sasl.mechanism", "SCRAM-SHA-512")
        .with("sasl.username", secret(&audit.kube, "reader-credentials", "username"))
        .with("sasl.password", secret(&audit.kube, "reader-credentials", "password"));
    let keys = [("ssl.ca.pem", "ca.crt"), ("ssl.certificate.pem", "tls.crt"), ("ssl.key.pem", "tls.key")];
    let certified =
        keys.into_iter().fold(Client::new(&address(9097)).with("security.protocol", "SSL"), |client, (key, file)| {
            client.with(key, secret(&audit.kube, "certified-credentials", file))
        });
    assert!(reader.read_values("billing.invoices").contains(&"java".to_owned()));
    certified.produce("audit.trail", 0, ["kept"]).unwrap();
    let refusal = reader.clone().with("acks", "all").produce("billing.invoices", 0, ["forged"]).unwrap_err();
    assert_eq!(refusal.rdkafka_error_code(), Some(RDKafkaErrorCode::TopicAuthorizationFailed));

    billing.kube.patch("topics/invoices", json!({"readers": []})).ok();
    audit.wait_refused("brokerusers/reader", "among its readers");
    assert!(reader.partitions("billing.invoices").is_err() && reader.partitions("audit.trail").is_ok());

    withdraw();
    objects.iter().for_each(|object| audit.wait_refused(object, "not among the cluster's tenants"));
    assert!(reader.partitions("audit.trail").is_err() && certified.partitions("audit.trail").is_err());
    audit.kube.kubectl(&["delete", "topic", "audit.trail"]).ok();
    assert_eq!(cluster.kafka().read_values("audit.trail"), ["kept"]);
}

/// Kubernetes issues no token for less than ten minutes.
pub fn pods_write_on_while_the_kubelet_renews_their_tokens(kube: &Kube) {
    let cluster = kube.beside("renewal");
    let billing = Team::new(&cluster, "billing");
    cluster.helm("install", values(json!([{"namespaces": ["billing"]}]), None)).ok();
    start_billing(&cluster, &billing);
    let first = billing.kube.kubectl(&["exec", "writers", "-c", "franz-go", "--", "/bin/cat", "/login/token"]).ok();
    log_in(&cluster, 9094, &first).unwrap();
    let (kafka, began) = (cluster.kafka(), Instant::now());
    while log_in(&cluster, 9094, &first).is_ok() {
        assert!(began.elapsed() < Duration::from_secs(700), "the first token is still accepted");
        std::thread::sleep(Duration::from_secs(10));
    }
    wait_for_writes(&kafka, "billing.invoices");
    let pod = billing.kube.get("pods/writers");
    assert!(items(&pod["status"]["containerStatuses"]).iter().all(|it| it["state"]["running"].is_object()), "{pod}");
    let log = cluster.kubectl(&["logs", "main-0"]).ok();
    assert!(!log.lines().any(|line| line.contains("failed to log in") && line.contains("apps")), "{log}");
    cluster.uninstall();
    billing.kube.delete_namespace();
}

pub fn two_hundred_namespaces_become_ready(kube: &Kube) {
    let tenants = json!([{"namespaceSelector": {"matchLabels": {"many": "true"}}, "maxPartitions": 100}]);
    kube.helm("upgrade", json!({"watch": {"allNamespaces": true}, "cluster": {"tenants": tenants}})).ok();
    kube.kubectl(&["rollout", "status", "deployment", "paceline-operator", "--timeout=55s"]).ok();
    kube.wait_healthy();
    let post = |url: String, body: Value| {
        let request = http::Request::post(url).header("content-type", "application/json");
        kube.client.request::<Value>(request.body(body.to_string().into()).unwrap())
    };
    let create = async |number: usize| {
        let team = kube.in_namespace(&format!("team-{number}"));
        let metadata = json!({"name": team.namespace, "labels": {"many": "true"}});
        post("/api/v1/namespaces".into(), json!({"metadata": metadata})).await.unwrap();
        let (prefix, spec) = (format!("{}.", team.namespace), json!({"clusterNamespace": kube.namespace}));
        for index in 0..10 {
            post(team.url("topics"), resource("Topic", &format!("{prefix}{index}"), spec.clone())).await.unwrap();
        }
        for (name, authentication) in [("api", "ServiceAccount"), ("batch", "Password")] {
            let mut user = resource("BrokerUser", name, spec.clone());
            (user["spec"]["authentication"], user["spec"]["acls"]) =
                (json!(authentication), json!([acl(&prefix, "Prefix", "All")]));
            post(team.url("brokerusers"), user).await.unwrap();
        }
    };
    let started = Instant::now();
    kube.runtime.block_on(stream::iter(0..200).for_each_concurrent(8, create));
    println!("    the resources were created in {:.1?}", started.elapsed());
    for (plural, last, expected) in [("brokerusers", "batch", 400), ("topics", "team-199.9", 2000)] {
        kube.in_namespace("team-199").wait_ready(&format!("{plural}/{last}"));
        wait_within(PATIENCE, plural, || {
            std::thread::sleep(Duration::from_secs(1));
            let request = http::Request::get(format!("/apis/paceline.dev/v1alpha1/{plural}")).body(Vec::new());
            let all: Value = kube.runtime.block_on(kube.client.request(request.unwrap())).unwrap();
            let is_tenants = |one: &&Value| one["spec"]["clusterNamespace"].is_string();
            let ready = items(&all["items"]).iter().filter(is_tenants).filter(|one| holds(one, "Ready")).count();
            if ready == expected { Ok(()) } else { Err(ready) }
        });
    }
    println!("    200 namespaces were Ready {:.1?} after the first was created", started.elapsed());
    let operator = kube.active_operator();
    let memory =
        kube.kubectl(&["exec", text(&operator["metadata"]["name"]), "--", "grep", "VmHWM", "/proc/1/status"]).ok();
    println!("    the active operator's {}", memory.split_whitespace().collect::<Vec<_>>().join(" "));
    run(&mut kube.command("kubectl", &["delete", "namespaces", "--selector=many", "--wait=false"])).ok();
    wait_within(PATIENCE, "the tenants to go", || {
        Some(kube.cli(&["tenants", "--seconds=1"]).ok())
            .filter(|table| table.contains("No tenants"))
            .ok_or("they are listed")
    });
}
