//! What the controller reports of a cluster, for status, metrics and the CLI.
//!
//! These types are also the output of `-o json`, so scripts depend on their names: add fields, and rename none.
//! A report is a view. Nothing is decided from it, and every list that could grow with the number of partitions is
//! cut to [`LISTED`] entries, beside a count of them all.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::metadata::Configs;
use crate::{BrokerId, ClusterId, ControllerEpoch, LeaderEpoch, Offset, TopicId, VolumeSlot};

/// The most examples that a list in a report holds.
pub const LISTED: usize = 10;

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        $item
    )*};
}

macro_rules! words {
    ($($(#[$doc:meta])* pub enum $name:ident $variants:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name $variants

        /// The variant's name, as in JSON. It also suits the reason of a condition or an event.
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&format!("{self:?}"))
            }
        }
    )*};
}

records! {
    /// The whole cluster at one moment.
    pub struct Report {
        pub cluster_id: ClusterId,
        pub controller_epoch: ControllerEpoch,
        /// The committed cluster format.
        pub format: u32,
        pub health: Health,
        pub brokers: Vec<BrokerReport>,
        /// Empty where no broker has a rack.
        pub racks: Vec<RackReport>,
        /// By name.
        pub topics: Vec<TopicReport>,
        /// What recoveries, a rebuild or a scale-down are waiting for.
        pub waits: Vec<Wait>,
        pub reassignments: Vec<ReassignmentReport>,
        /// None unless a roll is under way.
        pub roll: Option<RollReport>,
        /// The store does not answer, or lacks decisions that the brokers have committed. Only failovers go on.
        pub store_is_behind: bool,
        /// Another operator replica could take over without the store.
        pub has_standby: bool,
        /// By namespace.
        pub tenants: Vec<TenantReport>,
        /// Every active broker has found the object store to work.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub object_store_works: bool,
    }

    /// What one tenant has, and may have.
    pub struct TenantReport {
        pub namespace: String,
        pub prefixes: Vec<String>,
        pub users: u32,
        pub topics: u32,
        pub partitions: u32,
        pub max_partitions: Option<u32>,
        /// The size of one copy of its topics, as far as it is known.
        pub bytes: u64,
        /// Bytes a second, for each of its users at each broker.
        pub produce_quota: Option<u64>,
        pub fetch_quota: Option<u64>,
    }

    /// The verdict on a cluster or a topic.
    pub struct Health {
        pub verdict: Verdict,
        pub counts: PartitionCounts,
        /// The worst first, and at most one of each kind.
        pub problems: Vec<Problem>,
    }

    /// How many partitions are in each state. One that is offline is not also counted as under min ISR or
    /// under-replicated; one that is under min ISR is also under-replicated, as in Kafka.
    #[derive(Copy, Eq)]
    pub struct PartitionCounts {
        pub partitions: u32,
        pub offline: u32,
        pub under_min_isr: u32,
        /// One more loss would stop writes.
        pub at_min_isr: u32,
        /// Replicas that a move is still adding do not count as missing.
        pub under_replicated: u32,
        pub flapping: u32,
        pub off_preferred_leader: u32,
        pub racks_violated: u32,
        pub moving: u32,
    }

    /// One thing that is wrong.
    pub struct Problem {
        pub kind: ProblemKind,
        /// How many partitions it affects.
        pub partitions: u32,
        /// Some of them, each as `TOPIC-INDEX`.
        pub examples: Vec<String>,
        /// The brokers at fault, where any are.
        pub brokers: Vec<BrokerId>,
        /// What is wrong and why, in one line.
        pub message: String,
        /// What a person should do, in one line.
        pub advice: String,
    }

    /// One broker.
    pub struct BrokerReport {
        pub id: BrokerId,
        pub rack: Option<String>,
        pub state: BrokerPhase,
        /// Where clients reach it, as `HOST:PORT`.
        pub address: Option<String>,
        pub replicas: u32,
        pub leaders: u32,
        /// Partitions whose first replica it holds.
        pub preferred_leaders: u32,
        /// Its replicas that are outside their ISR, without those that a move is adding.
        pub out_of_sync: u32,
        /// Its replicas that lost their data and are being copied again.
        pub refilling: u32,
        /// The size of its replicas, where known.
        pub bytes: Option<u64>,
        pub volumes: Vec<VolumeDetail>,
        /// Set while it recovers its logs.
        pub recovery: Option<Recovery>,
        /// It leads nothing while another broker can.
        pub demoted: bool,
        /// It is being emptied, to be removed.
        pub leaving: bool,
        /// It is empty, or being emptied, but stays in the cluster.
        pub evacuated: bool,
        /// It has dropped out repeatedly, and gets no leaderships back for now.
        pub flapping: bool,
    }

    /// How far a starting broker is with its logs.
    #[derive(Copy, Eq)]
    pub struct Recovery {
        pub logs_done: u32,
        pub logs_total: u32,
    }

    /// One volume of a broker.
    pub struct VolumeDetail {
        pub slot: VolumeSlot,
        pub path: String,
        pub online: bool,
        /// It refuses writes for lack of room.
        pub full: bool,
        pub replicas: u32,
        pub total_bytes: u64,
        pub free_bytes: u64,
    }

    /// One rack, and what losing it would do.
    pub struct RackReport {
        pub name: String,
        pub brokers: Vec<BrokerId>,
        pub replicas: u32,
        pub leaders: u32,
        /// Partitions that would refuse acks=all without this rack, even with every other replica in sync.
        pub stops_writes: u32,
        /// Some of their topics.
        pub stopped_topics: Vec<String>,
    }

    /// One topic, without its partitions.
    pub struct TopicReport {
        pub name: String,
        pub id: TopicId,
        pub internal: bool,
        /// The `Topic` resource that declares it, if any.
        pub resource: Option<String>,
        pub partitions: u32,
        /// That of its first partition, once any move has ended.
        pub replication_factor: u16,
        pub min_isr: u16,
        /// The size of one copy, where known.
        pub bytes: Option<u64>,
        pub health: Health,
    }

    /// One topic with every replica.
    pub struct TopicDetail {
        pub topic: TopicReport,
        /// What is set on the topic itself.
        pub config: Configs,
        pub partitions: Vec<PartitionDetail>,
    }

    /// One partition. Its offsets are the leader's, and are missing if that did not answer.
    pub struct PartitionDetail {
        pub partition: i32,
        pub leader: Option<BrokerId>,
        pub leader_epoch: LeaderEpoch,
        pub isr: Vec<BrokerId>,
        pub elr: Vec<BrokerId>,
        pub min_isr: u16,
        /// The preferred leader first.
        pub replicas: Vec<ReplicaDetail>,
        /// Its replicas once the move that is under way has ended.
        pub moving_to: Option<Vec<BrokerId>>,
        pub log_start: Option<Offset>,
        pub high_watermark: Option<Offset>,
        pub log_end: Option<Offset>,
    }

    /// One replica. Its figures are missing if its broker did not answer.
    pub struct ReplicaDetail {
        pub broker: BrokerId,
        pub rack: Option<String>,
        pub volume: VolumeSlot,
        pub state: ReplicaState,
        pub log_end: Option<Offset>,
        /// Offsets behind the leader.
        pub lag: Option<i64>,
        pub bytes: Option<u64>,
    }

    /// Something that the controller will not go on with until brokers or a person act.
    pub struct Wait {
        pub kind: WaitKind,
        /// The brokers that it waits for.
        pub brokers: Vec<BrokerId>,
        /// How many partitions wait.
        pub partitions: u32,
        /// Some of them, each as `TOPIC-INDEX`.
        pub examples: Vec<String>,
        pub message: String,
        pub advice: String,
    }

    /// One set of moves that share a throttle.
    pub struct ReassignmentReport {
        /// The resource's name, or what else started it.
        pub name: String,
        pub phase: Phase,
        /// Why it waits or failed, or else how far it is.
        pub message: String,
        pub partitions_total: u32,
        pub partitions_done: u32,
        pub partitions_moving: u32,
        /// From 0 to 100.
        pub percent: u8,
        pub bytes_total: u64,
        pub bytes_done: u64,
        pub bytes_per_second: u64,
        /// None while unknown, or if it would never end at this rate.
        pub seconds_left: Option<u64>,
        /// Bytes a second into or out of any one broker.
        pub throttle: Option<u64>,
        pub plan: Option<PlanPreview>,
        pub warnings: Vec<String>,
    }

    /// What a plan would do.
    pub struct PlanPreview {
        /// Partitions that change, if only in their order of replicas.
        pub partitions: u32,
        /// New copies to make.
        pub replicas: u32,
        /// Bytes to copy.
        pub bytes: u64,
        /// The first few moves.
        pub moves: Vec<MovePreview>,
        pub brokers: Vec<LoadChange>,
    }

    /// One partition's part in a plan.
    pub struct MovePreview {
        pub topic: String,
        pub partition: i32,
        pub from: Vec<BrokerId>,
        pub to: Vec<BrokerId>,
        /// Bytes to copy.
        pub bytes: u64,
    }

    /// One broker's load without and with a plan.
    pub struct LoadChange {
        pub broker: BrokerId,
        pub rack: Option<String>,
        pub before: Load,
        pub after: Load,
    }

    /// What one broker holds.
    #[derive(Copy, Eq)]
    pub struct Load {
        pub replicas: u32,
        /// Preferred leaderships.
        pub leaders: u32,
        pub bytes: u64,
    }

    /// Where a rolling restart is.
    pub struct RollReport {
        pub phase: RollPhase,
        /// The broker whose turn it is.
        pub broker: Option<BrokerId>,
        /// Brokers that run the wanted version.
        pub updated: u32,
        pub total: u32,
        /// Where it is or why it waits, in one line.
        pub message: String,
        pub warnings: Vec<String>,
    }
}

words! {
    /// From best to worst.
    pub enum Verdict {
        /// Every replica is in sync. There may still be problems that cost no copy, such as leaders off their
        /// preferred replica.
        #[default]
        Healthy,
        /// Every partition takes writes, but with less to spare than it should have.
        Degraded,
        /// Some partition refuses acks=all, or has no leader.
        Unavailable,
    }

    /// From worst to mildest.
    pub enum ProblemKind {
        #[default]
        Offline,
        UnderMinIsr,
        VolumeFull,
        BrokerDown,
        VolumeOffline,
        UnderReplicated,
        Damaged,
        Flapping,
        ObjectStoreFailing,
        RacksViolated,
        /// Losing one rack would stop writes.
        RackLossStopsWrites,
        RackMissing,
        OffPreferredLeader,
    }

    /// What a broker is doing.
    pub enum BrokerPhase {
        Active,
        /// Handing over before it stops.
        Stopping,
        /// Running, but still recovering its logs.
        Recovering,
        /// Fenced, or never registered.
        #[default]
        Down,
    }

    /// One replica's role.
    pub enum ReplicaState {
        Leader,
        InSync,
        /// Running, but outside the ISR.
        Lagging,
        /// A move is adding it, and it has not caught up yet.
        Adding,
        /// In sync, but a move will drop it.
        Removing,
        /// It lost its data and is being copied again.
        Refilling,
        /// Its broker is down or its volume offline.
        #[default]
        Offline,
    }

    /// What is held up.
    pub enum WaitKind {
        /// An election that must compare the replicas' logs.
        #[default]
        Recovery,
        /// A new controller elects nobody until enough brokers have reported.
        Takeover,
        /// The controller's state is being rebuilt from the brokers.
        Rebuild,
        /// A broker cannot be emptied yet.
        ScaleDown,
        /// A broker's registration is refused.
        Registration,
        /// A new cluster has yet to take its topics from a backup.
        Restore,
    }

    /// The life of a reassignment.
    pub enum Phase {
        #[default]
        Pending,
        Planned,
        Running,
        Completed,
        Cancelled,
        Failed,
    }

    /// The steps of one broker's restart.
    pub enum RollPhase {
        /// Stopping the next broker would not be safe yet.
        #[default]
        Waiting,
        Paused,
        HandingOff,
        Restarting,
        /// The new pod is rejoining its ISRs and taking back its leaderships.
        CatchingUp,
        /// The new pod does not start, or the next step can never be safe.
        Stalled,
    }
}

impl Phase {
    /// Whether it will never move anything again.
    pub fn is_final(self) -> bool {
        matches!(self, Phase::Completed | Phase::Cancelled | Phase::Failed)
    }
}

impl ProblemKind {
    /// The best verdict that a cluster or topic with this problem can have.
    pub fn verdict(self) -> Verdict {
        use ProblemKind::*;
        match self {
            Offline | UnderMinIsr => Verdict::Unavailable,
            VolumeFull | BrokerDown | VolumeOffline | UnderReplicated | Damaged | Flapping | ObjectStoreFailing => {
                Verdict::Degraded
            }
            RacksViolated | RackLossStopsWrites | RackMissing | OffPreferredLeader => Verdict::Healthy,
        }
    }
}

impl Health {
    pub fn problem(&self, kind: ProblemKind) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.kind == kind)
    }
}

impl AddAssign for PartitionCounts {
    fn add_assign(&mut self, other: Self) {
        self.partitions += other.partitions;
        self.offline += other.offline;
        self.under_min_isr += other.under_min_isr;
        self.at_min_isr += other.at_min_isr;
        self.under_replicated += other.under_replicated;
        self.flapping += other.flapping;
        self.off_preferred_leader += other.off_preferred_leader;
        self.racks_violated += other.racks_violated;
        self.moving += other.moving;
    }
}
