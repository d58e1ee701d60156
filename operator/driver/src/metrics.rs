//! The cluster's metrics, as its controller sees it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use paceline_controller::{CommitResult, ElectionKind, Event, Phase};
use paceline_protocol::encoding::Format;
use paceline_protocol::metadata::GROUPS_TOPIC;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::mirror::{self, MirrorStatus};
use paceline_protocol::query::{GroupLag, Query, Reply};
use paceline_protocol::report::{BrokerPhase, PartitionCounts, Report, RollPhase, WaitKind};
use paceline_protocol::{Offset, PartitionId};
use paceline_rpc::metrics::{Histogram, Labels, Page};
use parking_lot::Mutex;

use crate::Handle;

const ELECTIONS: [ElectionKind; 5] =
    [ElectionKind::Isr, ElectionKind::Elr, ElectionKind::Handoff, ElectionKind::Recovery, ElectionKind::Unclean];
const COMMITS: [(CommitResult, &str); 3] =
    [(CommitResult::Committed, "committed"), (CommitResult::Conflict, "conflict"), (CommitResult::Unknown, "unknown")];

/// What has happened since this controller started. Every series exists from the start, or a rate would miss its
/// first event.
#[derive(Default)]
pub(crate) struct Counters(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    elections: BTreeMap<ElectionKind, Histogram>,
    commits: [u64; COMMITS.len()],
    commit_duration: Histogram,
    isr_shrinks: u64,
    isr_expansions: u64,
    fences: u64,
    moves: u64,
}

impl Counters {
    pub fn commit(&self, result: CommitResult, took: Duration) {
        let mut totals = self.0.lock();
        totals.commit_duration.observe(took);
        for (count, (kind, _)) in totals.commits.iter_mut().zip(COMMITS) {
            *count += u64::from(kind == result);
        }
    }

    pub fn event(&self, event: &Event) {
        let mut totals = self.0.lock();
        match event {
            Event::Elected { kind, took, .. } => totals.elections.entry(*kind).or_default().observe(*took),
            Event::IsrChanged { from, to, .. } => {
                totals.isr_shrinks += u64::from(from.iter().any(|broker| !to.contains(broker)));
                totals.isr_expansions += u64::from(to.iter().any(|broker| !from.contains(broker)));
            }
            Event::BrokerFenced { .. } => totals.fences += 1,
            Event::Moved { .. } => totals.moves += 1,
            _ => {}
        }
    }

    fn write(&self, page: &mut Page) {
        let mut totals = self.0.lock();
        for kind in ELECTIONS {
            let (labels, took): (Labels, _) = (&[("kind", &kind.label())], totals.elections.entry(kind).or_default());
            page.counter("paceline_controller_elections", "Leaders elected.", labels, took.count());
            let help = "From the last sign of the old leader, or the start of a handoff, to the commit.";
            page.histogram("paceline_controller_election_duration_seconds", help, labels, took);
        }
        for (count, (_, result)) in totals.commits.iter().zip(COMMITS) {
            page.counter("paceline_controller_commits", "Writes to the store.", &[("result", &result)], *count);
        }
        let help = "How long writes to the store take.";
        page.histogram("paceline_controller_commit_duration_seconds", help, &[], &totals.commit_duration);
        for (name, help, count) in [
            ("paceline_controller_isr_shrinks", "Changes that took a replica out of an ISR.", totals.isr_shrinks),
            ("paceline_controller_isr_expansions", "Changes that added a replica to an ISR.", totals.isr_expansions),
            ("paceline_controller_fences", "Brokers fenced.", totals.fences),
            ("paceline_controller_moves", "Partitions whose move has completed.", totals.moves),
        ] {
            page.counter(name, help, &[], count);
        }
    }
}

impl Handle {
    /// Adds the cluster's metrics to `page`. It asks the brokers for their groups, which may take a few seconds.
    pub async fn write_metrics(&self, page: &mut Page) {
        let active = self.shared.view.borrow().phase == Phase::Active;
        page.gauge("paceline_controller_active", "1 while this controller decides.", &[], u8::from(active));
        self.shared.counters.write(page);
        let report = self.shared.report.borrow().clone();
        write_waits(page, &report);
        let Ok(metadata) = self.metadata() else { return };
        write_partitions(page, &report);
        write_brokers(page, &report);
        write_work(page, &report);
        write_tenants(page, &report);
        write_mirrors(page, &self.mirrors().await);

        if metadata.topic_named(GROUPS_TOPIC).is_some() {
            write_groups(page, self.group_lags(&metadata).await);
        }
    }

    /// The coordinators do the sums, so that their offsets need not all come here.
    async fn group_lags(&self, metadata: &Metadata) -> Vec<GroupLag> {
        let mut logs = BTreeMap::<PartitionId, Range<Offset>>::new();
        for replica in self.replicas(None).await.into_iter().flat_map(|(_, replicas)| replicas) {
            let log = logs.entry(replica.partition).or_default();
            *log = replica.earliest().max(log.start)..replica.high_watermark.max(log.end);
        }
        let can_sum = metadata.format() >= Format::SECOND;
        let query = if can_sum { Query::GroupLags(logs.clone().into_iter().collect()) } else { Query::Groups };
        let lags = self.survey(query).await.into_iter().flat_map(|(_, reply)| match reply {
            Reply::GroupLags(lags) => lags,
            Reply::Groups(groups) => groups.into_iter().map(|group| group.into_lag(metadata, &logs)).collect(),
            _ => Vec::new(),
        });
        lags.collect()
    }
}

fn states(counts: PartitionCounts) -> [(&'static str, u32); 8] {
    [
        ("offline", counts.offline),
        ("under_min_isr", counts.under_min_isr),
        ("at_min_isr", counts.at_min_isr),
        ("under_replicated", counts.under_replicated),
        ("flapping", counts.flapping),
        ("off_preferred_leader", counts.off_preferred_leader),
        ("racks_violated", counts.racks_violated),
        ("moving", counts.moving),
    ]
}

fn write_partitions(page: &mut Page, report: &Report) {
    page.gauge("paceline_controller_epoch", "Rises with each takeover.", &[], report.controller_epoch);
    let (is_behind, has_standby) = (u8::from(report.store_is_behind), u8::from(report.has_standby));
    page.gauge("paceline_controller_store_behind", "1 while only failovers can be committed.", &[], is_behind);
    page.gauge("paceline_controller_standby", "1 while a standby could take over without the store.", &[], has_standby);
    page.gauge("paceline_cluster_topics", "Topics.", &[], report.topics.len());
    page.gauge("paceline_cluster_partitions", "Partitions.", &[], report.health.counts.partitions);
    for (state, count) in states(report.health.counts) {
        let help = "Partitions in each state. One may be in several.";
        page.gauge("paceline_cluster_partitions_in_state", help, &[("state", &state)], count);
    }
    for topic in &report.topics {
        for (state, count) in states(topic.health.counts).into_iter().filter(|&(_, count)| count > 0) {
            let help = "A topic's partitions in each state that any is in.";
            page.gauge("paceline_topic_partitions_in_state", help, &[("topic", &topic.name), ("state", &state)], count);
        }
        if let Some(bytes) = topic.bytes {
            page.gauge("paceline_topic_size_bytes", "The size of one copy.", &[("topic", &topic.name)], bytes);
        }
    }
}

fn write_brokers(page: &mut Page, report: &Report) {
    for broker in &report.brokers {
        let labels: Labels = &[("broker", &broker.id), ("rack", &broker.rack.as_deref().unwrap_or_default())];
        let up = matches!(broker.state, BrokerPhase::Active | BrokerPhase::Stopping);
        for (name, help, value) in [
            ("paceline_cluster_broker_up", "1 while the broker is registered and not fenced.", u32::from(up)),
            ("paceline_cluster_broker_replicas", "Replicas assigned to the broker.", broker.replicas),
            ("paceline_cluster_broker_leaders", "Partitions that the broker leads.", broker.leaders),
            ("paceline_cluster_broker_out_of_sync_replicas", "Its replicas outside their ISR.", broker.out_of_sync),
            ("paceline_cluster_broker_refilling_replicas", "Its replicas that lost their data.", broker.refilling),
        ] {
            page.gauge(name, help, labels, value);
        }
        for volume in &broker.volumes {
            let labels: Labels = &[("broker", &broker.id), ("volume", &volume.slot)];
            for (name, help, value) in [
                ("paceline_volume_online", "1 unless the volume has failed.", u64::from(volume.online)),
                ("paceline_volume_full", "1 while it refuses writes for lack of room.", u64::from(volume.full)),
                ("paceline_volume_size_bytes", "The size of its file system.", volume.total_bytes),
                ("paceline_volume_free_bytes", "The room left on its file system.", volume.free_bytes),
            ] {
                page.gauge(name, help, labels, value);
            }
        }
    }
    let damaged = report.health.problem(paceline_protocol::report::ProblemKind::Damaged);
    let help = "Partitions with a damaged replica that no peer has repaired yet.";
    page.gauge("paceline_cluster_damaged_partitions", help, &[], damaged.map_or(0, |problem| problem.partitions));
}

fn write_mirrors(page: &mut Page, mirrors: &[MirrorStatus]) {
    use mirror::Phase::{Copying, Failed, Following, Promoted, Promoting};
    for mirror in mirrors {
        let (name, labels): (_, Labels) = (&mirror.name, &[("mirror", &mirror.name)]);
        let is_stuck = mirror.topics.iter().any(|it| it.phase <= Copying && it.message.is_some());
        let is_stalled = !mirror.is_ready() && (is_stuck || mirror.problem.is_some());
        page.gauge("paceline_mirror_stalled", "1 while some topic cannot be copied.", labels, u8::from(is_stalled));
        page.gauge("paceline_mirror_warnings", "Warnings in its status.", labels, mirror.warnings.len());
        for phase in [Copying, Following, Promoting, Promoted, Failed] {
            let count = mirror.topics.iter().filter(|topic| topic.phase == phase).count();
            let labels: Labels = &[("mirror", name), ("phase", &format!("{phase:?}"))];
            page.gauge("paceline_mirror_topics", "A mirror's topics in each phase.", labels, count);
        }
        for (topic, lag) in mirror.topics.iter().filter(|it| it.phase != Promoted).filter_map(|it| Some((it, it.lag?)))
        {
            let help = "How far the copy was last seen to be behind its source.";
            page.gauge("paceline_mirror_lag_offsets", help, &[("mirror", name), ("topic", &topic.name)], lag);
        }
    }
}

fn write_tenants(page: &mut Page, report: &Report) {
    for tenant in &report.tenants {
        let limit = tenant.max_partitions.map(u64::from);
        for (name, help, value) in [
            ("paceline_tenant_users", "A tenant's users.", Some(tenant.users.into())),
            ("paceline_tenant_partitions", "Partitions under its prefixes.", Some(tenant.partitions.into())),
            ("paceline_tenant_max_partitions", "The most that it may have.", limit),
            ("paceline_tenant_size_bytes", "The size of one copy of its topics.", Some(tenant.bytes)),
            (
                "paceline_tenant_produce_quota_bytes",
                "What a user may write to a broker in a second.",
                tenant.produce_quota,
            ),
            (
                "paceline_tenant_fetch_quota_bytes",
                "What a user may read from a broker in a second.",
                tenant.fetch_quota,
            ),
        ] {
            value.into_iter().for_each(|value: u64| page.gauge(name, help, &[("tenant", &tenant.namespace)], value));
        }
    }
}

fn write_waits(page: &mut Page, report: &Report) {
    use WaitKind::*;
    for kind in [Recovery, Takeover, Rebuild, ScaleDown, Registration] {
        let waiting = report.waits.iter().any(|wait| wait.kind == kind);
        let help = "1 while the controller waits for brokers or for a person.";
        page.gauge("paceline_controller_waiting", help, &[("kind", &kind)], u8::from(waiting));
    }
}

fn write_work(page: &mut Page, report: &Report) {
    use RollPhase::*;
    for phase in [Waiting, Paused, HandingOff, Restarting, CatchingUp, Stalled] {
        let current = report.roll.as_ref().is_some_and(|roll| roll.phase == phase);
        page.gauge(
            "paceline_roll_phase",
            "1 for the phase that a roll is in.",
            &[("phase", &phase)],
            u8::from(current),
        );
    }
    let left = report.roll.as_ref().map_or(0, |roll| roll.total.saturating_sub(roll.updated));
    page.gauge("paceline_roll_remaining_brokers", "Brokers that a roll has yet to restart.", &[], left);

    let running = || report.reassignments.iter().filter(|reassignment| reassignment.partitions_moving > 0);
    let bytes: u64 = running().map(|one| one.bytes_total.saturating_sub(one.bytes_done)).sum();
    page.gauge("paceline_reassignments_running", "Reassignments that are moving partitions.", &[], running().count());
    page.gauge("paceline_reassignment_remaining_bytes", "What they have yet to copy.", &[], bytes);
}

fn write_groups(page: &mut Page, groups: Vec<GroupLag>) {
    // While a coordinator changes, two brokers may name the same group, and a repeated series would spoil the page.
    let groups: BTreeMap<_, _> = groups.iter().map(|group| (&group.name, group)).collect();
    for (name, GroupLag { members, lags, .. }) in groups {
        page.gauge("paceline_group_members", "A consumer group's members.", &[("group", name)], *members);
        for (topic, lag) in lags {
            let help = "Offsets from what a group has committed to the high watermark, summed over a topic.";
            page.gauge("paceline_group_lag_offsets", help, &[("group", name), ("topic", &topic)], *lag);
        }
    }
}
