//! The head's content, apart from how it is stored.

use paceline_protocol::delta::Delta;
use paceline_protocol::encoding::kinds::{STORE_DELTA as DELTA, STORE_HEAD as HEAD, STORE_SNAPSHOT as SNAPSHOT};
use paceline_protocol::encoding::{EncodingError, Format};
use paceline_protocol::metadata::{Metadata, Version};
use serde::{Deserialize, Serialize};

/// A write's cost grows with the object, so past this the decisions are folded into a new snapshot.
const MAX_DELTA_BYTES: usize = 64 << 10;
/// A Secret holds at most 1 MiB.
const CHUNK_BYTES: usize = 700 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    /// That of the snapshot with every delta applied.
    pub version: Version,
    /// The names of the Secrets that hold the snapshot, in order.
    pub chunks: Vec<String>,
}

/// A snapshot's place, and the decisions since.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub pointer: Pointer,
    deltas: Vec<u8>,
}

/// A snapshot in pieces, each with its name.
pub type Chunks = Vec<(String, Vec<u8>)>;

impl Head {
    /// A head for a new snapshot, whose chunks' names start with `prefix`.
    pub fn of_snapshot(metadata: &Metadata, prefix: &str) -> Result<(Self, Chunks), EncodingError> {
        let sealed = SNAPSHOT.seal(metadata.format(), metadata)?;
        let pieces = sealed.chunks(CHUNK_BYTES).enumerate();
        let chunks: Chunks = pieces.map(|(index, piece)| (format!("{prefix}-{index}"), piece.to_vec())).collect();
        let names = chunks.iter().map(|(name, _)| name.clone()).collect();
        Ok((Self { pointer: Pointer { version: metadata.version, chunks: names }, deltas: Vec::new() }, chunks))
    }

    /// This head with one more decision. None if that calls for a new snapshot.
    pub fn with(&self, delta: &Delta, format: Format) -> Result<Option<Self>, EncodingError> {
        let deltas = [&self.deltas[..], &DELTA.seal(format, delta)?].concat();
        let fits = deltas.len() <= MAX_DELTA_BYTES && delta.from == self.pointer.version;
        Ok(fits.then(|| Self { pointer: Pointer { version: delta.to, chunks: self.pointer.chunks.clone() }, deltas }))
    }

    pub fn encode(&self, format: Format) -> Result<Vec<u8>, EncodingError> {
        Ok([&HEAD.seal(format, &self.pointer)?[..], &self.deltas].concat())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, EncodingError> {
        HEAD.unseal_next(bytes).map(|(pointer, deltas)| Self { pointer, deltas: deltas.to_vec() })
    }

    /// The state, given the chunks' bytes end to end.
    pub fn replay(&self, snapshot: &[u8]) -> Result<Metadata, EncodingError> {
        let mut metadata: Metadata = SNAPSHOT.unseal(snapshot)?;
        let mut rest = &self.deltas[..];
        while !rest.is_empty() {
            let delta;
            (delta, rest) = DELTA.unseal_next(rest)?;
            let applied = metadata.apply(&delta);
            applied.map_err(|error| EncodingError::Malformed { name: DELTA.name, cause: error.to_string() })?;
        }
        if metadata.version == self.pointer.version { Ok(metadata) } else { Err(EncodingError::Truncated(HEAD.name)) }
    }
}

#[cfg(test)]
mod tests {
    use paceline_protocol::TopicId;
    use paceline_protocol::delta::Change;

    use super::*;

    fn next(metadata: &mut Metadata) -> Delta {
        let to = Version { sequence: metadata.version.sequence + 1, ..metadata.version };
        let changes = vec![Change::DeleteTopic(TopicId(to.sequence.into()))];
        let delta = Delta { from: metadata.version, to, changes };
        metadata.apply(&delta).unwrap();
        delta
    }

    #[test]
    fn head_replays_its_decisions_and_stays_small() {
        let mut metadata = Metadata::default();
        let (mut head, chunks) = Head::of_snapshot(&metadata, "x").unwrap();
        let mut committed = metadata.clone();
        while let Some(longer) = head.with(&next(&mut metadata), Format::FIRST).unwrap() {
            (head, committed) = (longer, metadata.clone());
        }
        let bytes = head.encode(Format::FIRST).unwrap();
        assert!(committed.tombstones.len() > 100 && bytes.len() < MAX_DELTA_BYTES + 1000);
        assert_eq!(Head::decode(&bytes).unwrap().replay(&chunks[0].1).unwrap(), committed);
    }

    #[test]
    fn head_that_lost_its_last_decision_is_refused() {
        let mut metadata = Metadata::default();
        let (head, chunks) = Head::of_snapshot(&metadata, "x").unwrap();
        let mut head = head.with(&next(&mut metadata), Format::FIRST).unwrap().unwrap();
        head.deltas.clear();
        assert!(matches!(head.replay(&chunks[0].1), Err(EncodingError::Truncated(_))));
    }

    #[test]
    fn state_that_release_0_1_0_stored_is_replayed() {
        let head = Head::decode(include_bytes!("../../../e2e/formats/0.1.0/store/head")).unwrap();
        assert_eq!(head.pointer.chunks, ["main-state-0"]);
        let metadata = head.replay(include_bytes!("../../../e2e/formats/0.1.0/store/main-state-0")).unwrap();
        assert_eq!((metadata.version.sequence, metadata.cluster.next_producer_id), (41, 4000));
        assert_eq!(metadata.topic_named("orders").unwrap().id, TopicId(7));
    }

    #[test]
    fn snapshot_is_in_the_format_of_its_cluster() {
        let mut metadata = Metadata::default();
        metadata.cluster.format = 99;
        assert!(matches!(Head::of_snapshot(&metadata, "x"), Err(EncodingError::Unwritable { format: Format(99), .. })));
    }

    #[test]
    fn large_snapshot_is_split_to_fit_secrets() {
        let mut metadata = Metadata::default();
        metadata.tombstones.extend((0..100_000).map(|_| TopicId(uuid::Uuid::new_v4().as_u128())));
        let (head, chunks) = Head::of_snapshot(&metadata, "x").unwrap();
        assert_eq!(head.pointer.chunks, ["x-0", "x-1", "x-2"]);
        let whole: Vec<u8> = chunks.into_iter().flat_map(|(_, bytes)| bytes).collect();
        assert_eq!(head.replay(&whole).unwrap(), metadata);
    }
}
