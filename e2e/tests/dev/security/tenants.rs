//! What the controller and the brokers refuse a tenant, even if its user's ACLs were to allow everything.

use paceline_e2e::{Connection, http_get, metric, wait_for, wait_until};
use paceline_protocol::admin::{Command, Reason, TopicDeclaration};
use paceline_protocol::metadata::{DeletionPolicy, Resource};
use paceline_protocol::tenants::Tenant;
use paceline_protocol::users::Operation::All;
use paceline_protocol::users::ResourceType::{Cluster, Group, Topic};
use paceline_protocol::users::{Quotas, User};
use paceline_wire::*;

use super::fixture::{Port, Secured, acl, user};
use super::rights::fetch;

fn admit(cluster: &Secured, namespaces: &[&str]) {
    let quotas = Quotas { produce: Some(1 << 30), fetch: Some(1 << 30) };
    let tenant = |name: &&str| Tenant { prefixes: vec![format!("{name}.")], max_partitions: Some(4), quotas };
    cluster.command(Command::SetTenants(namespaces.iter().map(|name| (name.to_string(), tenant(name))).collect()));
}

fn declaration(namespace: &str, topic: &str, readers: &[&str]) -> TopicDeclaration {
    TopicDeclaration {
        resource: Resource { name: "orders".into(), uid: namespace.into() }.of_tenant(namespace),
        name: topic.into(),
        partitions: Some(1),
        deletion_policy: DeletionPolicy::Delete,
        readers: readers.iter().map(|name| name.to_string()).collect(),
        ..Default::default()
    }
}

fn create(connection: &mut Connection, name: &str, partitions: i32) -> (ErrorCode, String) {
    let topic = with!(CreatableTopic { name: name, num_partitions: partitions, replication_factor: 1i16 });
    let request = with!(CreateTopicsRequest { topics: vec![topic], timeout_ms: 30_000 });
    let result = connection.call(7, &request).topics.remove(0);
    (result.error_code, result.error_message.unwrap_or_default().to_string())
}

fn read(connection: &mut Connection, topic: &str) -> ErrorCode {
    connection.call(12, &fetch(topic, 0)).responses[0].partitions[0].error_code
}

#[test]
fn tenant_stays_within_its_prefixes_and_its_partitions_and_loses_no_data_when_it_goes() {
    let cluster = Secured::start(1);
    admit(&cluster, &["pay", "payments"]);
    let everything = vec![acl(Topic, "*", All), acl(Group, "*", All), acl(Cluster, "", All)];
    cluster.declare("pay.api", User { tenant: Some("pay".into()), ..user(everything) });
    let declare =
        |declaration| cluster.try_command(Command::DeclareTopic(declaration)).map(drop).map_err(|it| it.reason);
    declare(declaration("pay", "pay.orders", &[])).unwrap();
    declare(declaration("payments", "payments.orders", &[])).unwrap();
    assert_eq!(declare(declaration("pay", "payments.orders", &[])), Err(Reason::OutsidePrefixes));
    assert_eq!(declare(declaration("other", "other.orders", &[])), Err(Reason::NotATenant));
    let mut of_the_owner = declaration("pay", "pay.orders", &[]);
    of_the_owner.resource.name = "orders".into();
    assert_eq!(declare(of_the_owner), Err(Reason::TopicExists));

    let mut api = cluster.log_in("pay.api");
    let (code, message) = create(&mut api, "payments.mine", 1);
    assert!(code == ErrorCode::TOPIC_AUTHORIZATION_FAILED && message.contains(r#"begin with "pay.""#), "{message}");
    assert_eq!(create(&mut api, "pay.more", 3).0, ErrorCode::NONE);
    let (code, message) = create(&mut api, "pay.excess", 1);
    assert!(code == ErrorCode::POLICY_VIOLATION && message.contains("maxPartitions, 4"), "{message}");
    let topics = vec![with!(CreatePartitionsTopic { name: "pay.more", count: 4 })];
    let grown = api.call(3, &with!(CreatePartitionsRequest { topics: topics, timeout_ms: 30_000 }));
    assert_eq!(grown.results[0].error_code, ErrorCode::POLICY_VIOLATION);
    let topics = vec![with!(MetadataRequestTopic { name: Some("pay.by-first-use".into()) })];
    api.call(12, &with!(MetadataRequest { topics: Some(topics), allow_auto_topic_creation: true }));
    let listed = api.call(12, &with!(MetadataRequest { topics: None })).topics;
    let mut names = Vec::from_iter(listed.iter().map(|topic| topic.name.as_deref().unwrap()));
    names.sort_unstable();
    assert_eq!(names, ["pay.more", "pay.orders"]);
    assert_eq!(api.call(2, &DescribeLogDirsRequest::default()).results.len(), 0);

    assert_eq!(read(&mut api, "payments.orders"), ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    for (readers, expected) in [(&["pay"][..], ErrorCode::NONE), (&[], ErrorCode::TOPIC_AUTHORIZATION_FAILED)] {
        declare(declaration("payments", "payments.orders", readers)).unwrap();
        wait_until("the change of readers", || read(&mut api, "payments.orders") == expected);
        let deleted = api.call(5, &with!(DeleteTopicsRequest { topic_names: vec!["payments.orders".into()] }));
        assert_eq!(deleted.responses[0].error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    }
    let (_, page) = http_get(&cluster.address(0, Port::Metrics), "/metrics").unwrap();
    assert_eq!(metric(&page, "paceline_tenant_connections", &[]), Some(1.0));
    // The controller's figures are those of its last report.
    let of_controller = wait_for("the tenants' metrics", || {
        let (_, page) = http_get(&cluster.address(1, Port::Metrics), "/metrics").unwrap();
        metric(&page, "paceline_tenant_fetch_quota_bytes", &[]).map(|_| page).ok_or("no quota yet")
    });
    crate::monitoring::assert_served(&(page + &of_controller), |name| name.starts_with("paceline_tenant_"));
    assert!(cluster.log().lines().any(|line| line.contains("denied") && line.contains("owns only names")));

    let mut of_the_owner = declaration("pay", "pay.more", &[]);
    (of_the_owner.resource.name, of_the_owner.partitions) = ("more".into(), None);
    declare(of_the_owner).unwrap();
    let topics =
        vec![with!(DeleteRecordsTopic { name: "pay.more", partitions: vec![DeleteRecordsPartition::default()] })];
    let emptying = with!(DeleteRecordsRequest { topics: topics });
    wait_until("the refusal", || {
        api.call(2, &emptying).topics[0].partitions[0].error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED
    });

    cluster.open_client().produce("pay.orders", 0, ["kept"]).unwrap();
    admit(&cluster, &["payments"]);
    assert!(api.is_closed());
    cluster.command(Command::ReleaseTopic { resource: declaration("pay", "", &[]).resource, delete: true });
    assert_eq!(cluster.open_client().read_values("pay.orders"), ["kept"]);
}
