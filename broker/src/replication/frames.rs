//! The frames of a replication link.
//!
//! The follower opens with a sealed [`Hello`], and the leader answers with a sealed [`Welcome`]. Every later frame is
//! a length, a type byte and big-endian fields. Those about a partition begin with its ID and its stream's stamp, and
//! a progress frame ends with record batches as they are on disk. A restart frame may end with a sealed
//! [`paceline_log::RemotePart`].

use bytes::{Buf, BufMut, Bytes, TryGetError};
use paceline_protocol::encoding::EncodingError;
use paceline_protocol::encoding::kinds::REPLICATION_HANDSHAKE as HANDSHAKE;
use paceline_protocol::epochs::EpochOffset;
use paceline_protocol::{BrokerEpoch, BrokerId, ClusterId, LeaderEpoch, Offset, PartitionId, TopicId};
use paceline_replica::{Ack, Progress, Report, Response, Stamp, ToFollower, ToLeader};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The limit on a handshake, and on any frame from a follower.
pub const MAX_SMALL_FRAME_BYTES: usize = 1024;

/// A frame from a leader can hold a batch of any size that `max.message.bytes` can allow.
pub const MAX_LEADER_FRAME_BYTES: usize = i32::MAX as usize;

const PING: u8 = 0;
const OPEN: u8 = 1;
const ACK: u8 = 2;
const DAMAGED: u8 = 3;
const PROGRESS: u8 = 4;
const DIVERGED: u8 = 5;
const RESTART: u8 = 6;
const REFUSED: u8 = 7;

/// Who opens the link, and whom it expects. The broker epoch also stands for the follower's set of volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub cluster: ClusterId,
    pub leader: BrokerId,
    pub follower: BrokerId,
    pub follower_epoch: BrokerEpoch,
}

/// The reason, if the link is refused.
pub type Welcome = Result<(), String>;

/// A frame from a follower.
#[derive(Clone, Debug, PartialEq)]
pub enum Up {
    Ping,
    Report(PartitionId, ToLeader),
    /// The batch that was sent for this offset failed its checksum.
    Damaged(PartitionId, Offset),
}

/// A frame from a leader.
#[derive(Clone, Debug, PartialEq)]
pub enum Down {
    Ping,
    Response(PartitionId, ToFollower, Bytes),
}

/// Why a frame cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a replication frame is cut short")]
    Short(#[from] TryGetError),
    #[error("a replication frame has the unknown type {0}")]
    Type(u8),
    #[error(transparent)]
    Handshake(#[from] EncodingError),
}

impl From<FrameError> for std::io::Error {
    fn from(error: FrameError) -> Self {
        std::io::Error::new(std::io::ErrorKind::InvalidData, error)
    }
}

/// `trailing` bytes follow what `fields` writes, and belong to the frame.
fn put_frame(out: &mut Vec<u8>, trailing: usize, fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    fields(out);
    let length = (out.len() - start - 4 + trailing) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub fn put_handshake(out: &mut Vec<u8>, value: &impl Serialize) -> Result<(), FrameError> {
    let sealed = HANDSHAKE.seal_message(value)?;
    put_frame(out, 0, |out| out.put_slice(&sealed));
    Ok(())
}

pub fn get_handshake<T: DeserializeOwned>(frame: &[u8]) -> Result<T, FrameError> {
    Ok(HANDSHAKE.unseal(frame)?)
}

pub fn put_ping(out: &mut Vec<u8>) {
    put_frame(out, 0, |out| out.put_u8(PING));
}

fn put_partition(out: &mut Vec<u8>, kind: u8, partition: PartitionId) {
    out.put_u8(kind);
    out.put_u128(partition.topic.0);
    out.put_i32(partition.index);
}

fn put_stream(out: &mut Vec<u8>, kind: u8, partition: PartitionId, stamp: Stamp) {
    put_partition(out, kind, partition);
    out.put_i32(stamp.leader_epoch.0);
    out.put_u64(stamp.attempt);
}

fn get_partition(frame: &mut Bytes) -> Result<PartitionId, TryGetError> {
    Ok(PartitionId { topic: TopicId(frame.try_get_u128()?), index: frame.try_get_i32()? })
}

fn get_stamp(frame: &mut Bytes) -> Result<Stamp, TryGetError> {
    Ok(Stamp { leader_epoch: LeaderEpoch(frame.try_get_i32()?), attempt: frame.try_get_u64()? })
}

fn get_offset(frame: &mut Bytes) -> Result<Offset, TryGetError> {
    frame.try_get_i64().map(Offset)
}

fn put_epoch(out: &mut Vec<u8>, epoch: Option<LeaderEpoch>) {
    out.put_i32(epoch.map_or(-1, |epoch| epoch.0));
}

fn get_epoch(frame: &mut Bytes) -> Result<Option<LeaderEpoch>, TryGetError> {
    Ok(Some(LeaderEpoch(frame.try_get_i32()?)).filter(|epoch| epoch.0 >= 0))
}

fn get_flag(frame: &mut Bytes) -> Result<bool, TryGetError> {
    Ok(frame.try_get_u8()? != 0)
}

pub fn put_report(out: &mut Vec<u8>, partition: PartitionId, message: ToLeader) {
    put_frame(out, 0, |out| match message.report {
        Report::Open { end, last_epoch, has_open_transactions } => {
            put_stream(out, OPEN, partition, message.stamp);
            out.put_i64(end.0);
            put_epoch(out, last_epoch);
            // Release 0.1.0 neither sends nor reads this byte.
            out.extend(has_open_transactions.then_some(1));
        }
        Report::Ack(ack) => {
            put_stream(out, ACK, partition, message.stamp);
            out.put_i64(ack.end.0);
            out.put_i64(ack.saved_start.0);
            out.put_slice(&[ack.reached_epoch.into(), ack.has_readers.into()]);
        }
    });
}

pub fn put_damaged(out: &mut Vec<u8>, partition: PartitionId, offset: Offset) {
    put_frame(out, 0, |out| {
        put_partition(out, DAMAGED, partition);
        out.put_i64(offset.0);
    });
}

/// The caller sends `batch_bytes` of batches right after it.
pub fn put_response(out: &mut Vec<u8>, partition: PartitionId, message: ToFollower, batch_bytes: usize) {
    put_frame(out, batch_bytes, |out| match message.response {
        Response::Progress(progress) => {
            put_stream(out, PROGRESS, partition, message.stamp);
            for offset in [progress.from, progress.high_watermark, progress.log_start, progress.epoch_start] {
                out.put_i64(offset.0);
            }
            put_epoch(out, progress.deletion.map(|deletion| deletion.epoch));
            progress.deletion.inspect(|deletion| out.put_i64(deletion.offset.0));
            out.put_u8(progress.throttled.into());
        }
        Response::Diverged(end) => {
            put_stream(out, DIVERGED, partition, message.stamp);
            out.put_i32(end.epoch.0);
            out.put_i64(end.offset.0);
        }
        Response::Restart(start, last_epoch) => {
            put_stream(out, RESTART, partition, message.stamp);
            out.put_i64(start.0);
            put_epoch(out, last_epoch);
        }
        Response::Refused => put_stream(out, REFUSED, partition, message.stamp),
    });
}

impl Up {
    pub fn decode(mut frame: Bytes) -> Result<Self, FrameError> {
        let frame = &mut frame;
        let (kind, partition) = match frame.try_get_u8()? {
            PING => return Ok(Up::Ping),
            DAMAGED => return Ok(Up::Damaged(get_partition(frame)?, get_offset(frame)?)),
            kind => (kind, get_partition(frame)?),
        };
        let (stamp, end) = (get_stamp(frame)?, get_offset(frame)?);
        let report = match kind {
            OPEN => {
                Report::Open { end, last_epoch: get_epoch(frame)?, has_open_transactions: frame.first() == Some(&1) }
            }
            ACK => Report::Ack(Ack {
                end,
                saved_start: get_offset(frame)?,
                reached_epoch: get_flag(frame)?,
                has_readers: get_flag(frame)?,
            }),
            other => return Err(FrameError::Type(other)),
        };
        Ok(Up::Report(partition, ToLeader { stamp, report }))
    }
}

impl Down {
    pub fn decode(mut batches: Bytes) -> Result<Self, FrameError> {
        let frame = &mut batches;
        let kind = frame.try_get_u8()?;
        if kind == PING {
            return Ok(Down::Ping);
        }
        let (partition, stamp) = (get_partition(frame)?, get_stamp(frame)?);
        let response = match kind {
            PROGRESS => Response::Progress(Progress {
                from: get_offset(frame)?,
                high_watermark: get_offset(frame)?,
                log_start: get_offset(frame)?,
                epoch_start: get_offset(frame)?,
                deletion: match get_epoch(frame)? {
                    Some(epoch) => Some(EpochOffset { epoch, offset: get_offset(frame)? }),
                    None => None,
                },
                throttled: get_flag(frame)?,
            }),
            DIVERGED => {
                Response::Diverged(EpochOffset { epoch: LeaderEpoch(frame.try_get_i32()?), offset: get_offset(frame)? })
            }
            RESTART => Response::Restart(get_offset(frame)?, get_epoch(frame)?),
            REFUSED => Response::Refused,
            other => return Err(FrameError::Type(other)),
        };
        Ok(Down::Response(partition, ToFollower { stamp, response }, batches))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTITION: PartitionId = PartitionId { topic: TopicId(1 << 100), index: 7 };
    const STAMP: Stamp = Stamp { leader_epoch: LeaderEpoch(3), attempt: 1 << 40 };

    fn body(put: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let mut out = Vec::new();
        put(&mut out);
        let mut frame = Bytes::from(out);
        assert_eq!(frame.get_u32() as usize, frame.len());
        frame
    }

    #[test]
    fn reports_round_trip_and_every_cut_is_an_error() {
        let ack = Ack { end: Offset(9), saved_start: Offset(2), reached_epoch: true, has_readers: false };
        let open = |last_epoch| Report::Open { end: Offset(5), last_epoch, has_open_transactions: false };
        for report in [open(None), open(Some(LeaderEpoch(0))), Report::Ack(ack)] {
            let message = ToLeader { stamp: STAMP, report };
            let frame = body(|out| put_report(out, PARTITION, message));
            assert_eq!(Up::decode(frame.clone()).unwrap(), Up::Report(PARTITION, message));
            assert!((0..frame.len()).all(|cut| Up::decode(frame.slice(..cut)).is_err()));
        }
    }

    #[test]
    fn open_transactions_are_one_more_byte() {
        let [without, with] = [false, true].map(|has_open_transactions| {
            let report = Report::Open { end: Offset(5), last_epoch: None, has_open_transactions };
            let frame = body(|out| put_report(out, PARTITION, ToLeader { stamp: STAMP, report }));
            assert_eq!(Up::decode(frame.clone()).unwrap(), Up::Report(PARTITION, ToLeader { stamp: STAMP, report }));
            frame
        });
        assert_eq!(with[..with.len() - 1], without);
    }

    #[test]
    fn responses_round_trip_with_their_batches() {
        let [from, high_watermark, log_start, epoch_start] = [4, 3, 1, 2].map(Offset);
        let diverged = EpochOffset { epoch: LeaderEpoch(2), offset: from };
        let progress = |deletion| {
            Response::Progress(Progress { from, high_watermark, log_start, epoch_start, deletion, throttled: true })
        };
        let restart = Response::Restart(from, Some(diverged.epoch));
        for response in
            [progress(None), progress(Some(diverged)), Response::Diverged(diverged), restart, Response::Refused]
        {
            let message = ToFollower { stamp: STAMP, response };
            let frame = body(|out| {
                put_response(out, PARTITION, message, 5);
                out.put_slice(b"batch");
            });
            assert_eq!(Down::decode(frame).unwrap(), Down::Response(PARTITION, message, Bytes::from_static(b"batch")));
        }
    }

    #[test]
    fn garbage_is_never_taken_for_a_handshake_and_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let frame: Bytes = (0..random.usize(..80)).map(|_| random.u8(..) >> random.u8(..8)).collect();
            let _ = (Up::decode(frame.clone()), Down::decode(frame.clone()));
            assert!(get_handshake::<Hello>(&frame).is_err());
        }
    }
}
