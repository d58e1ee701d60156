//! Checks every message against the kafka-protocol crate, and the decoder against bad input.

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as oracle;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request as OracleRequest};

use crate::*;

/// The randomness and the version that a message is filled for.
pub(crate) struct Source {
    rng: fastrand::Rng,
    pub version: i16,
    flexible: bool,
    pub forbid_null: bool,
}

impl Source {
    fn new(key: ApiKey, version: i16, seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), version, flexible: key.is_flexible(version), forbid_null: false }
    }

    pub fn wants_tagged(&mut self) -> bool {
        self.flexible && self.rng.bool()
    }

    /// Now and then long enough to need a second byte in a compact length.
    fn text(&mut self) -> String {
        let length = if self.rng.u8(..20) == 0 { 200 } else { self.rng.usize(..6) };
        (0..length).map(|_| self.rng.lowercase()).collect()
    }
}

pub(crate) trait Random {
    fn random(source: &mut Source) -> Self;
}

macro_rules! random {
    ($($type:ty: |$source:ident| $value:expr;)*) => {$(
        impl Random for $type {
            fn random($source: &mut Source) -> Self {
                $value
            }
        }
    )*};
}

random! {
    bool: |source| source.rng.bool();
    i8: |source| source.rng.i8(..);
    i16: |source| source.rng.i16(..);
    u16: |source| source.rng.u16(..);
    f64: |source| source.rng.i32(..).into();
    i32: |source| source.rng.i32(..);
    i64: |source| source.rng.i64(..);
    u128: |source| source.rng.u128(..);
    ErrorCode: |source| ErrorCode(source.rng.i16(1000..));
    Str: |source| source.text().into();
    Bytes: |source| source.text().into();
    Records: |source| Records::Bytes(source.text().into());
}

impl<T: Random> Random for Option<T> {
    fn random(source: &mut Source) -> Self {
        (std::mem::take(&mut source.forbid_null) || source.rng.u8(..4) > 0).then(|| T::random(source))
    }
}

impl<T: Random> Random for Vec<T> {
    fn random(source: &mut Source) -> Self {
        (0..source.rng.usize(..3)).map(|_| T::random(source)).collect()
    }
}

/// The checks for one API, each for a version and a seed.
pub(crate) struct Subject {
    key: ApiKey,
    /// The differential test has Kafka itself read and write later ones.
    oracle_max_version: i16,
    compare: fn(i16, u64),
    damage: fn(i16, u64),
}

impl Subject {
    pub fn new<Ours, Theirs>() -> Self
    where
        Ours: Request<Response: Random + Debug + PartialEq> + Random + Debug + PartialEq,
        Theirs: OracleRequest<Response: Debug> + Debug,
    {
        assert_eq!(Ours::KEY as i16, Theirs::KEY);
        Self {
            key: Ours::KEY,
            oracle_max_version: Theirs::VERSIONS.max,
            compare: compare::<Ours, Theirs>,
            damage: damage::<Ours>,
        }
    }
}

fn without_prefix(frame: Vec<u8>) -> Bytes {
    assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
    Bytes::from(frame).slice(4..)
}

/// Has the oracle decode a frame and encode it again, and checks that it saw the same values.
fn through_oracle<Header, Body>(frame: Vec<u8>, version: i16, ours: &dyn Debug) -> Bytes
where
    Header: Decodable + Encodable,
    Body: Decodable + Encodable + HeaderVersion + Debug,
{
    let frame = without_prefix(frame);
    let mut rest = frame.clone();
    let context = format!("version {version} of {ours:?}");
    let header = Header::decode(&mut rest, Body::header_version(version)).expect(&context);
    let body = Body::decode(&mut rest, version).expect(&context);
    assert!(rest.is_empty(), "bytes left over in {context}");

    // Equal bytes would not show two fields of one type in each other's place. The oracle also has
    // the fields of versions that are not served, and lacks those of versions that are newer than it.
    let mut theirs = words(&body);
    let (text, later) =
        (format!("{body:?}"), ["topic_id=0", "node_id=-1", "transaction_version=0", "is_cordoned=false"]);
    let is_later = |word: &String| later.contains(&word.as_str()) && !text.contains(word.split('=').next().unwrap());
    for word in words(ours).into_iter().filter(|word| !is_later(word)) {
        let found = theirs.iter().position(|other| *other == word);
        theirs.swap_remove(found.unwrap_or_else(|| panic!("{word} differs in {context}: the oracle has {body:?}")));
    }

    let mut again = BytesMut::new();
    header.encode(&mut again, Body::header_version(version)).expect(&context);
    body.encode(&mut again, version).expect(&context);
    assert_eq!(again, frame, "{context}");
    again.freeze()
}

/// The `field=value` pairs of a debug rendering, without type names, nulls and empty strings.
fn words(value: &dyn Debug) -> Vec<String> {
    let text = format!("{value:?}").replace("error ", "").replace("NONE", "0");
    let mut field = "";
    let mut words = Vec::new();
    for word in text.split([' ', ',', '(', ')', '{', '}', '[', ']']) {
        if let Some(name) = word.strip_suffix(':') {
            field = name;
        } else if let Ok(id) = uuid::Uuid::try_parse(word) {
            words.push(format!("{field}={}", id.as_u128()));
        } else if !["", "\"\"", "b\"\""].contains(&word) && !word.starts_with(char::is_uppercase) {
            words.push(format!("{field}={word}"));
        }
    }
    words
}

fn compare<Ours, Theirs>(version: i16, seed: u64)
where
    Ours: Request<Response: Random + Debug + PartialEq> + Random + Debug + PartialEq,
    Theirs: OracleRequest<Response: Debug> + Debug,
{
    let mut source = Source::new(Ours::KEY, version, seed);
    let (request, mut frame) = (Ours::random(&mut source), Vec::new());
    encode_request(&mut frame, 7, "client", version, &request);
    let mut frame = through_oracle::<oracle::RequestHeader, Theirs>(frame, version, &request);
    let header =
        RequestHeader { api_key: Ours::KEY, api_version: version, correlation_id: 7, client_id: Some("client".into()) };
    assert_eq!(RequestHeader::decode(&mut frame), Ok(header));
    assert_eq!(decode_request(&frame, version), Ok(request));

    let (response, mut frame) = (Ours::Response::random(&mut source), Vec::new());
    encode_response(&mut frame, 7, version, &response);
    let frame = through_oracle::<oracle::ResponseHeader, Theirs::Response>(frame, version, &response);
    assert_eq!(decode_response(&frame, version), Ok((7, response)));
}

fn damage<R: Request + Random>(version: i16, seed: u64) {
    let mut source = Source::new(R::KEY, version, seed);
    let mut frame = Vec::new();
    encode_request(&mut frame, 7, "client", version, &R::random(&mut source));
    let frame = without_prefix(frame);
    let decode =
        |mut frame: Bytes| RequestHeader::decode(&mut frame).and_then(|_| decode_request::<R>(&frame, version));
    let rng = &mut source.rng;
    assert!(decode(frame.slice(..rng.usize(..frame.len()))).is_err(), "a cut {:?} {version} was accepted", R::KEY);

    let mut damaged = frame.to_vec();
    for _ in 0..rng.usize(1..4) {
        damaged[rng.usize(4..frame.len())] = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
    }
    // Whatever is accepted must be something that can be sent on.
    if let Ok(request) = decode(damaged.into()) {
        let mut again = Vec::new();
        encode_request(&mut again, 7, "client", version, &request);
        assert!(decode(without_prefix(again)).is_ok());
    }
    let noise: Bytes = (0..rng.usize(..64)).map(|_| rng.u8(..)).collect();
    let _ = (decode_request::<R>(&noise, version), decode_response::<R::Response>(&noise, version));
}

#[test]
fn every_served_version_agrees_with_the_oracle_in_both_directions() {
    for subject in api::subjects() {
        for version in subject.key.versions().filter(|version| *version <= subject.oracle_max_version) {
            (0..40).for_each(|seed| (subject.compare)(version, seed));
        }
    }
}

#[test]
fn damaged_input_is_refused_or_read_but_never_panics() {
    for subject in api::subjects() {
        for version in subject.key.versions() {
            (0..200).for_each(|seed| (subject.damage)(version, seed));
        }
    }
}

#[test]
fn counts_on_the_wire_are_not_trusted() {
    let huge = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]);
    assert_eq!(decode_request::<MetadataRequest>(&huge, 1), Err(DecodeError::Truncated));

    let count = MAX_REQUEST_ELEMENTS + 1;
    let many: Bytes = [&(count as u32).to_be_bytes()[..], &vec![0; 2 * count]].concat().into();
    assert_eq!(decode_request::<MetadataRequest>(&many, 1), Err(DecodeError::TooManyElements));
}

#[test]
fn filling_the_splices_gives_the_same_frame_as_records_in_memory() {
    let batches = [vec![1; 300], vec![2; 5]];
    let response = |records: fn(&Vec<u8>) -> Records| {
        let current_leader = LeaderIdAndEpoch { leader_id: 1, leader_epoch: 2 };
        let partition = |batch| FetchPartitionData {
            records: records(batch),
            current_leader: current_leader.clone(),
            ..Default::default()
        };
        let topic =
            FetchableTopicResponse { partitions: batches.iter().map(partition).collect(), ..Default::default() };
        FetchResponse { responses: vec![topic], ..Default::default() }
    };
    for version in ApiKey::Fetch.versions() {
        let (mut whole, mut gapped, mut splices) = (vec![9], vec![9], Vec::new());
        encode_response(&mut whole, 1, version, &response(|batch| Records::Bytes(batch.clone().into())));
        encode_response_spliced(
            &mut gapped,
            &mut splices,
            1,
            version,
            &response(|batch| Records::Spliced(batch.len())),
        );
        for (splice, batch) in splices.iter().zip(&batches).rev() {
            assert_eq!(splice.length, batch.len());
            gapped.splice(splice.position..splice.position, batch.iter().copied());
        }
        assert_eq!(gapped, whole);
    }
}

#[test]
fn null_becomes_empty_in_versions_without_null() {
    let mut frame = Vec::new();
    encode_response(&mut frame, 1, 5, &JoinGroupResponse::default());
    let (_, response) = decode_response::<JoinGroupResponse>(&without_prefix(frame), 5).unwrap();
    assert_eq!(response.protocol_name, Some("".into()));
}

#[test]
fn overlong_string_is_cut_between_characters() {
    let mut frame = Vec::new();
    let response = FindCoordinatorResponse { error_message: Some("é".repeat(20_000).into()), ..Default::default() };
    encode_response(&mut frame, 1, 1, &response);
    let (_, response) = decode_response::<FindCoordinatorResponse>(&without_prefix(frame), 1).unwrap();
    assert_eq!(response.error_message.unwrap().len(), 32_766);
}
