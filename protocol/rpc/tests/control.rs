//! Sessions, queries, the admin port and probes, over loopback.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, Reason};
use paceline_protocol::control::{Heartbeat, ToBroker, ToController};
use paceline_protocol::metadata::{Endpoint, Metadata};
use paceline_protocol::query::{Query, Reply};
use paceline_rpc::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;

async fn listen() -> (TcpListener, Endpoint) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, Endpoint { host: "127.0.0.1".to_owned(), port })
}

async fn broker(security: Security) -> (Endpoint, mpsc::Receiver<BrokerSession>) {
    let (listener, endpoint) = listen().await;
    let (sender, sessions) = mpsc::channel(4);
    let answer = |query| async move { Reply::Failed(format!("{query:?}")) };
    tokio::spawn(serve_broker(listener, security, sender, answer, QueryRuntime::default()));
    (endpoint, sessions)
}

#[test]
fn queries_need_nothing_of_the_thread_that_serves_sessions() {
    let sessions = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let others =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("other").enable_all().build();
    let others = others.unwrap();
    let runtime = QueryRuntime::new(others.handle().clone().into());
    let queries = Queries::new(Security::default()).on(runtime.clone());
    let endpoint = sessions.block_on(async {
        let (listener, endpoint) = listen().await;
        let answer = |_| async { Reply::Failed(std::thread::current().name().unwrap().to_owned()) };
        tokio::spawn(serve_broker(listener, Security::default(), mpsc::channel(1).0, answer, runtime));
        for _ in 0..2 {
            queries.ask(&endpoint, Query::Groups).await.unwrap();
        }
        endpoint
    });
    // Nothing runs the first runtime from here on.
    assert_eq!(others.block_on(queries.ask(&endpoint, Query::Groups)), Ok(Reply::Failed("other".to_owned())));
}

#[tokio::test]
async fn session_carries_a_large_snapshot_and_delivers_everything_before_it_closes() {
    let (endpoint, mut sessions) = broker(Security::default()).await;
    let mut controller = dial(&endpoint, &Security::default()).await.unwrap();
    let mut broker = sessions.recv().await.unwrap();
    broker.sender.try_send(ToController::Heartbeat(Heartbeat::default())).unwrap();
    assert_eq!(controller.receiver.recv().await, Some(ToController::Heartbeat(Heartbeat::default())));

    let mut metadata = Metadata::default();
    let noise = std::iter::repeat_with(fastrand::alphanumeric).take(7 << 20).collect();
    metadata.cluster.config.insert("noise".to_owned(), noise);
    let snapshot = ToBroker::Snapshot(Arc::new(metadata));
    controller.sender.try_send(snapshot.clone()).unwrap();
    assert!(broker.receiver.recv().await == Some(snapshot));

    controller.sender.try_send(ToBroker::MayStop).unwrap();
    drop(controller);
    assert_eq!(broker.receiver.recv().await, Some(ToBroker::MayStop));
    assert_eq!(broker.receiver.recv().await, None);
    broker.sender.closed().await;
}

#[tokio::test]
async fn only_a_closed_port_counts_as_refused() {
    let unused = TcpSocket::new_v4().unwrap();
    unused.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = Endpoint { host: "127.0.0.1".to_owned(), port: unused.local_addr().unwrap().port() };
    assert_eq!(dial(&closed, &Security::default()).await.unwrap_err(), RpcError::Refused);
    assert_eq!(Queries::new(Security::default()).ask(&closed, Query::Groups).await, Err(RpcError::Refused));

    let (listener, rude) = listen().await;
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    assert!(matches!(dial(&rude, &Security::default()).await, Err(RpcError::Failed(_))));
}

#[tokio::test]
async fn queries_and_admin_calls_get_their_answers() {
    let (endpoint, _sessions) = broker(Security::default()).await;
    let reply = Queries::new(Security::default()).ask(&endpoint, Query::Groups).await;
    assert_eq!(reply, Ok(Reply::Failed("Groups".to_owned())));

    let (listener, endpoint) = listen().await;
    tokio::spawn(serve_admin(listener, |request: AdminRequest| async move {
        match request.ask {
            Ask::Report => Ok(AdminReply::Report(Arc::default())),
            _ => Err(Reason::Policy.because("no")),
        }
    }));
    let client = AdminClient::connect(&endpoint).await.unwrap();
    assert_eq!(client.report().await, Ok(Arc::default()));
    assert_eq!(client.command(Command::WaiveBroker(BrokerId(1))).await, Err(Reason::Policy.because("no")));
}

#[tokio::test]
async fn probes_answer_while_idle_connections_pile_up() {
    let (listener, endpoint) = listen().await;
    tokio::spawn(serve_http(listener, || async { "# EOF\n".to_owned() }, || false));
    let connect = || TcpStream::connect(("127.0.0.1", endpoint.port));
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(connect().await.unwrap());
    }
    for (path, expected) in [("/healthz", "200 OK"), ("/readyz", "503"), ("/metrics", "# EOF"), ("/", "404")] {
        let (mut stream, mut response) = (connect().await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut response).await.unwrap();
        assert!(response.contains(expected), "{response}");
    }
}
