//! The unreleased values of mirrors.

use std::sync::Arc;

use paceline_protocol::admin::{Command, Outcome};
use paceline_protocol::metadata::{Endpoint, TopicSettings};
use paceline_protocol::mirror::*;
use paceline_protocol::query::{Query, Reply};
use paceline_protocol::users::Mechanism;
use paceline_protocol::{LeaderEpoch, Offset, TopicId, declared, delta};

use crate::release_0_1_0::{PARTITION, metadata};
use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    let (name, topic, offset) = (|| "old".to_owned(), PARTITION.topic, Offset(40));
    let patterns = |pattern: &str| Patterns([pattern.to_owned()].into());
    let source = Source {
        bootstrap: vec![Endpoint { host: name(), port: 9093 }],
        tls: Some(Tls { authorities: "ca".into(), certificate: "certificate".into(), key: Secret("key".into()) }),
        login: Some(Login { scram: Some(Mechanism::Sha512), username: "ann".into(), password: Secret("word".into()) }),
    };
    let (topics, groups, promote, deleted) = (patterns("o*"), patterns("*"), patterns("orders"), [TopicId(3)].into());
    let mirror = Mirror { source, topics, groups, throttle: Some(50), promote, force: true, revision: 2, deleted };
    let config = [("retention.ms".to_owned(), "-1".to_owned())].into();
    let source = SourceTopic { cluster_id: "kafka".into(), id: TopicId(9), partitions: 2, config };
    let promotion = Promotion { epoch: LeaderEpoch(8), copied: Some(40), lag: Some(1), forced: true };
    let checkpoint = Checkpoint { leader_epoch: LeaderEpoch(4), sequence: 1, source_epoch: LeaderEpoch(7) };
    let (failure, warning) = (Some("lost".to_owned()), Some("skipped".to_owned()));
    let link = Link {
        mirror: name(),
        source: source.clone(),
        failure,
        warning,
        last_lag: Some(1),
        promotion: Some(promotion),
    };

    let edits = [
        Edit::Follow { name: "orders".into(), source, empty: Some(topic) },
        Edit::Checkpoint(PARTITION, checkpoint),
        Edit::Fail(topic, "lost".into()),
        Edit::Warn(topic, "skipped".into()),
        Edit::NoteLag(topic, Some(1)),
        Edit::Promote(topic, promotion),
    ];
    let declaration = Command::DeclareMirror(name(), Box::new(mirror.clone()));
    samples.variants(
        "Command",
        [declaration, Command::RemoveMirror(name()), Command::EditMirror(name(), edits[..1].into())],
    );
    samples.variants("MirrorEdit", edits);
    samples.variants("Outcome", [Outcome::Each(vec![Ok(())])]);

    let changes = [
        declared::Change::ForgetCheckpoints(topic),
        declared::Change::Mirror(name(), Some(Arc::new(mirror))),
        declared::Change::Checkpoints(PARTITION, vec![checkpoint]),
    ];
    let mut state = metadata();
    changes.iter().for_each(|change| state.change(&delta::Change::Declared(change.clone())));
    state.change(&delta::Change::TopicSettings(
        topic,
        TopicSettings { mirror: Some(link.into()), ..Default::default() },
    ));
    samples.variants("DeclaredChange", changes);
    samples.message("Metadata.mirror", state);

    let offsets =
        vec![("readers".into(), vec![CopiedOffset { partition: PARTITION, offset, metadata: "note".into() }])];
    let keys = Query::SourceKeys { partition: PARTITION, from: Offset(2), to: offset };
    samples.variants("Query", [Query::Mirrors, Query::MirrorPositions(vec![topic]), Query::CopyOffsets(offsets), keys]);
    let problem = Some("down".to_owned());
    let topics =
        vec![TopicStatus { name: "orders".into(), phase: Phase::Copying, lag: Some(1), message: problem.clone() }];
    let warnings = vec!["skipped".into()];
    let status = MirrorStatus {
        name: name(),
        revision: 2,
        problem: problem.clone(),
        warnings,
        lag: 1,
        seconds_left: Some(3),
        topics,
    };
    let position = Position {
        partition: PARTITION,
        high_watermark: offset,
        end: offset,
        validated: Some(LeaderEpoch(7)),
        problem,
    };
    samples.variants("Reply", [Reply::Mirrors(vec![status]), Reply::MirrorPositions(vec![position])]);
    samples
        .variants("MirrorPhase", [Phase::Failed, Phase::Copying, Phase::Promoting, Phase::Following, Phase::Promoted]);
}
