//! Connections as TCP gives them: each delivers in order until it breaks, and any can overtake any other.

use std::collections::BTreeMap;

use bytes::Bytes;
use paceline_protocol::Moment;
use paceline_protocol::control::{ToBroker, ToController};
use paceline_protocol::query::{Query, Reply};

use crate::cluster::env::{Env, Event, Node};

/// About what a small batch takes on a replication link.
const BATCH_BYTES: u64 = 120;

#[derive(Debug)]
pub struct Packet {
    pub from: Node,
    pub to: Node,
    pub link: u64,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Connect(Port),
    Accepted,
    Refused,
    Closed,
    /// Kafka's protocol, or replication's.
    Bytes(Bytes),
    ToBroker(ToBroker),
    ToController(ToController),
    Query(Query),
    Reply(Reply),
}

/// What a connection to a broker is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Session,
    Queries,
    Replication,
    Kafka,
}

/// One end of a connection.
#[derive(Debug)]
pub struct Link {
    pub id: u64,
    local: Node,
    peer: Node,
    last_arrival: Moment,
    broken: bool,
}

impl Link {
    pub fn new(env: &Env, id: u64, local: Node, peer: Node) -> Self {
        Link { id, local, peer, last_arrival: env.now, broken: false }
    }

    pub fn dial(env: &mut Env, local: Node, peer: Node, greeting: Body) -> Self {
        let id = env.unique();
        let mut link = Link::new(env, id, local, peer);
        link.send(env, greeting);
        link
    }

    pub fn accept(env: &Env, packet: &Packet) -> Self {
        Link::new(env, packet.link, packet.to, packet.from)
    }

    pub fn send(&mut self, env: &mut Env, body: Body) {
        if self.broken {
            return;
        }
        if env.by_chance(env.scenario.losses, 1000) {
            self.broken = true;
            env.count("connections broken");
            for (from, to) in [(self.local, self.peer), (self.peer, self.local)] {
                env.within(1500, Event::Packet(Box::new(Packet { from, to, link: self.id, body: Body::Closed })));
            }
            return;
        }
        let longest = if env.by_chance(env.scenario.delays, 1000) { 50 << env.rng.u32(..7) } else { 4 };
        self.last_arrival = self.last_arrival.max(Moment(env.now.0 + env.rng.u64(1..=longest)));
        if let (Body::Bytes(bytes), Node::Broker(_)) = (&body, self.local)
            && env.is_slow(self.peer)
        {
            self.last_arrival.0 += bytes.len() as u64 / BATCH_BYTES * env.rng.u64(5..60);
        }
        if let Body::ToController(ToController::ChangeIsr(requests)) = &body {
            requests.iter().for_each(|request| env.invite_fault(request.partition));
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
        Body::Connect(_) => Body::Refused,
        _ => Body::Closed,
    };
    Link::accept(env, packet).send(env, body);
}

/// The directions that are cut, with the packets that wait for each to be mended.
#[derive(Debug, Default)]
pub struct Cuts(BTreeMap<(Node, Node), Vec<Packet>>);

impl Cuts {
    pub fn is_cut(&self, from: Node, to: Node) -> bool {
        self.0.contains_key(&(from, to))
    }

    pub fn cut(&mut self, from: Node, to: Node) {
        self.0.entry((from, to)).or_default();
    }

    pub fn mend(&mut self, from: Node, to: Node) -> Vec<Packet> {
        self.0.remove(&(from, to)).unwrap_or_default()
    }

    pub fn all(&self) -> Vec<(Node, Node)> {
        self.0.keys().copied().collect()
    }

    /// Gives the packet back if it gets through.
    pub fn pass(&mut self, packet: Packet) -> Option<Packet> {
        let Some(waiting) = self.0.get_mut(&(packet.from, packet.to)) else { return Some(packet) };
        waiting.push(packet);
        None
    }
}
