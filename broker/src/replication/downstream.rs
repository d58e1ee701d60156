//! The leader's end of a link: accepting it, and taking the follower's reports.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paceline_protocol::PartitionId;
use paceline_replica::{Origin, Report, ToLeader};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::frames::{self, Hello, MAX_SMALL_FRAME_BYTES, Up, Welcome};
use super::{HANDSHAKE_TIMEOUT, Replication, sender};
use crate::platform::Pool;
use crate::platform::net::{Inbox, Outbox, Socket};
use crate::replicas::partition::links::throttle::Spacing;
use crate::replicas::partition::links::{Downstream, Queue};
use crate::replicas::view::View;

const MAX_UNSENT_REFUSALS: usize = 500_000;
const COLD_READS_PER_LINK: usize = 4;

/// A follower gives up on a link much sooner. This only frees what a vanished one has left behind.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// Serves a follower until its link ends.
pub async fn lead(replication: &Arc<Replication>, socket: Socket) -> io::Result<()> {
    let (origin, inbox, outbox) = timeout(HANDSHAKE_TIMEOUT, welcome(replication, socket)).await??;
    let cold_reads = Arc::new(Semaphore::new(COLD_READS_PER_LINK));
    let link = Arc::new(Downstream {
        origin,
        queue: Queue::default(),
        refusals: Mutex::default(),
        cold_reads,
        spacing: Spacing::default(),
    });
    let mut sending = replication.platform.start(Pool::Network, sender::run(replication.clone(), link.clone(), outbox));
    let ended = tokio::select! {
        biased;
        ended = &mut sending => ended.unwrap_or(Ok(())),
        ended = receive(replication, &link, inbox) => ended,
    };
    drop(sending);
    for partition in replication.cache.view().partitions() {
        if let Ok(mut state) = partition.lock()
            && state.links.follower(&link).is_some()
        {
            state.links.followers.retain(|end| !Arc::ptr_eq(&end.link, &link));
            state.input(|replica, context, effects| replica.handle_link_down(context, origin.broker, effects));
        }
    }
    ended
}

async fn welcome(replication: &Replication, socket: Socket) -> io::Result<(Origin, Inbox, Outbox)> {
    let (mut inbox, mut outbox) = socket.split(None);
    let hello: Hello = frames::get_handshake(&inbox.receive(MAX_SMALL_FRAME_BYTES).await?)?;
    let welcome = check(&replication.cache.view(), hello);
    frames::put_handshake(&mut outbox.bytes, &welcome)?;
    outbox.flush().await?;
    welcome.map_err(io::Error::other)?;
    Ok((Origin { broker: hello.follower, epoch: hello.follower_epoch }, inbox, outbox))
}

fn check(view: &View, hello: Hello) -> Welcome {
    let cluster = view.metadata.cluster.id;
    if (hello.cluster, hello.leader) != (cluster, view.me) {
        return Err(format!(
            "this is broker {} of cluster {cluster}, not {} of {}",
            view.me, hello.leader, hello.cluster
        ));
    }
    match view.metadata.brokers.get(&hello.follower).filter(|known| known.epoch > hello.follower_epoch) {
        Some(known) => Err(format!("broker {} has registered again, with epoch {}", hello.follower, known.epoch)),
        None => Ok(()),
    }
}

async fn receive(replication: &Replication, link: &Arc<Downstream>, mut inbox: Inbox) -> io::Result<()> {
    loop {
        take_reports(replication, link, &mut inbox)?;
        timeout(LONGEST_SILENCE, inbox.fill()).await??;
    }
}

fn take_reports(replication: &Replication, link: &Arc<Downstream>, inbox: &mut Inbox) -> io::Result<()> {
    let view = replication.cache.borrow_view();
    while let Some(frame) = inbox.next(MAX_SMALL_FRAME_BYTES)? {
        match Up::decode(frame)? {
            Up::Ping => {}
            Up::Report(id, message) if !take_report(&view, link, id, message) => {
                let mut refusals = link.refusals.lock();
                if refusals.len() == MAX_UNSENT_REFUSALS {
                    return Err(io::Error::other("the follower does not read its answers"));
                }
                refusals.push((id, message.stamp));
                link.queue.wakeup.notify_one();
            }
            Up::Report(..) => {}
            Up::Damaged(id, offset) => {
                if let Some(Ok(state)) = view.partition(id).map(|partition| partition.lock()) {
                    state.log.suspect(offset);
                }
            }
        }
    }
    Ok(())
}

fn take_report(view: &View, link: &Arc<Downstream>, id: PartitionId, message: ToLeader) -> bool {
    let Some(Ok(mut state)) = view.partition(id).map(|partition| partition.lock()) else { return false };
    let (taken, _) =
        state.feed(&[], |replica, context, effects| replica.handle_follower(context, link.origin, message, effects));
    if taken && matches!(message.report, Report::Open { .. }) {
        state.links.attach(link);
    }
    state.settle();
    taken
}
