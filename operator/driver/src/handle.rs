//! How the rest of the process talks to a running controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use paceline_controller::{Offer, Phase};
use paceline_planner::Observed;
use paceline_protocol::admin::{Answer, Command, Reason, Refusal};
use paceline_protocol::metadata::{BrokerState, Endpoint, Metadata};
use paceline_protocol::query::{Query, ReplicaStatus, Reply};
use paceline_protocol::quorum::VoterStatus;
use paceline_protocol::report::{Report, RollReport, TopicDetail};
use paceline_protocol::{BrokerId, TopicId};
use paceline_rpc::{Queries, Security};
use tokio::sync::{Notify, broadcast, mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::Notice;
use crate::metrics::Counters;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a view of the whole cluster waits for its slowest broker.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);
const NOTICE_BACKLOG: usize = 1024;

/// A broker that the controller should expect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// None while it has no address.
    pub control: Option<Endpoint>,
    /// Takes precedence over the broker's own.
    pub rack: Option<String>,
    /// Addresses for clients by listener, which replace those that the broker registers under the same names.
    pub clients: BTreeMap<String, Endpoint>,
}

/// What the controller has committed and is doing.
#[derive(Clone, Debug)]
pub struct View {
    pub phase: Phase,
    /// None until there is any.
    pub metadata: Option<Arc<Metadata>>,
    /// These must keep running, however small the cluster is declared to be.
    pub brokers_needed: BTreeSet<BrokerId>,
    /// The broker of the planned stop on record has handed off all that it can.
    pub may_stop: bool,
}

pub(crate) enum Request {
    Command(Box<Command>, oneshot::Sender<Answer>),
    Report(oneshot::Sender<Arc<Report>>),
    Observed(oneshot::Sender<Observed>),
    Replicas(BrokerId, Vec<ReplicaStatus>),
}

pub(crate) struct Shared {
    pub security: Security,
    pub queries: Queries,
    pub targets: watch::Sender<BTreeMap<BrokerId, Target>>,
    pub roll: watch::Sender<Option<RollReport>>,
    pub offer: watch::Sender<Option<Offer>>,
    pub view: watch::Sender<View>,
    pub report: watch::Sender<Arc<Report>>,
    /// Whether replicas' sizes are wanted often.
    pub poll_often: watch::Sender<bool>,
    pub notices: broadcast::Sender<Notice>,
    pub yielded: Notify,
    pub counters: Counters,
}

/// A controller, seen from other tasks. Once its driver has stopped, calls fail with [`Reason::Unavailable`].
#[derive(Clone)]
pub struct Handle {
    pub(crate) shared: Arc<Shared>,
    requests: mpsc::Sender<Request>,
}

impl Handle {
    pub(crate) fn new(security: Security, requests: mpsc::Sender<Request>) -> Self {
        let phase = Phase::Verifying { waiting_for: Vec::new() };
        let shared = Shared {
            queries: Queries::new(security.clone()),
            security,
            targets: watch::Sender::default(),
            roll: watch::Sender::default(),
            offer: watch::Sender::default(),
            view: watch::Sender::new(View { phase, metadata: None, brokers_needed: BTreeSet::new(), may_stop: false }),
            report: watch::Sender::default(),
            poll_often: watch::Sender::default(),
            notices: broadcast::Sender::new(NOTICE_BACKLOG),
            yielded: Notify::new(),
            counters: Counters::default(),
        };
        Self { shared: Arc::new(shared), requests }
    }

    /// Says which brokers there should be, and where they are. Repeating it costs nothing.
    pub fn set_brokers(&self, targets: BTreeMap<BrokerId, Target>) {
        set(&self.shared.targets, targets);
    }

    /// Says where the operator's roll is, for reports and metrics.
    pub fn set_roll(&self, roll: Option<RollReport>) {
        set(&self.shared.roll, roll);
    }

    /// Says what another operator replica offers.
    pub fn set_offer(&self, offer: Option<Offer>) {
        set(&self.shared.offer, offer);
    }

    /// What the brokers that answer within `limit` say as voters. The driver need not run.
    pub async fn voters(&self, limit: Duration) -> BTreeMap<BrokerId, VoterStatus> {
        let ask = async |broker| match timeout(limit, self.query(broker, Query::Voter)).await {
            Ok(Ok(Reply::Voter(status))) => Some((broker, status)),
            _ => None,
        };
        let brokers = Vec::from_iter(self.shared.targets.borrow().keys().copied());
        join_all(brokers.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// Changes with every commit, and before the command behind it is answered.
    pub fn view(&self) -> watch::Receiver<View> {
        self.shared.view.subscribe()
    }

    /// Changes at most four times a second, and only if the report differs.
    pub fn reports(&self) -> watch::Receiver<Arc<Report>> {
        self.shared.report.subscribe()
    }

    /// What the controller logs.
    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.shared.notices.subscribe()
    }

    /// Returns when the controller cannot reach most brokers, and would like another replica to try.
    pub async fn yield_requested(&self) {
        self.shared.yielded.notified().await;
    }

    /// Returns once the command is committed or refused.
    pub async fn command(&self, command: Command) -> Answer {
        if let Command::DeclareReassignment(declaration) = &command
            && self.metadata().is_ok_and(|metadata| !metadata.reassignments.contains_key(&declaration.resource.name))
        {
            // A plan goes by sizes, and those from the last poll may be from before the data was written.
            for (broker, replicas) in self.replicas(None).await {
                self.offer(Request::Replicas(broker, replicas)).await;
            }
        }
        self.call(|reply| Request::Command(command.into(), reply)).await?
    }

    /// The cluster as it is now.
    pub async fn report(&self) -> Result<Arc<Report>, Refusal> {
        self.call(Request::Report).await
    }

    /// What the controller has last heard from each broker.
    pub async fn observed(&self) -> Result<Observed, Refusal> {
        self.call(Request::Observed).await
    }

    /// One topic, or all by name, with offsets fresh from the brokers that answer.
    pub async fn topics(&self, name: Option<&str>) -> Result<Vec<TopicDetail>, Refusal> {
        let unknown = |name| Reason::UnknownTopic.because(format!("there is no topic {name:?}"));
        let known = self.metadata()?;
        let only = name.map(|name| known.topic_named(name).map(|topic| topic.id).ok_or_else(|| unknown(name)));
        let only = only.transpose()?;
        let mut by_topic = BTreeMap::<TopicId, BTreeMap<BrokerId, Vec<ReplicaStatus>>>::new();
        for (broker, replicas) in self.replicas(only).await {
            for replica in replicas {
                by_topic.entry(replica.partition.topic).or_default().entry(broker).or_default().push(replica);
            }
        }
        let observed = self.observed().await?;
        let metadata = self.metadata()?;
        let mut topics: Vec<_> = metadata.topics().filter(|topic| only.is_none_or(|id| id == topic.id)).collect();
        topics.sort_by_key(|topic| &topic.name);
        if let (Some(name), []) = (name, &topics[..]) {
            return Err(unknown(name));
        }
        let details = topics.into_iter().map(|topic| {
            paceline_planner::topic_detail(&metadata, &observed, topic, &by_topic.remove(&topic.id).unwrap_or_default())
        });
        Ok(details.collect())
    }

    /// Puts a question to one broker.
    pub async fn query(&self, broker: BrokerId, query: Query) -> Result<Reply, Refusal> {
        let unavailable = |cause| Reason::Unavailable.because(format!("broker {broker} did not answer: {cause}"));
        let control = self.shared.targets.borrow().get(&broker).and_then(|target| target.control.clone());
        let control = control.ok_or_else(|| unavailable("it has no address".to_owned()))?;
        self.shared.queries.ask(&control, query).await.map_err(|error| unavailable(error.to_string()))
    }

    pub(crate) fn metadata(&self) -> Result<Arc<Metadata>, Refusal> {
        let metadata = self.shared.view.borrow().metadata.clone();
        metadata.ok_or_else(|| Reason::Unavailable.because("the controller is still waiting for the brokers"))
    }

    /// Asks every live broker, and leaves out those that are slow.
    pub(crate) async fn survey(&self, query: Query) -> Vec<(BrokerId, Reply)> {
        let Ok(metadata) = self.metadata() else { return Vec::new() };
        let live = metadata.brokers.iter().filter(|(_, broker)| broker.state != BrokerState::Fenced);
        let asked = live.map(|(&id, _)| {
            let reply = timeout(SURVEY_TIMEOUT, self.query(id, query.clone()));
            async move { Some((id, reply.await.ok()?.ok()?)) }
        });
        join_all(asked.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    pub(crate) async fn replicas(&self, topic: Option<TopicId>) -> Vec<(BrokerId, Vec<ReplicaStatus>)> {
        let replies = self.survey(Query::Replicas(topic)).await.into_iter();
        replies
            .filter_map(|(id, reply)| if let Reply::Replicas(all) = reply { Some((id, all)) } else { None })
            .collect()
    }

    pub(crate) async fn offer(&self, request: Request) {
        let _ = self.requests.send(request).await;
    }

    async fn call<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        let call = async {
            self.offer(request(reply)).await;
            answer.await.map_err(|_| Reason::Unavailable.because("this controller is no longer the active one"))
        };
        let late = |_| Reason::Unavailable.because("the controller did not decide in time; its store may be down");
        timeout(ANSWER_TIMEOUT, call).await.map_err(late)?
    }
}

/// Wakes the receivers only for a real change.
pub(crate) fn set<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let changed = *current != value;
        if changed {
            *current = value;
        }
        changed
    });
}
