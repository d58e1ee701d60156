//! Just enough of a Kafka client to set a benchmark up.

use std::collections::BTreeSet;
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use paceline_wire::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsPartition,
    ListOffsetsRequest, ListOffsetsTopic, MetadataRequest, MetadataRequestTopic, MetadataResponse, Request,
    decode_response, encode_request,
};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

pub const CLIENT_ID: &str = "paceline-bench";
const PATIENCE: Duration = Duration::from_secs(120);
const READ_AHEAD_BYTES: usize = 128 << 10;

pub fn connect(address: &str) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Reads one frame, with its length prefix, into `frame`.
pub fn read_frame(stream: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    frame.resize(4 + u32::from_be_bytes(prefix) as usize, 0);
    frame[..4].copy_from_slice(&prefix);
    stream.read_exact(&mut frame[4..])
}

fn call<R: Request>(address: &str, version: i16, request: &R) -> Result<R::Response> {
    let (mut stream, mut frame) = (connect(address)?, Vec::new());
    encode_request(&mut frame, 0, CLIENT_ID, version, request);
    stream.write_all(&frame)?;
    read_frame(&mut stream, &mut frame)?;
    Ok(decode_response(&Bytes::from(frame).slice(4..), version)?.1)
}

/// Tries until it works.
pub fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
}

/// A topic, by default with three replicas.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// The address of each partition's leader.
    pub leaders: Vec<String>,
    /// How to encrypt the connections to those addresses.
    pub tls: Option<Arc<ClientConfig>>,
}

/// A connection, plain or encrypted.
pub trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

/// By itself rustls makes a system call for every 4 KiB, while a plain connection reads a whole frame with one.
struct ReadAhead(BufReader<TcpStream>);

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for ReadAhead {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Topic {
    pub fn led_by(name: &str, leaders: Vec<String>) -> Self {
        Topic { name: name.to_owned(), leaders, tls: None }
    }

    pub fn connect(&self, partition: usize) -> Result<Box<dyn Duplex>> {
        let tcp = connect(&self.leaders[partition])?;
        let Some(tls) = &self.tls else { return Ok(Box::new(tcp)) };
        let session = ClientConnection::new(tls.clone(), tcp.peer_addr()?.ip().into())?;
        Ok(Box::new(StreamOwned::new(session, ReadAhead(BufReader::with_capacity(READ_AHEAD_BYTES, tcp)))))
    }

    pub fn create(bootstrap: &str, name: &str, partitions: i32, config: &[(&str, &str)]) -> Result<Self> {
        Self::create_with(bootstrap, name, (partitions, 3), config)
    }

    pub fn create_with(
        bootstrap: &str,
        name: &str,
        (partitions, replicas): (i32, u8),
        config: &[(&str, &str)],
    ) -> Result<Self> {
        let entry =
            |&(name, value): &(&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: partitions,
            replication_factor: replicas.into(),
            configs: config.iter().map(entry).collect(),
            ..Default::default()
        };
        for result in call(bootstrap, 4, &CreateTopicsRequest { topics: vec![topic], ..Default::default() })?.topics {
            ensure!(result.error_code.is_ok(), "creating {name}: {} {:?}", result.error_code, result.error_message);
        }
        let topic = Self::find_with(bootstrap, name, replicas.into())?;
        patiently(|| topic.records()).map(|_| topic)
    }

    /// Waits until every leader knows that all three replicas are in sync.
    pub fn find(bootstrap: &str, name: &str) -> Result<Self> {
        Self::find_with(bootstrap, name, 3)
    }

    fn find_with(bootstrap: &str, name: &str, replicas: usize) -> Result<Self> {
        patiently(|| {
            let leaders = leaders(bootstrap, name, replicas)?;
            let mut distinct = leaders.clone();
            distinct.sort();
            distinct.dedup();
            for leader in distinct {
                ensure!(
                    self::leaders(&leader, name, replicas)? == leaders,
                    "the brokers disagree on the leaders of {name}"
                );
            }
            Ok(Topic::led_by(name, leaders))
        })
    }

    /// The sum of its partitions' high watermarks.
    pub fn records(&self) -> Result<i64> {
        let mut total = 0;
        for leader in BTreeSet::from_iter(&self.leaders) {
            let led = (0..).zip(&self.leaders).filter(|(_, address)| *address == leader);
            let partitions = led.map(|(partition_index, _)| ListOffsetsPartition {
                partition_index,
                timestamp: -1,
                ..Default::default()
            });
            let topics = vec![ListOffsetsTopic { name: (&self.name).into(), partitions: partitions.collect() }];
            let listed = call(leader, 5, &ListOffsetsRequest { replica_id: -1, topics, ..Default::default() })?;
            for partition in listed.topics.iter().flat_map(|topic| &topic.partitions) {
                ensure!(partition.error_code.is_ok(), "{}: {}", self.name, partition.error_code);
                total += partition.offset;
            }
        }
        Ok(total)
    }

    pub fn delete(self, bootstrap: &str) -> Result<()> {
        let request = DeleteTopicsRequest { topic_names: vec![self.name.into()], timeout_ms: 60_000, topics: vec![] };
        call(bootstrap, 3, &request).map(drop)
    }
}

/// The address of each partition's leader, if every partition has one and at least `in_sync` replicas in sync.
pub fn leaders(address: &str, topic: &str, in_sync: usize) -> Result<Vec<String>> {
    let topics = Some(vec![MetadataRequestTopic { name: Some(topic.into()), ..Default::default() }]);
    let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
    let MetadataResponse { brokers, mut topics, .. } = call(address, 4, &request)?;
    let mut partitions = match topics.pop() {
        Some(found) if found.error_code.is_ok() => found.partitions,
        _ => bail!("{address} does not know {topic}"),
    };
    partitions.sort_by_key(|partition| partition.partition_index);
    let leaders = partitions.iter().map(|partition| {
        let leader = brokers.iter().find(|broker| broker.node_id == partition.leader_id);
        let leader = leader.filter(|_| partition.isr_nodes.len() >= in_sync);
        let leader = leader.with_context(|| format!("{topic}-{} is not in sync", partition.partition_index))?;
        Ok(format!("{}:{}", leader.host, leader.port))
    });
    leaders.collect()
}
