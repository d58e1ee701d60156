//! Connections that have not logged in yet.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

const MOST: usize = 1024;

/// One listener's. When there are too many the oldest is dropped, so that those who connect and say nothing can
/// neither use up `max.connections` nor keep out a client that logs in promptly.
pub struct PendingLogins {
    waiting: Mutex<BTreeMap<u64, oneshot::Sender<()>>>,
    most: usize,
}

struct Place<'a>(&'a PendingLogins, u64);

impl PendingLogins {
    /// For a listener that has room for this many connections, of which they may take half.
    pub fn within(connections: usize) -> Self {
        Self { waiting: Mutex::default(), most: (connections / 2).clamp(1, MOST) }
    }

    /// Counts as pending until it is dropped, and returns if it must make room for a newer one.
    pub(super) async fn displaced(&self) {
        let (sender, dropped) = oneshot::channel();
        let _place = {
            let mut all = self.waiting.lock();
            let number = all.last_key_value().map_or(0, |(last, _)| last + 1);
            all.insert(number, sender);
            if all.len() > self.most {
                all.pop_first();
            }
            Place(self, number)
        };
        let _ = dropped.await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_the_oldest_makes_room() {
        let pending_logins = PendingLogins::within(usize::MAX);
        let mut waiting = Vec::from_iter((0..=MOST).map(|_| pending_logins.displaced().boxed()));
        assert!(waiting.iter_mut().all(|one| one.now_or_never().is_none()));
        let displaced = Vec::from_iter((0..=MOST).filter(|&index| (&mut waiting[index]).now_or_never().is_some()));
        assert_eq!(displaced, [0]);
        drop(waiting);
        assert!(pending_logins.waiting.lock().is_empty());
    }
}
