//! What users do with an object store: set it, read everything back, and restore a second cluster from it.

use std::time::Duration;

use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{Configs, GROUPS_TOPIC};
use paceline_protocol::remote::{ObjectStore, RestoreStage};

use super::bucket::{FIRST, SECOND};
use super::checkers::{Restore, Violation, progress};
use super::env::Event;
use super::faults::Fault;
use super::scenario::{Kind, Mode, pick};
use super::world::World;

impl World {
    /// The operator's part, and the moment at which the first cluster may be destroyed.
    pub fn tend_bucket(&mut self) {
        let (mut objects, env) = (self.env.objects.lock(), &self.env);
        objects.faults = if env.has_faults { env.scenario.bucket_faults } else { 0 };
        objects.is_down &= env.has_faults;
        let has_backup = objects.catalog.backup.is_some();
        drop(objects);
        if self.checkers.history.decided.declared.object_store.is_none() {
            let url = if self.policy.restore.is_some() { SECOND } else { FIRST }.to_owned();
            self.command(Command::SetObjectStore(Some(ObjectStore { url, ..ObjectStore::default() })));
        }
        self.change_cleanup_policies();
        if self.checkers.restore.is_none() {
            if has_backup && (self.disaster.is_none() || self.env.by_chance(1, 12)) {
                self.disaster = Some(self.env.objects.lock().clone());
            }
            let verdict = self.checkers.check_bucket(&self.machines, &self.env);
            self.fail_if("remote", verdict);
        }
    }

    pub fn local_retention(&mut self, is_compacted: bool) -> Configs {
        let rng = &mut self.env.rng;
        let choices =
            [("local.retention.bytes", 0), ("local.retention.bytes", 1024), ("local.retention.ms", rng.u32(..900))];
        let (key, value) = pick(rng, &choices);
        let mut config = Configs::from([(key.into(), value.to_string()), ("segment.bytes".into(), "1024".into())]);
        let is_unclean = rng.u32(..if is_compacted { 6 } else { 4 }) == 0;
        config.extend(is_unclean.then(|| ("unclean.leader.election.enable".into(), "true".into())));
        config
    }

    /// Whether the bucket has seen a decision that is lost. Brokers then refuse it, and the user has to restore.
    pub fn is_behind_bucket(&self) -> bool {
        self.checkers.decisions.may_have_lost_one
            && self.env.objects.lock().catalog.check_history(&self.checkers.history.decided).is_err()
    }

    async fn read_all(&mut self) -> Result<(), Violation> {
        for target in Vec::from_iter(self.checkers.history.ids.iter().filter_map(|id| self.target(*id))) {
            self.clients.read_whole(target);
        }
        self.run_until(progress::is_settled).await
    }

    /// Consumers must get to the end of every partition, and the bucket and the compacted logs must catch up.
    pub async fn read_back(&mut self) -> Result<(), Violation> {
        self.read_all().await?;
        self.run_until(progress::is_downloaded).await?;
        self.run_until(progress::is_uploaded).await?;
        let objects = self.env.objects.lock();
        self.env.tally.add("calls that landed and failed", objects.late_writes);
        self.env.tally.add("objects deleted", objects.deletions);
        self.env.tally.add("reads from the bucket", objects.reads);
        objects.violation.clone().map_or(Ok(()), |violation| Err(("remote", violation)))
    }

    /// A new cluster that has nothing of this one but its bucket, as it was at some moment.
    pub fn successor(&mut self, seed: u64, trace: bool) -> Option<World> {
        let mut objects = self.disaster.take()?;
        let catalog = std::mem::take(&mut objects.catalog);
        (objects.own, objects.late_writes, objects.deletions, objects.reads) = (SECOND, 0, 0, 0);
        let mut world = World::new(!seed, trace, Kind::Remote);
        let scenario = &mut world.env.scenario;
        // None of these loses a record.
        scenario.faults =
            vec![Fault::Terminate, Fault::Freeze, Fault::Isolate, Fault::KillOperator, Fault::BucketOutage];
        (scenario.mode, scenario.fault_gap_ms, scenario.aimed_faults) = (Mode::Faults, 1500, 10);
        *world.env.objects.lock() = objects;
        world.policy.restore = Some(FIRST.to_owned());
        world.checkers.restore = Some(Restore {
            history: std::mem::take(&mut self.checkers.history),
            catalog,
            acknowledged: Default::default(),
        });
        world.env.tally = std::mem::take(&mut self.env.tally);
        Some(world)
    }

    /// The second cluster is given the first one's prefix by mistake, and must leave it alone.
    pub async fn run_on_claimed_prefix(&mut self) -> Result<(), Violation> {
        (self.policy.restore, self.checkers.restore) = (None, None);
        self.run_for(Duration::from_secs(4)).await?;
        self.env.count("claimed prefixes refused");
        self.env.objects.lock().violation.clone().map_or(Ok(()), |violation| Err(("remote", violation)))
    }

    pub async fn run_restore(&mut self) -> Result<(), Violation> {
        self.run_until(progress::is_settled).await?;
        self.read_all().await?;
        (self.env.has_faults, self.calm_from) = (true, None);
        self.env.after(0, Event::Write);
        self.env.within(1000, Event::Fault);
        self.run_for(Duration::from_secs(4)).await?;
        self.heal();
        self.run_until(|world| match world.checkers.history.decided.restore_stage() {
            Some(RestoreStage::Done) => progress::is_settled(world),
            stage => Err(format!("the restore is at {stage:?}")),
        })
        .await?;
        self.env.objects.lock().all.retain(|(url, _), _| url != FIRST);
        if self.checkers.history.decided.topic_named(GROUPS_TOPIC).is_some() {
            self.clients.read_copied_offsets("plain");
        }
        self.env.count("restores checked");
        self.read_back().await?;
        self.checkers.finish(&self.machines, &mut self.env)
    }
}
