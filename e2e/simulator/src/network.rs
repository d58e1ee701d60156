//! Connections as TCP gives them: each delivers in order until it breaks, and any can overtake any other.

use std::collections::BTreeMap;

use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::{Moment, PartitionId};
use paceline_replica::{Origin, ToFollower, ToLeader};

use crate::disk::Record;
use crate::env::{Env, Event, Node};

#[derive(Debug)]
pub struct Packet {
    pub from: Node,
    pub to: Node,
    pub link: u64,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    /// An operator dials a broker.
    Connect,
    Accepted,
    Refused,
    Closed,
    ToBroker(ToBroker),
    ToController(ToController),
    /// A follower dials its leader.
    Join(Origin),
    ToLeader(PartitionId, ToLeader),
    ToFollower(PartitionId, ToFollower, Vec<Record>),
}

/// One end of a connection.
#[derive(Debug)]
pub struct Link {
    pub id: u64,
    local: Node,
    pub peer: Node,
    last_arrival: Moment,
    broken: bool,
}

impl Link {
    pub fn dial(env: &mut Env, local: Node, peer: Node, greeting: Body) -> Self {
        let mut link = Link { id: env.unique(), local, peer, last_arrival: env.now, broken: false };
        link.send(env, greeting);
        link
    }

    pub fn accept(env: &Env, packet: &Packet) -> Self {
        Link { id: packet.link, local: packet.to, peer: packet.from, last_arrival: env.now, broken: false }
    }

    pub fn send(&mut self, env: &mut Env, body: Body) {
        if self.broken {
            return;
        }
        if env.mishap(env.scenario.losses, 1000) {
            self.broken = true;
            env.count("connections broken");
            for (from, to) in [(self.local, self.peer), (self.peer, self.local)] {
                env.within(1500, Event::Packet(Box::new(Packet { from, to, link: self.id, body: Body::Closed })));
            }
            return;
        }
        let longest = if env.mishap(env.scenario.delays, 1000) { 50 << env.rng.u32(..7) } else { 4 };
        self.last_arrival = self.last_arrival.max(Moment(env.now.0 + env.rng.u64(1..=longest)));
        if let Body::ToFollower(_, _, records) = &body
            && env.is_slow(self.peer)
        {
            self.last_arrival.0 += records.len() as u64 * env.rng.u64(5..60);
        }
        let packet = Packet { from: self.local, to: self.peer, link: self.id, body };
        env.at(self.last_arrival, Event::Packet(Box::new(packet)));
    }

    pub fn close(mut self, env: &mut Env) {
        self.send(env, Body::Closed);
    }
}

/// Answers a packet that belongs to no connection, as a kernel does.
pub fn reset(env: &mut Env, packet: &Packet) {
    let body = match packet.body {
        Body::Closed | Body::Refused => return,
        Body::Connect => Body::Refused,
        _ => Body::Closed,
    };
    Link::accept(env, packet).send(env, body);
}

/// The directions that are cut, with the packets that wait for each to be mended.
#[derive(Debug, Default)]
pub struct Cuts(BTreeMap<(Node, Node), Vec<Packet>>);

impl Cuts {
    pub fn cut(&mut self, from: Node, to: Node) {
        self.0.entry((from, to)).or_default();
    }

    pub fn mend(&mut self, from: Node, to: Node) -> Vec<Packet> {
        self.0.remove(&(from, to)).unwrap_or_default()
    }

    pub fn all(&self) -> Vec<(Node, Node)> {
        self.0.keys().copied().collect()
    }

    pub fn separate(&self, one: Node, other: Node) -> bool {
        self.0.contains_key(&(one, other)) || self.0.contains_key(&(other, one))
    }

    /// Gives the packet back if it gets through.
    pub fn pass(&mut self, packet: Packet) -> Option<Packet> {
        let Some(waiting) = self.0.get_mut(&(packet.from, packet.to)) else { return Some(packet) };
        waiting.push(packet);
        None
    }
}
