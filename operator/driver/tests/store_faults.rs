//! The driver with a store that hangs, fails and is taken over, and one broker that only registers.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use paceline_driver::{Commit, CommitResult, Driver, Phase, Store, StoreError, Target};
use paceline_protocol::admin::{Command, Outcome, Reason};
use paceline_protocol::control::{Registration, ToBroker, ToController, VolumeReport};
use paceline_protocol::metadata::{CLUSTER_FORMAT, Endpoint, Metadata, Version};
use paceline_protocol::query::Reply;
use paceline_protocol::{BrokerId, VolumeId};
use paceline_rpc::{BrokerSession, Security, serve_broker};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

/// Lets the test end each commit as it likes.
struct Puppet(mpsc::Sender<(Version, oneshot::Sender<CommitResult>)>);

impl Store for Puppet {
    async fn load(&mut self) -> Result<Option<Metadata>, StoreError> {
        Ok(None)
    }

    async fn commit(&mut self, commit: &Commit, after: &Arc<Metadata>) -> CommitResult {
        assert_eq!(commit.version(), after.version);
        let (sender, result) = oneshot::channel();
        self.0.send((after.version, sender)).await.unwrap();
        result.await.unwrap()
    }
}

#[tokio::test]
async fn nothing_is_said_before_its_commit_and_a_conflict_ends_the_term() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let control = Endpoint { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
    let (opened, mut sessions) = mpsc::channel::<BrokerSession>(1);
    tokio::spawn(serve_broker(
        listener,
        Security::default(),
        opened,
        |_| async { Reply::Replicas(Vec::new()) },
        Default::default(),
    ));

    let (driver, handle) = Driver::new(Security::default());
    let outside = Endpoint { host: "example.test".into(), port: 30_001 };
    let target = Target { control: Some(control), rack: None, clients: [("outside".into(), outside.clone())].into() };
    handle.set_brokers([(BrokerId(0), target)].into());
    let (puppet, mut commits) = mpsc::channel(1);
    let term = tokio::spawn(driver.run(Puppet(puppet)));

    let mut session = sessions.recv().await.unwrap();
    assert!(matches!(session.receiver.recv().await, Some(ToBroker::Hello { .. })));
    let volumes = vec![VolumeReport { id: Some(VolumeId(1)), ..VolumeReport::default() }];
    let registration = Registration { format: CLUSTER_FORMAT, volumes, ..Registration::default() };
    session.sender.send(ToController::Register(registration)).await.unwrap();

    let (first, result) = commits.recv().await.unwrap();
    assert!(handle.report().await.is_ok(), "a hung store must not hang the loop");
    result.send(CommitResult::Unknown).unwrap();
    let (again, result) = commits.recv().await.unwrap();
    assert_eq!(again, first);
    assert!(session.receiver.is_empty() && handle.view().borrow().metadata.is_none());
    result.send(CommitResult::Committed).unwrap();
    let Some(ToBroker::Snapshot(metadata)) = session.receiver.recv().await else { panic!("no snapshot") };
    assert_eq!(metadata.brokers[&BrokerId(0)].addresses.clients["outside"], outside);

    let mut allocate = async |ending| {
        let end = async { commits.recv().await.unwrap().1.send(ending).unwrap() };
        tokio::join!(handle.command(Command::AllocateProducerIds), end).0
    };
    assert!(matches!(allocate(CommitResult::Committed).await, Ok(Outcome::ProducerIds(_))));
    assert_eq!(allocate(CommitResult::Conflict).await.unwrap_err().reason, Reason::Unavailable);
    assert_eq!(term.await.unwrap(), Ok(()));
    assert_eq!(handle.view().borrow().phase, Phase::Deposed);
    session.sender.closed().await;
}
