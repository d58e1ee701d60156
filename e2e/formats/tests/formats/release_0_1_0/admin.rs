//! Commands, their answers, and the admin port.

use paceline_protocol::admin::*;
use paceline_protocol::metadata::DeletionPolicy;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::reassignment::{Assignment, Goal, ReassignmentDeclaration};
use paceline_protocol::{BrokerId, Offset, TopicId};
use paceline_rpc::{AdminReply, AdminRequest, Ask};

use super::metadata::*;
use super::reports::{report, topic_detail};
use crate::samples::Samples;

fn explicit() -> Goal {
    let log_dirs = vec!["any".into(), "/data/volume-1".into()];
    Goal::Explicit(vec![Assignment { topic: "orders".into(), partition: 1, replicas: brokers(&[2, 0]), log_dirs }])
}

fn commands() -> Vec<Command> {
    let (partitions, replication_factor, validate_only) = (Some(6), Some(2), true);
    let (name, assignments) = (|| "orders".to_owned(), || vec![brokers(&[2, 0])]);
    let topic = NewTopic {
        name: name(),
        partitions,
        replication_factor,
        assignments: assignments(),
        config: config("retention.ms"),
    };
    let edits = vec![("retention.ms".to_owned(), ConfigEdit::Delete)];
    vec![
        Command::CreateTopic { topic, validate_only },
        Command::DeleteTopic(TopicId(7)),
        Command::AllocateProducerIds,
        Command::CreateInternalTopic("__consumer_offsets".into()),
        Command::CreatePartitions { topic: name(), count: 7, assignments: assignments(), validate_only },
        Command::AlterConfig { target: ConfigTarget::AllBrokers, edits, replace: true, validate_only },
        Command::Elect { kind: Election::Unclean, partitions: Some(vec![PARTITION]) },
        Command::PreviewUnclean(Some(vec![PARTITION])),
        Command::MovePartitions {
            moves: vec![(PARTITION, Some(brokers(&[1])))],
            allow_replication_factor_change: true,
        },
        Command::MoveToVolumes { broker: BrokerId(2), moves: vec![(PARTITION, "/data/volume-1".into())] },
        Command::Configure { config: config("num.partitions"), policy: policy() },
        Command::DeclareTopic(TopicDeclaration {
            resource: resource(),
            name: name(),
            partitions,
            replication_factor,
            config: config("retention.ms"),
            deletion_policy: DeletionPolicy::Delete,
            readers: Default::default(),
        }),
        Command::ReleaseTopic { resource: resource(), delete: true },
        Command::DeclareReassignment(ReassignmentDeclaration {
            resource: resource(),
            goal: explicit(),
            throttle: Some(500),
            dry_run: true,
            cancel: true,
        }),
        Command::ForgetReassignment("spread".into()),
        Command::BeginStop(planned_stop()),
        Command::EndStop(BrokerId(2)),
        Command::WaiveBroker(BrokerId(1)),
        Command::DeclareUser { name: "app".into(), user: user().into() },
        Command::RemoveUser("app".into()),
    ]
}

fn outcomes() -> Vec<Outcome> {
    let preview = UncleanPreview {
        partition: PARTITION,
        topic: "orders".into(),
        candidate: Some((BrokerId(0), Offset(40))),
        unheard: brokers(&[1, 2]),
        complete: brokers(&[2]),
    };
    vec![
        Outcome::Done,
        Outcome::Created { id: TopicId(7), partitions: 6, replication_factor: 2 },
        Outcome::ProducerIds(3000..4000),
        Outcome::Accepted { warnings: vec!["ignored".into()] },
        Outcome::Declared { id: TopicId(7), warnings: vec!["ignored".into()] },
        Outcome::Partitions(vec![(PARTITION, Ok(())), (PARTITION, Err(Reason::ElectionNotNeeded.because("it leads")))]),
        Outcome::UncleanPreview(vec![preview]),
    ]
}

pub fn add(samples: &mut Samples) {
    use Reason::*;

    samples.variants("Command", commands());
    samples.variants("Outcome", outcomes());
    samples.variants("Goal", [explicit(), Goal::Rebalance(rebalance())]);
    samples.variants("Election", [Election::Preferred, Election::Unclean]);
    samples.variants(
        "ConfigTarget",
        [ConfigTarget::Topic("orders".into()), ConfigTarget::Broker(BrokerId(2)), ConfigTarget::AllBrokers],
    );
    samples.variants(
        "ConfigEdit",
        [
            ConfigEdit::Set("a".into()),
            ConfigEdit::Delete,
            ConfigEdit::Append("b".into()),
            ConfigEdit::Subtract("c".into()),
        ],
    );
    samples.variants(
        "Reason",
        [
            Unavailable,
            TopicExists,
            UnknownTopic,
            InvalidTopicName,
            InvalidPartitions,
            InvalidReplicationFactor,
            InvalidAssignment,
            InvalidConfig,
            InvalidRequest,
            Policy,
            ElectionNotNeeded,
            PreferredLeaderUnavailable,
            NoEligibleLeader,
            MoveInProgress,
            NoMoveInProgress,
            UnknownVolume,
        ],
    );

    samples.message("AdminRequest", AdminRequest { cluster: Some("logs/main".into()), ask: Ask::Report });
    samples.variants(
        "Ask",
        [
            Ask::Command(Command::AllocateProducerIds),
            Ask::Report,
            Ask::Metadata,
            Ask::Topics(Some("orders".into())),
            Ask::Query(BrokerId(2), Query::Groups),
        ],
    );
    samples.variants("AdminAnswer", [Ok(AdminReply::Command(Outcome::Done)), Err(Unavailable.because("starting"))]);
    samples.variants(
        "AdminReply",
        [
            AdminReply::Command(Outcome::Done),
            AdminReply::Report(report().into()),
            AdminReply::Metadata(metadata().into()),
            AdminReply::Topics(vec![topic_detail()]),
            AdminReply::Query(Reply::Codes(vec![0])),
        ],
    );
}
