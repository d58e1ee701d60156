//! The controller's events as lines for people, without a flood when thousands of partitions change.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use paceline_controller::{ElectionKind, Event};
use tokio::sync::broadcast;

const WINDOW: Duration = Duration::from_secs(1);
/// Of one reason, in one window. The rest are logged at debug level, and summed up in one line.
const LINES: u32 = 20;

/// One line of the controller's log, which also suits a Kubernetes event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// One word in camel case.
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
    /// It is about one partition or topic, so there may be many like it.
    pub per_partition: bool,
}

pub(crate) struct Notices {
    subscribers: broadcast::Sender<Notice>,
    windows: BTreeMap<&'static str, Window>,
}

struct Window {
    opened: Instant,
    events: u32,
    first_left_out: Option<Notice>,
}

impl Notices {
    pub fn new(subscribers: broadcast::Sender<Notice>) -> Self {
        Self { subscribers, windows: BTreeMap::new() }
    }

    pub fn tell(&mut self, event: &Event) {
        let (reason, per_partition) = classify(event);
        let notice = || Notice { reason, warning: event.is_warning(), message: event.to_string(), per_partition };
        let fresh = || Window { opened: Instant::now(), events: 0, first_left_out: None };
        let window = self.windows.entry(reason).or_insert_with(fresh);
        window.events += 1;
        if window.events <= LINES {
            self.publish(notice());
        } else {
            window.first_left_out.get_or_insert_with(notice);
            tracing::debug!(reason, "{event}");
        }
    }

    pub fn flush(&mut self) {
        self.flush_at(Instant::now());
    }

    fn flush_at(&mut self, now: Instant) {
        let ended: Vec<_> = self.windows.extract_if(.., |_, window| window.opened + WINDOW <= now).collect();
        for (_, Window { events, first_left_out, .. }) in ended {
            if let Some(example) = first_left_out {
                let message = format!("{} more, such as: {}", events - LINES, example.message);
                self.publish(Notice { message, per_partition: false, ..example });
            }
        }
    }

    fn publish(&self, notice: Notice) {
        if notice.warning {
            tracing::warn!(reason = notice.reason, "{}", notice.message);
        } else {
            tracing::info!(reason = notice.reason, "{}", notice.message);
        }
        let _ = self.subscribers.send(notice);
    }
}

fn classify(event: &Event) -> (&'static str, bool) {
    match event {
        Event::Active { .. } => ("ControllerActive", false),
        Event::RebuildStarted { .. } => ("RebuildStarted", false),
        Event::Rebuilt { .. } => ("Rebuilt", false),
        Event::StoreBehind => ("StoreBehind", false),
        Event::StoreCaughtUp => ("StoreCaughtUp", false),
        Event::VotersMissing => ("VotersMissing", false),
        Event::FormatRaised(_) => ("FormatRaised", false),
        Event::BrokerRegistered { .. } => ("BrokerRegistered", false),
        Event::BrokerRefused { .. } => ("BrokerRefused", false),
        Event::BrokerFenced { .. } => ("BrokerFenced", false),
        Event::BrokerUnfenced(_) => ("BrokerUnfenced", false),
        Event::BrokerStopping(_) => ("BrokerStopping", false),
        Event::BrokerRemoved(_) => ("BrokerRemoved", false),
        Event::VolumesDiscarded(_) => ("VolumesDiscarded", false),
        Event::Volume { .. } => ("VolumeChanged", false),
        Event::Reassignment { .. } => ("ReassignmentChanged", false),
        // Too grave to be filtered out with the routine ones.
        Event::Elected { kind: ElectionKind::Unclean, .. } => ("UncleanElection", false),
        Event::Elected { .. } => ("LeaderElected", true),
        Event::Offline { .. } => ("PartitionOffline", true),
        Event::IsrChanged { .. } => ("IsrChanged", true),
        Event::TopicCreated(_) => ("TopicCreated", true),
        Event::TopicDeleted(_) => ("TopicDeleted", true),
        Event::Moved { .. } => ("PartitionMoved", true),
    }
}

#[cfg(test)]
mod tests {
    use paceline_controller::{Cause, PartitionName};
    use paceline_protocol::BrokerId;

    use super::*;

    #[test]
    fn ten_thousand_partitions_take_a_screenful_and_hide_nothing_else() {
        let (sender, mut receiver) = broadcast::channel(100);
        let mut notices = Notices::new(sender);
        for index in 0..10_000 {
            let partition = PartitionName { topic: "orders".into(), index };
            notices.tell(&Event::Offline { partition, cause: Cause::SessionExpired });
        }
        notices.tell(&Event::BrokerUnfenced(BrokerId(1)));
        notices.flush_at(Instant::now() + WINDOW);
        let lines: Vec<_> = std::iter::from_fn(|| receiver.try_recv().ok()).map(|notice| notice.message).collect();
        assert_eq!(lines.len(), 22);
        assert!(lines[20].contains("broker 1"));
        assert!(lines[21].starts_with("9980 more, such as: orders-20 "), "{}", lines[21]);
    }
}
