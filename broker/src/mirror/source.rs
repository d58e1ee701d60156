//! A Kafka client's connections to the source.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use paceline_mirror::{Layout, Leader};
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::Source;
use paceline_wire::{
    ApiKey, ApiVersionsRequest, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, MetadataRequest,
    MetadataRequestTopic, Request, decode_response, encode_request,
};
use tokio::time::{Instant, timeout};

use super::login;
use crate::platform::Platform;
use crate::platform::net::{Inbox, Outbox};

const CLIENT_ID: &str = "paceline-mirror";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A full response may take a while over a slow link.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 128 << 20;
const ATTEMPTS: usize = 4;

/// Those of Kafka 3.1, the first release that fetches by topic ID.
fn version(key: ApiKey) -> i16 {
    match key {
        ApiKey::Fetch => 13,
        ApiKey::Metadata => 12,
        ApiKey::OffsetFetch => 8,
        ApiKey::ListOffsets => 7,
        ApiKey::OffsetForLeaderEpoch | ApiKey::DescribeConfigs | ApiKey::ListGroups | ApiKey::FindCoordinator => 4,
        ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => 1,
        _ => 0,
    }
}

/// After an error or a cancelled call it must be dropped.
pub struct Connection {
    inbox: Inbox,
    outbox: Outbox,
    correlation_id: i32,
    /// That of its first request.
    pub round_trip: Duration,
}

impl Connection {
    pub async fn open(platform: &dyn Platform, source: &Source, endpoint: &Endpoint) -> Result<Self, String> {
        let socket = timeout(CONNECT_TIMEOUT, platform.connect_source(endpoint.clone(), source.tls.clone())).await;
        let socket = socket.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let (inbox, outbox) = socket.map_err(|cause| format!("cannot connect: {cause}"))?.split(None);
        let mut connection = Connection { inbox, outbox, correlation_id: 0, round_trip: Duration::ZERO };
        let began = Instant::now();
        let versions = connection.call(&ApiVersionsRequest::default()).await;
        let versions = versions.map_err(|cause| format!("{cause}; check source.tls and the certificates"))?;
        connection.round_trip = began.elapsed();
        let fetch = versions.api_keys.iter().find(|api| api.api_key == ApiKey::Fetch as i16);
        if fetch.is_none_or(|fetch| fetch.max_version < version(ApiKey::Fetch)) {
            return Err("it is older than Kafka 3.1".to_owned());
        }
        if let Some(login) = &source.login {
            let failed = |cause| format!("cannot log in as {:?}: {cause}", login.username);
            login::log_in(&mut connection, login, platform.random()).await.map_err(failed)?;
        }
        Ok(connection)
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, String> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.inbox.release_if_empty();
        encode_request(&mut self.outbox.bytes, self.correlation_id, CLIENT_ID, version(R::KEY), request);
        let exchange = async {
            self.outbox.flush().await?;
            self.inbox.receive(MAX_RESPONSE_BYTES).await
        };
        let (api, patience) = (R::KEY.name(), if R::KEY == ApiKey::Fetch { FETCH_TIMEOUT } else { REQUEST_TIMEOUT });
        let frame = timeout(patience, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let frame = frame.map_err(|cause| format!("no answer to {api}: {cause}"))?;
        match decode_response(&frame, version(R::KEY)) {
            Ok((id, response)) if id == self.correlation_id => Ok(response),
            Ok(_) => Err(format!("its answer to {api} belongs to another request")),
            Err(cause) => Err(format!("its answer to {api} cannot be read: {cause}")),
        }
    }
}

/// At most one connection to each of the source's brokers. Its calls are safe to cancel.
pub struct Client {
    platform: Arc<dyn Platform>,
    pub source: Source,
    idle: Vec<(Endpoint, Connection)>,
    /// Those of the last layout, which may outlive the bootstrap addresses.
    brokers: Vec<Endpoint>,
    /// Which of all those is asked for metadata.
    turn: usize,
}

impl Client {
    pub fn new(platform: Arc<dyn Platform>, source: Source) -> Self {
        Client { platform, source, idle: Vec::new(), brokers: Vec::new(), turn: 0 }
    }

    pub async fn call<R: Request>(&mut self, endpoint: &Endpoint, request: R) -> Result<R::Response, String> {
        self.call_each(vec![(endpoint.clone(), request)]).await.pop().unwrap_or_else(|| Err("no answer".to_owned()))
    }

    /// At the same time, with the answers in the same order.
    pub async fn call_each<R: Request>(&mut self, requests: Vec<(Endpoint, R)>) -> Vec<Result<R::Response, String>> {
        let (platform, source) = (&*self.platform, &self.source);
        let calls = Vec::from_iter(requests.into_iter().map(|(endpoint, request)| {
            let idle = self.idle.extract_if(.., |(to, _)| *to == endpoint).next().map(|(_, connection)| connection);
            async move {
                // The source closes connections that are idle, or whose login has run out.
                if let Some(mut connection) = idle
                    && let Ok(response) = connection.call(&request).await
                {
                    return Ok((response, (endpoint, connection)));
                }
                let failed = |cause| format!("the source at {endpoint}: {cause}");
                let mut connection = Connection::open(platform, source, &endpoint).await.map_err(failed)?;
                // A listener that wants a login closes the connection at the first other request.
                let hint = if source.login.is_none() && R::KEY == ApiKey::Metadata {
                    "; it may need source.mechanism"
                } else {
                    ""
                };
                let response = connection.call(&request).await.map_err(|cause| failed(cause + hint))?;
                Ok((response, (endpoint, connection)))
            }
        }));
        let keep = |answer: Result<_, String>| answer.map(|(response, idle)| (self.idle.push(idle), response).1);
        join_all(calls).await.into_iter().map(keep).collect()
    }

    /// Of these topics, or of all. It tries a few brokers, and gives the first failure.
    pub async fn layout(&mut self, names: Option<Vec<String>>) -> Result<Layout, String> {
        let mut layout = self.ask_for_layout(names.clone()).await;
        for _ in 1..(self.source.bootstrap.len() + self.brokers.len()).min(ATTEMPTS) {
            if let Err(first) = layout {
                layout = self.ask_for_layout(names.clone()).await.map_err(|_| first);
            }
        }
        layout
    }

    /// After a failure, the next call asks another broker.
    async fn ask_for_layout(&mut self, names: Option<Vec<String>>) -> Result<Layout, String> {
        let known = Vec::from_iter(self.source.bootstrap.iter().chain(&self.brokers));
        let endpoint = known.get(self.turn % known.len().max(1)).map(|it| (*it).clone()).ok_or("it has no address")?;
        let topic = |name: String| MetadataRequestTopic { name: Some(name.into()), topic_id: 0 };
        let topics = names.map(|names| names.into_iter().map(topic).collect());
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..MetadataRequest::default() };
        self.turn += 1;
        let layout = Layout::from(self.call(&endpoint, request).await?);
        if layout.brokers.is_empty() || layout.cluster_id.is_empty() {
            return Err(format!("the source at {endpoint} is not ready"));
        }
        self.turn -= 1;
        self.brokers = layout.brokers.values().cloned().collect();
        self.idle.retain(|(to, _)| *to == endpoint || self.brokers.contains(to));
        Ok(layout)
    }
}

/// Asks one leader for the earliest or latest offsets of these partitions.
pub fn list_offsets<'a>(
    timestamp: i64,
    partitions: impl Iterator<Item = (&'a str, i32, Leader)>,
) -> ListOffsetsRequest {
    let asked = partitions.map(|(name, partition_index, leader)| {
        (name, ListOffsetsPartition { partition_index, current_leader_epoch: leader.epoch.0, timestamp })
    });
    let topics = by_topic(asked).map(|(name, partitions)| ListOffsetsTopic { name: name.into(), partitions });
    ListOffsetsRequest { replica_id: -1, topics: topics.collect(), ..ListOffsetsRequest::default() }
}

pub fn by_topic<'a, T>(partitions: impl Iterator<Item = (&'a str, T)>) -> impl Iterator<Item = (&'a str, Vec<T>)> {
    let mut topics: BTreeMap<_, Vec<_>> = BTreeMap::new();
    partitions.for_each(|(name, partition)| topics.entry(name).or_default().push(partition));
    topics.into_iter()
}
