//! Who produces, consumes, connects and is throttled.
//!
//! Each connection counts for itself, so serving a request takes no lock. Its counts join the sums of its user, client
//! ID, listener and tenant when someone looks, or when it ends.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paceline_protocol::tenants::MAX_TENANTS;
use paceline_protocol::traffic::{Dimension, Usage};
use paceline_rpc::metrics::{Labels, Page};
use parking_lot::Mutex;

const MAX_NAME_BYTES: usize = 128;
/// Past this many names without a connection, they are forgotten.
const MAX_IDLE_NAMES: usize = 1000;
/// So many names of each kind have series of their own, and the rest share `OTHERS`.
const MAX_EXPORTED_NAMES: usize = 200;
const MAX_EXPORTED_TOPICS: usize = 1000;
const OTHERS: &str = "(others)";
const MAX_SAMPLED_NAMES: usize = 1000;
const LONGEST_SAMPLE: Duration = Duration::from_secs(20);

/// A label and the names of its five metrics.
macro_rules! family {
    ($label:literal, $part:literal) => {
        (
            $label,
            [
                concat!("paceline_", $part, "_produced_bytes"),
                concat!("paceline_", $part, "_fetched_bytes"),
                concat!("paceline_", $part, "_requests"),
                concat!("paceline_", $part, "_throttled_seconds"),
                concat!("paceline_", $part, "_connections"),
            ],
        )
    };
}

type Family = (&'static str, [&'static str; 5]);

/// In the order of [`Dimension`].
const FAMILIES: [Family; 4] = [
    family!("user", "user"),
    family!("client_id", "client"),
    family!("listener", "listener"),
    family!("tenant", "tenant"),
];
const TOPIC_FAMILY: Family = family!("topic", "topic");

/// Each topic has its counters with it, and they end when it does.
pub type Topics = [(Arc<str>, Arc<Counters>)];

/// Those of one connection or one topic.
#[derive(Debug, Default)]
pub struct Counters {
    pub produced_bytes: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub requests: AtomicU64,
    throttled_micros: AtomicU64,
}

impl Counters {
    pub fn add_throttled(&self, wait: Duration) {
        if !wait.is_zero() {
            self.throttled_micros.fetch_add(wait.as_micros() as u64, Relaxed);
        }
    }

    fn usage(&self, read: impl Fn(&AtomicU64) -> u64) -> Usage {
        Usage {
            produced_bytes: read(&self.produced_bytes),
            fetched_bytes: read(&self.fetched_bytes),
            requests: read(&self.requests),
            throttled_micros: read(&self.throttled_micros),
            connections: 0,
        }
    }
}

/// The sums of one broker.
#[derive(Default)]
pub struct Traffic(Mutex<State>);

#[derive(Default)]
struct State {
    tables: [Table; 4],
    open: HashMap<u64, Open>,
    next_key: u64,
}

struct Open {
    names: [Arc<str>; 4],
    counters: Arc<Counters>,
}

#[derive(Default)]
struct Table {
    rows: HashMap<Arc<str>, Row>,
    idle: usize,
    exported: usize,
    /// Of the rows that were not exported.
    forgotten: Usage,
}

struct Row {
    usage: Usage,
    is_exported: bool,
}

/// A connection's counts go to these names until this is dropped.
pub struct Account {
    traffic: Arc<Traffic>,
    key: u64,
}

impl Traffic {
    /// `names` are a user, a client ID, a listener and a tenant, which is empty if it has none.
    pub fn open(self: &Arc<Self>, names: [&str; 4], counters: Arc<Counters>) -> Account {
        let names = names.map(|name| Arc::from(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]));
        let state = &mut *self.0.lock();
        let [user, client, listener, tenant] = &mut state.tables;
        [user, client, listener]
            .into_iter()
            .zip(&names)
            .for_each(|(table, name)| table.connect(name, MAX_EXPORTED_NAMES));
        if !names[Dimension::Tenant as usize].is_empty() {
            tenant.connect(&names[Dimension::Tenant as usize], MAX_TENANTS);
        }
        state.next_key += 1;
        state.open.insert(state.next_key, Open { names, counters });
        Account { traffic: self.clone(), key: state.next_key }
    }

    fn totals(&self, by: Dimension, topics: &Topics) -> HashMap<Arc<str>, Usage> {
        let mut state = self.0.lock();
        state.gather();
        match state.tables.get(by as usize) {
            Some(table) => table.rows.iter().map(|(name, row)| (name.clone(), row.usage)).collect(),
            None => usages(topics).collect(),
        }
    }

    /// The busiest over the next `length`.
    pub async fn sample(&self, by: Dimension, topics: &Topics, length: Duration) -> Vec<(String, Usage)> {
        let before = self.totals(by, topics);
        tokio::time::sleep(length.min(LONGEST_SAMPLE)).await;
        let added = self.totals(by, topics).into_iter();
        let added =
            added.map(|(name, now)| (name.to_string(), now.since(before.get(&name).copied().unwrap_or_default())));
        busiest(added, MAX_SAMPLED_NAMES)
    }

    pub fn write(&self, topics: &Topics, page: &mut Page) {
        for (name, usage) in busiest(usages(topics), MAX_EXPORTED_TOPICS) {
            write_counts(page, &TOPIC_FAMILY, &name, &usage);
        }
        let mut state = self.0.lock();
        state.gather();
        for (table, family) in state.tables.iter().zip(&FAMILIES) {
            let mut others = table.forgotten;
            table.rows.values().filter(|row| !row.is_exported).for_each(|row| others += row.usage);
            let own = table.rows.iter().filter(|(_, row)| row.is_exported).map(|(name, row)| (&**name, row.usage));
            for (name, usage) in own.chain((others != Usage::default()).then_some((OTHERS, others))) {
                write_counts(page, family, name, &usage);
                let (labels, [.., throttled, connections]): (Labels, _) = (&[(family.0, &name)], family.1);
                page.counter(throttled, "Time spent waiting for a quota.", labels, usage.throttled_micros as f64 / 1e6);
                page.gauge(connections, "Open connections.", labels, usage.connections);
            }
        }
    }
}

fn usages(topics: &Topics) -> impl Iterator<Item = (Arc<str>, Usage)> {
    topics.iter().map(|(name, counters)| (name.clone(), counters.usage(|counter| counter.load(Relaxed))))
}

fn busiest<N>(all: impl Iterator<Item = (N, Usage)>, most: usize) -> Vec<(N, Usage)> {
    let mut used = Vec::from_iter(all.filter(|(_, usage)| *usage != Usage::default()));
    used.sort_by_key(|(_, usage)| Reverse(usage.weight()));
    used.truncate(most);
    used
}

fn write_counts(page: &mut Page, (label, [produced, fetched, requests, ..]): &Family, name: &str, usage: &Usage) {
    let labels: Labels = &[(label, &name)];
    page.counter(produced, "Bytes that clients have sent to be written.", labels, usage.produced_bytes);
    page.counter(fetched, "Bytes of records that clients have read.", labels, usage.fetched_bytes);
    page.counter(requests, "Requests.", labels, usage.requests);
}

impl State {
    fn gather(&mut self) {
        self.open.values().for_each(|open| open.add_to(&mut self.tables));
    }
}

impl Open {
    fn add_to(&self, tables: &mut [Table; 4]) {
        let added = self.counters.usage(|counter| counter.swap(0, Relaxed));
        let rows = tables.iter_mut().zip(&self.names).filter_map(|(table, name)| table.rows.get_mut(name));
        rows.for_each(|row| row.usage += added);
    }
}

impl Table {
    fn connect(&mut self, name: &Arc<str>, most_exported: usize) {
        let row = self.rows.entry(name.clone()).or_insert_with(|| {
            let is_exported = self.exported < most_exported && **name != *OTHERS;
            (self.exported, self.idle) = (self.exported + usize::from(is_exported), self.idle + 1);
            Row { usage: Usage::default(), is_exported }
        });
        self.idle -= usize::from(row.usage.connections == 0);
        row.usage.connections += 1;
    }

    fn disconnect(&mut self, name: &str) {
        let Some(row) = self.rows.get_mut(name) else { return };
        row.usage.connections -= 1;
        self.idle += usize::from(row.usage.connections == 0);
        if self.idle > MAX_IDLE_NAMES {
            self.idle = 0;
            for (_, row) in self.rows.extract_if(|_, row| row.usage.connections == 0) {
                if row.is_exported { self.exported -= 1 } else { self.forgotten += row.usage }
            }
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let state = &mut *self.traffic.0.lock();
        if let Some(open) = state.open.remove(&self.key) {
            open.add_to(&mut state.tables);
            state.tables.iter_mut().zip(&open.names).for_each(|(table, name)| table.disconnect(name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_come_and_go_are_bounded_and_the_sums_stay_whole() {
        let traffic = Arc::new(Traffic::default());
        let _steady = traffic.open(["ann", "steady", "plain", ""], Arc::default());
        for number in 0..5500 {
            let counters = Arc::new(Counters::default());
            let _account = traffic.open(["ann", &number.to_string(), "plain", ""], counters.clone());
            counters.requests.fetch_add(2, Relaxed);
        }
        assert_eq!(
            traffic.totals(Dimension::User, &[])["ann"],
            Usage { requests: 11_000, connections: 1, ..Usage::default() }
        );
        let clients = traffic.totals(Dimension::Client, &[]);
        assert!(clients.len() <= MAX_IDLE_NAMES + 1 && clients.contains_key("steady"));
        let mut page = Page::default();
        traffic.write(&[], &mut page);
        assert_eq!(page.finish().matches("\npaceline_client_requests_total").count(), MAX_EXPORTED_NAMES + 1);
    }
}
