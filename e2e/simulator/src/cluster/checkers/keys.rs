//! Every replica of a compacted partition has the last committed value of each key, and no key that was deleted.

use std::collections::BTreeMap;
use std::error::Error;

use paceline_protocol::PartitionId;

use super::history::History;
use super::remote::{Live, live_keys, restorable};
use crate::cluster::env::{Env, index_of};
use crate::cluster::logs;
use crate::cluster::machine::Machine;
use crate::cluster::workload::is_compacted;

fn consume(log: &mut paceline_log::Log) -> Result<Live, Box<dyn Error>> {
    let (mut records, mut from) = (Vec::new(), log.start());
    while let Some(fetched) = log.fetch(from, log.end(), 1 << 20, true).and_then(|lookup| log.resolve(lookup))? {
        let aborted = fetched.aborted.iter().map(|abort| (abort.producer_id, abort.first_offset)).collect();
        let shown =
            logs::read_committed(&fetched.slice.to_bytes()?, aborted)?.into_iter().filter(|(.., is_shown)| *is_shown);
        records.extend(shown.map(|(offset, content, _)| (offset, content)));
        from = fetched.slice.next_offset;
    }
    Ok(live_keys(records))
}

pub fn finish(history: &History, machines: &[Machine], env: &mut Env) -> Result<(), String> {
    compare(machines, env, |id, _| {
        let history = history.committed(id).filter(|history| history.compacted && !history.mirrored)?;
        Some(live_keys(history.shown().map(|(offset, record)| (offset, record.content))))
    })
}

/// Where records were lost there is no model, but the bucket must still give what the replicas have.
pub fn compare_with_bucket(history: &History, machines: &[Machine], env: &mut Env) -> Result<(), String> {
    let (objects, mut restored) = (env.objects.lock(), BTreeMap::new());
    for (id, manifest) in objects.catalog.manifests.iter().filter(|(id, _)| history.committed(**id).is_none()) {
        let leader = history.decided.partition(*id).and_then(|partition| partition.leader);
        let log = leader.and_then(|leader| machines[index_of(leader)].log(*id));
        if history.decided.topic(id.topic).is_some_and(|topic| is_compacted(topic) && !topic.is_internal())
            && log.is_some_and(|log| (log.start, log.end()) == (manifest.start, manifest.end))
        {
            restored.insert(*id, live_keys(restorable(&objects, *id, manifest)?));
        }
    }
    drop(objects);
    env.tally.add("compacted logs compared with the bucket after a loss", restored.len() as u64);
    compare(machines, env, |id, _| restored.get(&id).cloned()).map_err(|found| format!("unlike the bucket, {found}"))
}

pub fn compare(
    machines: &[Machine],
    env: &mut Env,
    model: impl Fn(PartitionId, &Env) -> Option<Live>,
) -> Result<(), String> {
    let mut verdict = Ok(());
    for (machine, process) in machines.iter().filter_map(|machine| Some((machine, machine.process.as_ref()?))) {
        machine.enter(env);
        process.broker.inspect_replicas(|state, _, _| {
            let (broker, id) = (machine.index, state.log.id());
            let Some(expected) = model(id, env) else { return };
            env.count("compacted replicas compared");
            match consume(&mut state.log) {
                Ok(found) if found == expected => {}
                Ok(found) => {
                    let [extra, missing] = [(&found, &expected), (&expected, &found)].map(|(one, other)| {
                        Vec::from_iter(one.values().filter(|at| !other.values().any(|also| also == *at)))
                    });
                    verdict = Err(format!(
                        "broker {broker} has live keys of {id} at {extra:?}, and lacks those at {missing:?}"
                    ));
                }
                Err(error) => verdict = Err(format!("broker {broker} cannot read {id}: {error}")),
            }
        });
    }
    verdict
}
