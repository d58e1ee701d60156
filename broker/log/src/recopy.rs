//! Replacing all of a log's compacted part with another replica's, to repair it, or with the object store's.
//!
//! Replicas compact on their own, so a range of one does not fit into another: it may hold a value whose tombstone is
//! gone from here, or lack the tombstone of a value that is still here. The new log takes everything up to the damage
//! and this copy's last purge from one peer, and the rest from the old log. Until the swap the old one is untouched.

use paceline_protocol::{LeaderEpoch, Offset};
use paceline_records::batches;

use crate::error::{LogError, Result};
use crate::repair::Learned;
use crate::transfer::Began;
use crate::{Log, LogConfig, Transfer, Volume};

/// A replica's replacement on its own volume. A restart discards it, and so does [`Transfer::abandon`].
///
/// Call [`Recopy::plan`] under the log's lock. Without it, give [`Recopy::write`] what one peer has for
/// [`Recopy::wanted`], until that is None. The peer must not purge meanwhile. Then go on with [`Recopy::transfer`] as
/// for a move, and end with [`Recopy::swap`].
pub struct Recopy {
    pub transfer: Transfer,
    start: Offset,
    from_peer_to: Offset,
    config: LogConfig,
    learned: Learned,
}

impl Recopy {
    /// `transfer` is a new one on the log's own volume.
    pub fn plan(mut transfer: Transfer, damaged: &Log) -> Recopy {
        transfer.began = Some(Began { purges: damaged.purged.version, cleaned_to: Offset(0) });
        let from_peer_to = damaged.damage.last().map_or(damaged.start, |damage| damage.to).max(damaged.purged.to);
        Recopy { transfer, start: damaged.start, from_peer_to, config: damaged.config, learned: Learned::default() }
    }

    /// As [`Recopy::plan`], with the object store as the peer. The new log begins at `start`, within the remote part.
    /// The store has nothing from `end` on.
    pub fn plan_download(mut transfer: Transfer, log: &Log, start: Offset, end: Offset) -> Recopy {
        transfer.has_remote_part = true;
        let whole = Recopy::plan(transfer, log);
        Recopy { start, from_peer_to: whole.from_peer_to.min(end), ..whole }
    }

    /// The range to ask the peer's [`Log::sound_batches`] for.
    pub fn wanted(&self) -> Option<(Offset, Offset)> {
        Some((self.transfer.log.end().max(self.start), self.from_peer_to)).filter(|(from, to)| from < to)
    }

    /// It waits for the disk.
    pub fn write(&mut self, fetched: &[u8]) -> Result<()> {
        let log = &mut self.transfer.log;
        if log.end() < self.start {
            log.restart_at(self.start)?;
        }
        let (from, own_config) = (log.end(), std::mem::replace(&mut log.config, self.config));
        let appended = log.append(fetched, LeaderEpoch(i32::MAX));
        log.config = own_config;
        appended?;
        log.set_high_watermark(log.end());
        batches(fetched).flatten().for_each(|batch| self.learned.note(&batch.header, from));
        Ok(())
    }

    /// Copies the rest and puts the new log in the place of `damaged`. It waits for the disk. On an error the copy is
    /// gone, and `damaged` is unchanged unless the volume has failed.
    pub fn swap(self, damaged: &mut Log, volume: &Volume) -> Result<()> {
        let Recopy { mut transfer, learned, .. } = self;
        let (rewritten_to, purged_to) = (transfer.log.rewritten_to, transfer.log.purged.to);
        let ready = transfer.catch_up(damaged).and_then(|()| {
            let log = &mut transfer.log;
            log.learn(learned);
            log.rewritten_to = log.rewritten_to.max(rewritten_to);
            log.note_purged(purged_to);
            transfer.sync()
        });
        let (draft, place) = (transfer.log.path().to_owned(), transfer.place.clone());
        drop(transfer);
        let exchanged = ready.and_then(|()| {
            let _saved = damaged.folder.cut();
            // Not every filesystem can do this, and one that cannot has not failed.
            volume.disk.storage().exchange(&draft, &place).map_err(|cause| LogError::Damaged {
                offset: damaged.start,
                cause: format!("its repaired copy cannot take its place: {cause}"),
            })
        });
        exchanged.inspect_err(|_| drop(volume.delete(&draft)))?;
        let disk = &volume.disk;
        let opened = disk
            .sync(volume.path())
            .and_then(|()| Log::open(disk.clone(), place, damaged.id, damaged.config, false, &mut |_| {}));
        // The old log's files have gone from its folder, so only recovery can go on from here.
        let (repaired, _) = opened.or_else(|error| {
            disk.fail();
            disk.check().and(Err(error))
        })?;
        damaged.become_copy(repaired);
        volume.delete(&draft)
    }
}
