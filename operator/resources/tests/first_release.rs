//! What a program that was written against release 0.1.0 may do: name every field, and match every variant.

use paceline_resources::*;
use serde_json::json;

#[test]
fn released_types_are_built_field_by_field_and_read_as_todays() {
    let config = ConfigValues::default;
    let topic = TopicSpec {
        cluster: None,
        topic_name: Some("Orders".into()),
        partitions: Some(2),
        replication_factor: None,
        config: config(),
        deletion_policy: DeletionPolicy::Delete,
    };
    assert_eq!(Topic::new("orders", topic.clone()).declaration().unwrap().name, "Orders");
    assert_eq!(json!(serde_json::from_value::<latest::TopicSpec>(json!(topic)).unwrap()), json!(topic));

    let authentication = UserAuthentication::Certificate;
    let user = BrokerUserSpec { cluster: None, authentication, password_secret: None, acls: Vec::new(), quotas: None };
    let (UserAuthentication::Password | UserAuthentication::Certificate) = user.authentication;
    let status = BrokerUserStatus { observed_generation: 1, conditions: Vec::new(), cluster: None, secret: None };
    assert!(BrokerUser { status: Some(status), ..BrokerUser::new("app", user) }.rights().certificate);

    let listener = Listener {
        name: "inside".into(),
        port: 9093,
        exposure: Exposure::ClusterIP,
        tls: true,
        certificate_secret: None,
        authentication: ListenerAuthentication::Scram,
        advertised_host: None,
        service_annotations: Default::default(),
    };
    use ListenerAuthentication as Login;
    let (Login::None | Login::Scram | Login::Plain | Login::Certificate) = listener.authentication;
    let cluster = BrokerClusterSpec {
        replicas: 3,
        image: None,
        rack_label: "rack".into(),
        storage: Storage { size: "1Gi".into(), class_name: None, volumes: 2 },
        config: config(),
        demoted: vec![1],
        rollout: Rollout { paused: true, wait_for_fragile_topics: false },
        scaling: Scaling::default(),
        resources: Fragment::default(),
        pod_template: Fragment::default(),
        listeners: vec![listener],
        encrypt_replication: false,
        network_policy: None,
    };
    assert_eq!(json!(serde_json::from_value::<latest::BrokerClusterSpec>(json!(cluster)).unwrap()), json!(cluster));
}
