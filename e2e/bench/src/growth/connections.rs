//! Connections that stay open, and can have many requests under way.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use bytes::Bytes;
use paceline_wire::{ErrorCode, FindCoordinatorRequest, Request, Str, decode_response, encode_request};

use crate::client::{CLIENT_ID, connect, patiently, read_frame};

/// Fewer than the unanswered requests at which a broker stops reading.
const IN_FLIGHT: usize = 100;
pub const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;

/// A request, and the version in which the benchmarks send it.
pub trait Versioned: Request {
    const VERSION: i16;
}

pub fn check(code: ErrorCode) -> Result<()> {
    Ok(if code.is_ok() { Ok(()) } else { Err(code) }?)
}

pub struct Connection(TcpStream);

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        connect(address).map(Connection)
    }

    pub fn send<'a, R: Versioned + 'a>(&mut self, requests: impl IntoIterator<Item = &'a R>) -> Result<()> {
        let mut frames = Vec::new();
        requests.into_iter().for_each(|request| encode_request(&mut frames, 0, CLIENT_ID, R::VERSION, request));
        Ok(self.0.write_all(&frames)?)
    }

    /// The answer to the oldest request that has had none.
    pub fn receive<R: Versioned>(&mut self) -> Result<R::Response> {
        let mut frame = Vec::new();
        read_frame(&mut self.0, &mut frame)?;
        Ok(decode_response(&Bytes::from(frame).slice(4..), R::VERSION)?.1)
    }

    pub fn call<R: Versioned>(&mut self, request: &R) -> Result<R::Response> {
        self.send([request])?;
        self.receive::<R>()
    }

    /// Whether it is open and has nothing to read.
    pub fn is_waiting(&self) -> Result<bool> {
        self.0.set_nonblocking(true)?;
        let peeked = self.0.peek(&mut [0]);
        self.0.set_nonblocking(false)?;
        Ok(peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
    }
}

/// One connection to each broker that it has called. After an error, answers may be out of step: make a new one.
pub struct Client {
    pub bootstrap: String,
    connections: BTreeMap<String, Connection>,
}

impl Client {
    pub fn new(bootstrap: String) -> Self {
        Client { bootstrap, connections: BTreeMap::new() }
    }

    fn connection(&mut self, address: &str) -> Result<&mut Connection> {
        let connection = self.connections.remove(address).map_or_else(|| Connection::open(address), Ok)?;
        Ok(self.connections.entry(address.into()).or_insert(connection))
    }

    pub fn call<R: Versioned>(&mut self, address: &str, request: &R) -> Result<R::Response> {
        self.connection(address)?.call(request)
    }

    /// For a request that any broker answers.
    pub fn call_any<R: Versioned>(&mut self, request: &R) -> Result<R::Response> {
        self.call(&self.bootstrap.clone(), request)
    }

    /// Sends each request to its address, many at a time, and returns the answers in order.
    pub fn call_all<'a, R: Versioned>(
        &mut self,
        requests: impl IntoIterator<Item = (&'a String, R)>,
    ) -> Result<Vec<R::Response>> {
        let (mut requests, mut answers) = (requests.into_iter().peekable(), Vec::new());
        while requests.peek().is_some() {
            let some = Vec::from_iter(requests.by_ref().take(IN_FLIGHT));
            let mut by_address = BTreeMap::<_, Vec<_>>::new();
            some.iter().for_each(|(address, request)| by_address.entry(*address).or_default().push(request));
            for (address, requests) in by_address {
                self.connection(address)?.send(requests)?;
            }
            for (address, _) in &some {
                answers.push(self.connection(address)?.receive::<R>()?);
            }
        }
        Ok(answers)
    }

    /// The address of each key's coordinator. `key_type` is [`GROUP`] or [`TRANSACTION`].
    pub fn coordinators(&mut self, key_type: i8, keys: &[Str]) -> Result<Vec<String>> {
        let request = FindCoordinatorRequest { key_type, coordinator_keys: keys.into(), ..Default::default() };
        // The first request has the internal topic created.
        let found = patiently(|| {
            let found = Connection::open(&self.bootstrap)?.call(&request)?.coordinators;
            found.iter().try_for_each(|coordinator| check(coordinator.error_code)).map(|()| found)
        })?;
        ensure!(found.iter().map(|coordinator| &coordinator.key).eq(keys), "FindCoordinator names other keys");
        Ok(found.iter().map(|coordinator| format!("{}:{}", coordinator.host, coordinator.port)).collect())
    }

    pub fn coordinator(&mut self, key_type: i8, key: &Str) -> Result<String> {
        Ok(self.coordinators(key_type, std::slice::from_ref(key))?.concat())
    }
}
