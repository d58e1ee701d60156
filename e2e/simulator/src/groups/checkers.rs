//! What a group promises its members. Each looks only at the clients, and never at the coordinator's state.

use std::collections::BTreeMap;

use paceline_wire::ErrorCode;

use super::client::Client;
use super::{Env, Partition};

/// A checker's name, and what it saw.
pub type Violation = (&'static str, String);

/// No two clients read a partition at once.
pub fn owners(env: &Env, clients: &[Client]) -> Result<(), Violation> {
    let mut readers = BTreeMap::new();
    for client in clients {
        for partition in client.reading(env) {
            if let Some(other) = readers.insert(partition, client.index) {
                return Err(("owners", format!("clients {other} and {} both read {partition:?}", client.index)));
            }
        }
    }
    Ok(())
}

/// A late commit does not overwrite the offset of a partition's next owner.
pub fn commits(
    env: &mut Env,
    clients: &[Client],
    (from, partition): (usize, Partition),
    is_accepted: bool,
) -> Result<(), Violation> {
    let rival =
        clients.iter().find(|client| client.index != from && client.reading(env).any(|read| *read == partition));
    match rival {
        Some(rival) if is_accepted => {
            Err(("commits", format!("client {from} commits for {partition:?}, which client {} reads", rival.index)))
        }
        _ => {
            env.note(if rival.is_some() { "late commits refused" } else { "commits" }, (from, partition));
            Ok(())
        }
    }
}

/// A member of the consumer protocol whose session lasts is never told to give up everything, whatever fails over.
pub fn membership(env: &Env, client: &Client, error: ErrorCode) -> Result<(), Violation> {
    if client.has_session(env) { Err(("membership", format!("client {} gets {error}", client.index))) } else { Ok(()) }
}

/// After healing, every partition that somebody subscribes to is read, by a subscriber.
pub fn progress(env: &Env, clients: &[Client]) -> Result<(), Violation> {
    for client in clients {
        let wanted = Vec::from_iter(client.topics().flat_map(|name| env.partitions_of(name)));
        if let Some(unread) =
            wanted.iter().find(|wanted| !clients.iter().any(|it| it.reading(env).any(|read| read == *wanted)))
        {
            return Err(("progress", format!("nobody reads {unread:?}")));
        }
        if let Some(unwanted) = client.reading(env).find(|read| !wanted.contains(read)) {
            return Err(("progress", format!("client {} reads {unwanted:?} without a subscription", client.index)));
        }
    }
    Ok(())
}
