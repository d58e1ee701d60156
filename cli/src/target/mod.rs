//! The cluster that a command is aimed at, and the connection to its controller.

mod kubernetes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use paceline_protocol::admin::{Command, Outcome, Reason, Refusal};
use paceline_protocol::encoding::Format;
use paceline_protocol::metadata::{BrokerState, Metadata, Topic};
use paceline_protocol::query::{Query, ReplicaStatus, Reply};
use paceline_protocol::report::{Report, TopicDetail};
use paceline_protocol::{BrokerId, PartitionId, TopicId};
use paceline_rpc::AdminClient;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

pub use self::kubernetes::Kubernetes;
use crate::dev;

/// Long enough for a controller to restart, or for the other operator replica to take over.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const READ_DEADLINE: Duration = Duration::from_secs(20);

/// Where the cluster is.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Place {
    /// Use the `paceline dev` cluster in this folder, and not Kubernetes
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = dev::DEFAULT_FOLDER)]
    #[arg(conflicts_with_all = ["namespace", "context", "kubeconfig", "broker_cluster"])]
    pub dev: Option<PathBuf>,
    /// The Kubernetes namespace; by default the context's
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context; by default the current one
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file; by default $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The BrokerCluster; needed where the namespace has several
    #[arg(long, value_name = "NAME")]
    broker_cluster: Option<String>,
}

impl Place {
    /// Takes over the options that were given before the command's name.
    pub fn inherit(&mut self, outer: Place) -> Result<()> {
        self.namespace = self.namespace.take().or(outer.namespace);
        self.context = self.context.take().or(outer.context);
        self.kubeconfig = self.kubeconfig.take().or(outer.kubeconfig);
        self.broker_cluster = self.broker_cluster.take().or(outer.broker_cluster);
        let dev = self.dev.take().or(outer.dev);
        ensure!(dev.is_none() || *self == Place::default(), "--dev cannot be used with the options for Kubernetes");
        self.dev = dev;
        Ok(())
    }

    /// Finds the cluster. The connection itself is made by the first call.
    pub async fn connect(&self) -> Result<Cluster> {
        let route = match &self.dev {
            Some(folder) => Route::Dev(folder.clone()),
            None => {
                let kubernetes = Kubernetes::connect(self).await?;
                Route::Kubernetes { name: kubernetes.cluster_name().await?, kubernetes: Box::new(kubernetes) }
            }
        };
        Ok(Cluster { route, admin: Mutex::new(None) })
    }
}

enum Route {
    Dev(PathBuf),
    Kubernetes { kubernetes: Box<Kubernetes>, name: String },
}

/// A cluster's controller, wherever it runs at the moment.
pub struct Cluster {
    route: Route,
    admin: Mutex<Option<AdminClient>>,
}

fn unavailable(cause: impl std::fmt::Display) -> anyhow::Error {
    Reason::Unavailable.because(cause.to_string()).into()
}

/// Whether trying again may help.
pub fn is_unavailable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.reason == Reason::Unavailable)
}

impl Cluster {
    /// The name of its `BrokerCluster`, if it has one.
    pub fn name(&self) -> Option<&str> {
        match &self.route {
            Route::Dev(_) => None,
            Route::Kubernetes { name, .. } => Some(name),
        }
    }

    /// Its API server, unless it is a `dev` cluster.
    pub fn kubernetes(&self) -> Option<(&Kubernetes, &str)> {
        match &self.route {
            Route::Dev(_) => None,
            Route::Kubernetes { kubernetes, name } => Some((kubernetes, name)),
        }
    }

    /// The metadata, for a command that brokers of release 0.1.0 would not understand.
    pub async fn upgraded_metadata(&self) -> Result<Arc<Metadata>> {
        let metadata = self.metadata().await?;
        ensure!(metadata.format() >= Format::SECOND, Format::SECOND.requirement());
        Ok(metadata)
    }

    async fn admin(&self) -> Result<AdminClient> {
        let mut admin = self.admin.lock().await;
        if let Some(admin) = &*admin {
            return Ok(admin.clone());
        }
        let connected = match &self.route {
            Route::Dev(folder) => {
                let endpoint = dev::admin_endpoint(folder)?;
                let failed = |error| {
                    unavailable(format_args!(
                        "cannot reach the controller at {endpoint}: {error}; `paceline dev` prints why it is down"
                    ))
                };
                AdminClient::connect(&endpoint).await.map_err(failed)?
            }
            Route::Kubernetes { kubernetes, name } => kubernetes.admin(name).await?,
        };
        Ok(admin.insert(connected).clone())
    }

    /// Makes a call that can safely be repeated, and repeats it while no controller can answer.
    async fn call<T>(&self, call: impl AsyncFn(AdminClient) -> Result<T, Refusal>) -> Result<T> {
        let start = Instant::now();
        loop {
            match async { Ok(call(self.admin().await?).await?) }.await {
                Err(error) if is_unavailable(&error) => {
                    *self.admin.lock().await = None;
                    if start.elapsed() > PATIENCE {
                        return Err(error);
                    }
                }
                result => return result,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn read<T>(&self, call: impl AsyncFn(AdminClient) -> Result<T, Refusal>) -> Result<T> {
        let silent = || Reason::Unavailable.because(format!("the controller did not answer within {READ_DEADLINE:?}"));
        self.call(async |admin| timeout(READ_DEADLINE, call(admin)).await.map_err(|_| silent())?).await
    }

    pub async fn command(&self, command: Command) -> Result<Outcome> {
        self.call(async |admin| admin.command(command.clone()).await).await
    }

    pub async fn report(&self) -> Result<Report> {
        self.read(async |admin| admin.report().await).await.map(Arc::unwrap_or_clone)
    }

    pub async fn metadata(&self) -> Result<Arc<Metadata>> {
        self.read(async |admin| admin.metadata().await).await
    }

    pub async fn topics(&self) -> Result<Vec<TopicDetail>> {
        self.read(async |admin| admin.topics(None).await).await
    }

    pub async fn topic(&self, name: &str) -> Result<TopicDetail> {
        let found = self.read(async |admin| admin.topics(Some(name)).await).await?;
        found.into_iter().next().ok_or_else(|| unknown_topic(name))
    }

    /// Asks one broker, once: a broker that is down is an answer too.
    pub async fn query(&self, broker: BrokerId, query: Query) -> Result<Reply> {
        match self.admin().await?.query(broker, query).await? {
            Reply::Failed(cause) => bail!(cause),
            reply => Ok(reply),
        }
    }

    /// What the brokers say of their replicas of one topic, or of all.
    pub async fn replicas(&self, metadata: &Metadata, topic: Option<TopicId>) -> Replicas {
        let ask = async |id, state| {
            if state == BrokerState::Fenced {
                bail!("the broker is down");
            }
            match self.query(id, Query::Replicas(topic)).await? {
                Reply::Replicas(replicas) => Ok(replicas.into_iter().map(|one| (one.partition, one)).collect()),
                _ => bail!("the broker answered another question"),
            }
        };
        let answers = metadata.brokers.iter().map(async |(id, broker)| (*id, ask(*id, broker.state).await));
        Replicas(join_all(answers).await.into_iter().collect())
    }
}

/// Each broker's account of its replicas, or why there is none.
pub struct Replicas(BTreeMap<BrokerId, Result<BTreeMap<PartitionId, ReplicaStatus>>>);

impl Replicas {
    pub fn get(&self, broker: BrokerId, partition: PartitionId) -> Result<ReplicaStatus, String> {
        let replicas = self.0.get(&broker).ok_or("the broker has never registered")?;
        let replicas = replicas.as_ref().map_err(|error| format!("{error:#}"))?;
        Ok(*replicas.get(&partition).ok_or("its log is not open; its volume may be offline")?)
    }
}

fn unknown_topic(name: &str) -> anyhow::Error {
    anyhow!("there is no topic {name:?}; `paceline topics` lists them")
}

/// The topics of these names, or with no names all of them, sorted by name.
pub fn topics_named<'a>(metadata: &'a Metadata, names: &[String]) -> Result<Vec<&'a Topic>> {
    let mut topics: Vec<&Topic> = metadata.topics().filter(|_| names.is_empty()).map(Arc::as_ref).collect();
    for name in names {
        topics.push(metadata.topic_named(name).ok_or_else(|| unknown_topic(name))?);
    }
    topics.sort_by_key(|topic| &topic.name);
    topics.dedup_by_key(|topic| topic.id);
    Ok(topics)
}

/// Runs `work` for at most `seconds`, if there is a limit.
pub async fn within<T>(seconds: Option<u64>, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(seconds) = seconds else { return work.await };
    let result = timeout(Duration::from_secs(seconds), work).await.ok();
    result.with_context(|| format!("gave up waiting for {what} after {seconds} s; the cluster carries on"))?
}
