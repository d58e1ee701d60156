//! Sending requests, and finding the broker to send them to.

use std::time::Duration;

use bytes::Bytes;
use paceline_wire::{
    ErrorCode, FindCoordinatorRequest, MetadataRequest, MetadataRequestTopic, Request, Str, decode_response,
    encode_request,
};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::{Client, Target};
use crate::cluster::env::Node;
use crate::cluster::network::{Body, Port};
use crate::cluster::socket::Socket;

/// Short enough for retries to overtake requests that are still on their way.
pub const TIMEOUT_MS: i32 = 1500;

/// The partition index under which a coordinator is remembered is this, less FindCoordinator's key type.
const COORDINATOR: i32 = -1;

impl Client {
    /// Sends the requests on one connection without waiting, and returns the answers that come in time.
    pub async fn pipeline<R: Request>(&self, broker: usize, version: i16, requests: &[R]) -> Vec<R::Response> {
        let idle = std::iter::from_fn(|| self.shared.idle.lock()[broker].pop()).find(|socket| !socket.is_closed());
        let dial = || self.shared.sent.dial(Node::Clients, Node::Broker(broker), Body::Connect(Port::Kafka));
        let (mut socket, mut answers) = (idle.unwrap_or_else(dial), Vec::new());
        for request in requests {
            let mut frame = Vec::new();
            encode_request(&mut frame, 0, "simulated", version, request);
            socket.send(Body::Bytes(frame.into()));
        }
        while answers.len() < requests.len() {
            let Ok(Some(frame)) = timeout(Duration::from_millis(TIMEOUT_MS as u64), receive(&mut socket)).await else {
                return answers;
            };
            let Ok((_, answer)) = decode_response(&frame, version) else { return answers };
            answers.push(answer);
        }
        self.shared.idle.lock()[broker].push(socket);
        answers
    }

    pub async fn call<R: Request>(&self, broker: usize, version: i16, request: R) -> Option<R::Response> {
        self.pipeline(broker, version, &[request]).await.pop()
    }

    fn any_broker(&mut self) -> usize {
        self.rng.usize(..self.shared.idle.lock().len())
    }

    /// It asks until some broker names one, which may be wrong.
    pub async fn leader(&mut self, target: &Target) -> usize {
        let key = (target.name.clone(), target.id.index);
        while !self.leaders.contains_key(&key) {
            let topics = Some(vec![MetadataRequestTopic { name: Some(target.name.clone()), topic_id: 0 }]);
            let (broker, request) = (self.any_broker(), MetadataRequest { topics, ..Default::default() });
            let topics = self.call(broker, 12, request).await.into_iter().flat_map(|answer| answer.topics);
            let found = topics.flat_map(|topic| topic.partitions).find(|each| each.partition_index == target.id.index);
            match found.and_then(|partition| usize::try_from(partition.leader_id).ok()) {
                Some(leader) => drop(self.leaders.insert(key.clone(), leader)),
                None => self.back_off().await,
            }
        }
        self.leaders[&key]
    }

    /// As [`Client::leader`].
    pub async fn coordinator(&mut self, key_type: i8, id: &Str) -> usize {
        let key = (id.clone(), COORDINATOR - i32::from(key_type));
        while !self.leaders.contains_key(&key) {
            let request = FindCoordinatorRequest { key: id.clone(), key_type, ..Default::default() };
            let broker = self.any_broker();
            match self.call(broker, 3, request).await.filter(|answer| answer.error_code.is_ok()) {
                Some(answer) => drop(self.leaders.insert(key.clone(), answer.node_id as usize)),
                None => self.back_off().await,
            }
        }
        self.leaders[&key]
    }

    /// After an error that may mean that a broker has lost its role.
    pub async fn start_over(&mut self, broker: usize) {
        self.leaders.retain(|_, leader| *leader != broker);
        self.back_off().await;
    }

    /// Sends a request to a coordinator until its answer is final.
    pub async fn coordinate<R: Request + Clone>(
        &mut self,
        (key_type, id): (i8, &Str),
        version: i16,
        request: R,
        code: fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, ErrorCode> {
        loop {
            let broker = self.coordinator(key_type, id).await;
            match self.call(broker, version, request.clone()).await {
                Some(answer) if code(&answer).is_ok() => return Ok(answer),
                Some(answer) if !is_retriable(code(&answer)) => return Err(code(&answer)),
                Some(_) => {}
                None => self.unanswered += 1,
            }
            self.start_over(broker).await;
        }
    }
}

async fn receive(socket: &mut Socket) -> Option<Bytes> {
    let mut frame = vec![0; socket.read_u32().await.ok()? as usize];
    socket.read_exact(&mut frame).await.ok().map(|_| frame.into())
}

pub fn is_retriable(code: ErrorCode) -> bool {
    [
        ErrorCode::CONCURRENT_TRANSACTIONS,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::KAFKA_STORAGE_ERROR,
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::NOT_ENOUGH_REPLICAS,
        ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode::NOT_LEADER_OR_FOLLOWER,
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ]
    .contains(&code)
}
