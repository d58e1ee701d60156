//! The control and replication ports, and renewal.

use paceline_e2e::{Workload, wait_for, wait_until};
use paceline_protocol::query::Query;
use paceline_rpc::{Credentials, Queries, Role, Security, Stream, dial};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::fixture::{Authority, PASSWORD, Port, Secured, user};
use super::listeners::password_settings;

/// What `security` gets from a broker: a session, the answer to a query, and a replication link.
fn access(cluster: &Secured, broker: u16, security: &Security) -> [bool; 3] {
    let control = cluster.endpoint(broker, Port::Control);
    cluster.runtime.block_on(async {
        let tcp = TcpStream::connect(cluster.address(broker, Port::Replication)).await.unwrap();
        [
            dial(&control, security).await.is_ok(),
            Queries::new(security.clone()).ask(&control, Query::Replicas(None)).await.is_ok(),
            security.connect_replication(tcp).await.is_ok(),
        ]
    })
}

#[test]
fn ports_admit_only_members_in_their_roles() {
    let cluster = Secured::start(2);
    let holding = |credentials: Credentials| Security::mutual(&credentials).unwrap();
    let (ours, theirs) = (&cluster.authority, Authority::new("first"));
    let foreign = |role| Credentials { authorities: ours.server().authorities, ..theirs.member(role) };

    assert_eq!(access(&cluster, 1, &holding(ours.member(Role::Broker))), [false, true, true]);
    assert_eq!(access(&cluster, 1, &holding(ours.member(Role::Controller))), [true, true, false]);
    assert_eq!(access(&cluster, 1, &holding(ours.issue("controller.paceline", &[]))), [false; 3]);
    assert_eq!(access(&cluster, 1, &holding(foreign(Role::Controller))), [false; 3]);
    assert_eq!(access(&cluster, 1, &holding(foreign(Role::Broker))), [false; 3]);
    assert_eq!(access(&cluster, 1, &Security::default())[..2], [false; 2]);

    cluster.runtime.block_on(async {
        let connect = |broker| TcpStream::connect(cluster.address(broker, Port::Replication));
        let member = holding(ours.member(Role::Broker));
        assert!(matches!(member.connect_replication(connect(0).await.unwrap()).await, Ok(Stream::Tls(_))));
        assert!(matches!(member.connect_replication(connect(1).await.unwrap()).await, Ok(Stream::Plain(_))));

        let (mut bare, mut answer) = (connect(1).await.unwrap(), Vec::new());
        bare.write_all(&[0, 0, 0, 4, 0, 0, 0, 0]).await.unwrap();
        let _ = bare.read_to_end(&mut answer).await;
        const TLS_ALERT: u8 = 21;
        assert!(answer.len() <= 7 && answer.first().is_none_or(|&kind| kind == TLS_ALERT), "{answer:?}");
    });
}

#[test]
fn authority_and_certificates_are_replaced_under_load() {
    let mut cluster = Secured::start(3);
    cluster.declare("alice", user(vec![]));
    cluster.open_client().create_topic("orders", 3, 3, &[]).unwrap();
    let workload = Workload::builder(&cluster.open_client(), "orders").value_bytes(20_000).rate(100).start();

    let next = Authority::new("second");
    cluster.mount("broker", &next.member(Role::Broker));
    cluster.mount("controller", &next.member(Role::Controller));
    let trust = cluster.mount("server", &next.server());
    // Each broker has one certificate as a member and three listeners with TLS.
    wait_until("every reload", || cluster.log().matches("reloaded the certificate").count() == 3 * 4 + 1);
    let settings = password_settings("SCRAM-SHA-512", PASSWORD);
    cluster.kcat(Port::Secure, &trust, &settings, "-L", "").ok();
    let retired = Credentials { authorities: next.server().authorities, ..cluster.authority.member(Role::Controller) };
    assert_eq!(access(&cluster, 1, &Security::mutual(&retired).unwrap()), [false; 3]);

    cluster.restart(1);
    wait_for("full ISRs", || {
        let partitions = cluster.open_client().partitions("orders").unwrap_or_default();
        if partitions.iter().filter(|one| one.isr.len() == 3).count() == 3 { Ok(()) } else { Err(partitions) }
    });
    workload.progress();
    workload.finish();

    std::fs::write(trust.join("tls.key"), "not a key").unwrap();
    wait_until("a warning", || cluster.log().contains("keeping the old certificate"));
    cluster.kcat(Port::Secure, &trust, &settings, "-L", "").ok();
}
