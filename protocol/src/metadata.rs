//! The cluster's committed state. The controller decides it, the store holds it, and every broker has a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::declared::Declared;
use crate::dynamic::Dynamic;
use crate::epochs::EpochOffset;
use crate::mirror::Link;
use crate::quorum::Quorum;
use crate::reassignment::Reassignment;
use crate::remote::Restored;
use crate::users::User;
use crate::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, Incarnation, LeaderEpoch, PartitionEpoch, PartitionId, TopicId,
    VolumeId, VolumeSlot,
};

/// The newest cluster format that this release understands.
pub const CLUSTER_FORMAT: u32 = 2;

/// The internal topic that holds consumer groups and their offsets.
pub const GROUPS_TOPIC: &str = "__consumer_offsets";

/// The internal topic that holds the state of transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Config keys and values, as users wrote them.
pub type Configs = BTreeMap<String, String>;

/// A few brokers, such as a partition's in-sync replicas.
pub type Brokers = SmallVec<[BrokerId; 4]>;

/// Names one committed state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub controller_epoch: ControllerEpoch,
    /// Rises with every decision.
    pub sequence: u64,
    /// Drawn at each takeover. A store that was restored issues the same numbers again, but not the same branch.
    #[serde(default)]
    pub branch: u32,
}

/// The whole state. A clone shares its topics, so it is cheap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub version: Version,
    pub cluster: Cluster,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub(crate) topics: BTreeMap<TopicId, Arc<Topic>>,
    pub(crate) names: BTreeMap<Arc<str>, TopicId>,
    /// Deleted topics. Only an entry here lets a broker delete a topic's data.
    pub tombstones: BTreeSet<TopicId>,
    /// The checksums of their names. Release 0.1.0 keeps none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) deleted_names: BTreeSet<u32>,
    /// By resource name. Those that the controller starts itself have a colon in theirs.
    #[serde(default)]
    pub reassignments: BTreeMap<String, Arc<Reassignment>>,
    /// By the name that they log in with.
    #[serde(default)]
    pub users: BTreeMap<String, Arc<User>>,
    /// It is empty before format 2.
    #[serde(default, skip_serializing_if = "Dynamic::is_empty")]
    pub dynamic: Dynamic,
    #[serde(default, skip_serializing_if = "Declared::is_empty")]
    pub declared: Declared,
}

/// What holds for the cluster as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: ClusterId,
    /// Rises only once every broker runs a release that understands the new format.
    pub format: u32,
    /// From `BrokerCluster.spec.config`, or `--set`.
    pub config: Configs,
    /// Set by clients for all brokers. It never holds a key of `config`.
    pub dynamic_config: Configs,
    /// No producer ID from here up has been issued.
    pub next_producer_id: i64,
    #[serde(default)]
    pub policy: Policy,
    /// Brokers that joined a cluster with data in it, and have not been given their share yet.
    #[serde(default)]
    pub newcomers: BTreeSet<BrokerId>,
    /// The broker that a roll is at.
    #[serde(default)]
    pub planned_stop: Option<PlannedStop>,
    /// The last version of each recent controller that spoke to brokers, in the order of their sequences.
    #[serde(default)]
    pub lineage: Vec<Version>,
    /// The controller that wrote this has not yet heard from enough brokers to trust it, and has told them nothing.
    #[serde(default)]
    pub unverified: bool,
    #[serde(default, skip_serializing_if = "Quorum::is_unused")]
    pub quorum: Quorum,
}

/// What the cluster's owner has declared, its config apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Brokers with this ID or a higher one are leaving: they are emptied, and then removed from the metadata.
    pub brokers: Option<u32>,
    /// They lead nothing while another can.
    pub demoted: BTreeSet<BrokerId>,
    /// Their nodes are about to be drained, so they too lead nothing while another can.
    pub cordoned: BTreeSet<BrokerId>,
    /// They stay in the cluster, but are emptied and given no replicas.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub evacuated: BTreeSet<BrokerId>,
    pub rebalance_on_scale_up: bool,
    pub repair_racks: bool,
    /// For the moves that the controller starts itself, in bytes a second into or out of any one broker.
    pub throttle: Option<u64>,
    /// The URL of the prefix that a new cluster is to start from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            brokers: None,
            demoted: BTreeSet::new(),
            cordoned: BTreeSet::new(),
            evacuated: BTreeSet::new(),
            rebalance_on_scale_up: true,
            repair_racks: true,
            throttle: Some(50 << 20),
            restore: None,
        }
    }
}

/// One step of a roll. It stays on record after the broker is back, until the operator ends it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedStop {
    pub broker: BrokerId,
    /// The registration that is to stop. Once the broker has another, it has been restarted.
    pub epoch: BrokerEpoch,
    /// What the roll leads to, in the operator's own terms.
    pub revision: String,
}

/// One Kubernetes resource. Its UID tells it from an earlier one of the same name, and is empty outside Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// `NAMESPACE/NAME` for a tenant's. Any other is in the cluster's namespace, whichever that is.
    pub name: String,
    pub uid: String,
}

impl Resource {
    #[must_use]
    pub fn of_tenant(self, namespace: &str) -> Self {
        Self { name: format!("{namespace}/{}", self.name), ..self }
    }

    pub fn tenant(&self) -> Option<&str> {
        self.name.split_once('/').map(|(namespace, _)| namespace)
    }

    /// Its name within its namespace.
    pub fn local_name(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(_, name)| name)
    }
}

/// What becomes of a topic when the resource that declares it is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// The `Topic` resource that owns a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub resource: Resource,
    pub deletion_policy: DeletionPolicy,
    /// The config keys that it sets. Others, from before it adopted the topic, are left as they are.
    pub keys: BTreeSet<String>,
    /// What it declares. Partitions that have another are moved until they have this one.
    pub replication_factor: Option<i16>,
    /// The tenants whose users may be given Read and Describe on it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub readers: BTreeSet<String>,
}

/// A broker's latest registration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub epoch: BrokerEpoch,
    pub incarnation: Incarnation,
    pub rack: Option<String>,
    pub state: BrokerState,
    pub addresses: Addresses,
    /// By [`VolumeSlot`].
    pub volumes: Vec<Volume>,
    /// Set by clients for this broker, as Kafka's replication throttles are.
    pub dynamic_config: Configs,
    /// The newest cluster format that it understands.
    #[serde(default)]
    pub format: u32,
    /// Its volumes have been given up, and it may register only with new ones. These are the UIDs of their claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discarded_claims: Option<Vec<String>>,
}

/// Only an `Active` broker may join an ISR or be elected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    Active,
    /// Giving up its leaderships and ISR places before it stops.
    Stopping,
    #[default]
    Fenced,
}

/// Where a broker is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    /// What clients are told, by the name of the listener that they came through.
    pub clients: BTreeMap<String, Endpoint>,
    pub control: Endpoint,
    pub replication: Endpoint,
}

/// A host name or address, and a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

/// One of a broker's volumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// The last disk seen in this slot.
    pub id: VolumeId,
    pub online: bool,
}

/// A topic and its partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub settings: TopicSettings,
    /// By index.
    pub partitions: Vec<Partition>,
}

/// All that can change in a topic, its partitions apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicSettings {
    pub config: Configs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Arc<Link>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<Arc<Restored>>,
}

/// One partition's replicas and their roles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// The first is the preferred leader. During a move, the old and the new ones together.
    pub replicas: SmallVec<[Replica; 4]>,
    pub leader: Option<BrokerId>,
    pub isr: Brokers,
    /// Eligible leader replicas: outside the ISR, but known to hold everything committed.
    pub elr: Brokers,
    /// `min.insync.replicas`, capped by the number of replicas without those being added.
    pub min_isr: u16,
    pub leader_epoch: LeaderEpoch,
    pub epoch: PartitionEpoch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub movement: Option<Box<Move>>,
    /// Someone chose these replicas, so the controller moves them of its own accord only off a leaving broker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// Some committed records may have only this many copies, which is fewer than `min_isr`: it was raised, or
    /// replicas were dropped, while the ISR was short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fewest_copies: Option<u16>,
    /// A deletion that a replica elected by comparing logs had missed. Every new leader applies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed_deletion: Option<Box<EpochOffset>>,
    /// The last leader epoch whose leader was not known to hold everything committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovered_in: Option<LeaderEpoch>,
}

/// Where one copy of a partition lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub broker: BrokerId,
    pub volume: VolumeSlot,
    /// The volume that it is being copied to. Until the broker reports the swap, it may be on either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_volume: Option<VolumeSlot>,
    /// Its data was or may have been lost with its volume. It counts as empty until it joins the ISR.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refilling: bool,
}

/// A change of a partition's replicas that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// What a cancel restores.
    pub original: Brokers,
    pub target: Brokers,
    /// Moves with the same owner share one throttle. Empty for a move that a Kafka client asked for.
    pub owner: Arc<str>,
    /// Bytes a second into or out of any one broker.
    pub throttle: Option<u64>,
    /// New replicas that have been in the ISR, and so may be the last to hold something committed.
    #[serde(default)]
    pub joined: Brokers,
    /// Whether the partition is pinned once it has moved.
    #[serde(default)]
    pub pins: bool,
}

impl Move {
    pub fn adding(&self) -> impl Iterator<Item = BrokerId> {
        self.target.iter().copied().filter(|broker| !self.original.contains(broker))
    }

    pub fn removing(&self) -> impl Iterator<Item = BrokerId> {
        self.original.iter().copied().filter(|broker| !self.target.contains(broker))
    }
}

impl Policy {
    /// Whether the cluster is being scaled down past `broker`.
    pub fn is_leaving(&self, broker: BrokerId) -> bool {
        self.brokers.is_some_and(|count| i64::from(broker.0) >= i64::from(count))
    }

    /// Whether `broker` is neither leaving nor evacuated.
    pub fn takes_replicas(&self, broker: BrokerId) -> bool {
        !self.is_leaving(broker) && !self.evacuated.contains(&broker)
    }

    /// Whether `broker` is to lead nothing while another can.
    pub fn is_demoted(&self, broker: BrokerId) -> bool {
        self.demoted.contains(&broker) || self.cordoned.contains(&broker)
    }
}

impl Metadata {
    /// Whether a topic of this name may have been deleted.
    pub fn has_deleted(&self, name: &str) -> bool {
        self.deleted_names.contains(&crate::encoding::checksum(name.as_bytes()))
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.names.get(name)?)
    }

    /// A topic whose name differs from `name` only in having '.' for '_' or the reverse, which Kafka calls a collision.
    pub fn topic_colliding_with(&self, name: &str) -> Option<&Arc<Topic>> {
        let begins_a_name = |prefix: &String| {
            let mut later = self.names.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
            later.next().is_some_and(|(name, _)| name.starts_with(prefix))
        };
        let mut parts = name.split(['.', '_']);
        let mut spellings = vec![parts.next()?.to_owned()];
        for part in parts {
            let longer = spellings.iter().flat_map(|start| ['.', '_'].map(|between| format!("{start}{between}{part}")));
            spellings = longer.filter(begins_a_name).collect();
        }
        spellings.iter().filter(|spelling| *spelling != name).find_map(|spelling| self.topic_named(spelling))
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partition(id.index)
    }

    /// Every partition of every topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics().flat_map(|topic| topic.indexed())
    }

    /// The broker that works for the whole cluster: it promotes mirrors, and backs up the metadata. Two may overlap.
    pub fn coordinator(&self) -> Option<BrokerId> {
        self.brokers.iter().find(|(_, broker)| broker.state == BrokerState::Active).map(|(id, _)| *id)
    }

    /// Whether `replica` may join an ISR or lead: its broker is active and its volume online.
    pub fn is_available(&self, replica: &Replica) -> bool {
        self.brokers.get(&replica.broker).is_some_and(|broker| {
            broker.state == BrokerState::Active
                && broker.volumes.get(usize::from(replica.volume.0)).is_some_and(|volume| volume.online)
        })
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// Its partitions with their IDs.
    pub fn indexed(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).zip(&self.partitions).map(|(index, partition)| (PartitionId { topic: self.id, index }, partition))
    }

    /// Whether only brokers may write to it.
    pub fn is_internal(&self) -> bool {
        matches!(&*self.name, GROUPS_TOPIC | TRANSACTIONS_TOPIC)
    }
}

impl Partition {
    pub fn replica(&self, broker: BrokerId) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.broker == broker)
    }

    /// The brokers that hold its replicas, the preferred leader first.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = BrokerId> {
        self.replicas.iter().map(|replica| replica.broker)
    }

    pub fn is_under_min_isr(&self) -> bool {
        self.isr.len() < usize::from(self.min_isr)
    }
}
