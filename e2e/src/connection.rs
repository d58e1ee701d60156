//! A bare Kafka connection, for tests that choose every field and version.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use paceline_wire::{Request, Response, decode_response, encode_request};

use crate::{Cluster, DEADLINE, wait_for};

/// One connection to one broker.
pub struct Connection {
    /// For a test that sends bytes of its own, or wants another timeout.
    pub stream: TcpStream,
    sent: i32,
}

impl Connection {
    pub fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.set_write_timeout(Some(DEADLINE))?;
        Ok(Self { stream, sent: 0 })
    }

    /// Sends a request and returns its answer.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).unwrap()
    }

    /// [`Connection::call`], where the broker may close the connection.
    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let sent = self.send(version, request)?;
        let (answered, response) = self.receive(version)?;
        assert_eq!(answered, sent, "the answer has another correlation ID");
        Ok(response)
    }

    /// Sends a request without waiting, and returns its correlation ID.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<i32> {
        self.sent += 1;
        let mut frame = Vec::new();
        encode_request(&mut frame, self.sent, "paceline-test", version, request);
        self.stream.write_all(&frame)?;
        Ok(self.sent)
    }

    /// The next answer, with its correlation ID.
    pub fn receive<R: Response>(&mut self, version: i16) -> io::Result<(i32, R)> {
        Ok(decode_response(&self.receive_frame()?, version).expect("the answer is malformed"))
    }

    /// The next frame, without its length.
    pub fn receive_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Whether the broker closes the connection before it sends anything more.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.read(&mut [0]) {
            Ok(bytes) => bytes == 0,
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }
}

impl Cluster {
    /// A bare connection to one broker, once it listens.
    pub fn connect(&self, broker: i32) -> Connection {
        wait_for(&format!("broker {broker} to listen"), || Connection::open(&self.address(broker)))
    }
}
