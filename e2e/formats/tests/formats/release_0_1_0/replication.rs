//! The handshake and the frames of a replication link.

use bytes::Bytes;
use paceline_protocol::{BrokerEpoch, BrokerId, ClusterId, LeaderEpoch, Offset};
use paceline_replica::{Ack, Progress, Report, Response, Stamp, ToFollower, ToLeader};

use super::metadata::{DELETION, PARTITION};
use crate::frames::{Down, Hello, Up, Welcome};
use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    let hello =
        Hello { cluster: ClusterId(5), leader: BrokerId(2), follower: BrokerId(1), follower_epoch: BrokerEpoch(8) };
    samples.handshake("Hello", hello);
    samples.handshake::<Welcome>("Welcome::Ok", Ok(()));
    samples.handshake::<Welcome>("Welcome::Err", Err("another cluster".into()));

    let (stamp, end) = (Stamp { leader_epoch: LeaderEpoch(4), attempt: 1 << 40 }, Offset(44));
    let report = |report| Up::Report(PARTITION, ToLeader { stamp, report });
    let open = |last_epoch| report(Report::Open { end, last_epoch, has_open_transactions: false });
    samples.up("Ping", Up::Ping);
    samples.up("Open", open(Some(LeaderEpoch(3))));
    samples.up("OpenEmpty", open(None));
    samples
        .up("Ack", report(Report::Ack(Ack { end, saved_start: Offset(2), reached_epoch: true, has_readers: false })));
    samples.up("Damaged", Up::Damaged(PARTITION, Offset(9)));

    let down = |response, batches| Down::Response(PARTITION, ToFollower { stamp, response }, batches);
    let [from, high_watermark, log_start, epoch_start] = [44, 43, 2, 42].map(Offset);
    let progress = |deletion| {
        Response::Progress(Progress { from, high_watermark, log_start, epoch_start, deletion, throttled: true })
    };
    samples.down("Ping", Down::Ping);
    samples.down("Progress", down(progress(None), "batches".into()));
    samples.down("ProgressWithDeletion", down(progress(Some(DELETION)), Bytes::new()));
    samples.down("Diverged", down(Response::Diverged(DELETION), Bytes::new()));
    samples.down("Restart", down(Response::Restart(log_start, Some(LeaderEpoch(1))), Bytes::new()));
    samples.down("Refused", down(Response::Refused, Bytes::new()));
}
