//! Batches against an independent implementation, and against bad input.
#![allow(clippy::unwrap_used)]

use bytes::{Bytes, BytesMut};
use kafka_protocol::records as oracle;
use paceline_protocol::Offset;
use paceline_protocol::encoding::checksum;
use paceline_records::*;
use proptest::prelude::*;

const NOW: i64 = 1_700_000_000_000;
const ORACLE_CODECS: [oracle::Compression; 5] = {
    use oracle::Compression::*;
    [None, Gzip, Snappy, Lz4, Zstd]
};

fn sample(codec: Codec, records: usize, value_bytes: usize) -> Vec<u8> {
    let mut builder = Builder::new();
    for index in 0..records {
        builder.push(NOW + index as i64 % 3, Some(&[index as u8]), Some(&vec![index as u8; value_bytes]));
    }
    builder.compress(codec).unwrap().0.to_vec()
}

/// Makes the length and the checksum right again, as a faulty or hostile client would.
fn reseal(mut batch: Vec<u8>) -> Bytes {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let sum = checksum(&batch[21..]);
    batch[17..21].copy_from_slice(&sum.to_be_bytes());
    batch.into()
}

fn patched(at: usize, bytes: &[u8]) -> Bytes {
    let mut batch = sample(Codec::None, 3, 5);
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    reseal(batch)
}

fn with_body(codec: Codec, body: &[u8]) -> Bytes {
    reseal([&sample(codec, 3, 5)[..HEADER_BYTES], body].concat())
}

fn refusal(batch: impl Into<Bytes>, rules: Rules) -> BatchError {
    admit(batch.into(), &rules, NOW).unwrap_err()
}

#[test]
fn every_codec_round_trips_through_another_implementation() {
    for (codec, compression) in Codec::ALL.into_iter().zip(ORACLE_CODECS) {
        // Larger than a decompression window and than a Snappy block.
        let mut ours = Bytes::from(sample(codec, 3, 50_000));
        let mut records = oracle::RecordBatchDecoder::decode(&mut ours).unwrap().records;
        assert_eq!(records[2].value.as_deref(), Some(&[2; 50_000][..]), "{codec}");
        records[1].headers.insert("trace".into(), Some(Bytes::from_static(b"abc")));
        let mut theirs = BytesMut::new();
        let options = oracle::RecordEncodeOptions { version: 2, compression };
        oracle::RecordBatchEncoder::encode(&mut theirs, &records, &options).unwrap();
        let theirs = theirs.freeze();
        let (admitted, header) = admit(theirs.clone(), &Rules::default(), NOW).unwrap();
        assert_eq!(admitted.as_ptr(), theirs.as_ptr(), "{codec} was copied");
        assert_eq!((header.codec(), header.records, header.max_timestamp), (Ok(codec), 3, NOW + 2));
        let plain = Batch::parse(&admitted).unwrap().records().unwrap();
        let second = plain.iter().nth(1).unwrap().unwrap();
        assert_eq!((second.offset, second.timestamp, second.key), (Offset(1), NOW + 1, Some(&[1][..])));
        assert_eq!(second.headers().collect::<Vec<_>>(), [(&b"trace"[..], Some(&b"abc"[..]))]);
    }
}

#[test]
fn raw_snappy_is_read_too() {
    let raw = snap::raw::Encoder::new().compress_vec(&sample(Codec::None, 3, 5)[HEADER_BYTES..]).unwrap();
    assert_eq!(admit(with_body(Codec::Snappy, &raw), &Rules::default(), NOW).unwrap().1.records, 3);
}

#[test]
fn inconsistent_batches_are_refused_with_their_cause() {
    let good = sample(Codec::None, 3, 5);
    let counted = |count: i32| {
        let mut batch = patched(57, &count.to_be_bytes()).to_vec();
        batch[23..27].copy_from_slice(&(count - 1).to_be_bytes());
        reseal(batch)
    };
    let marker = Marker { commit: true, coordinator_epoch: 0 }.batch(1, 0, NOW).0;
    for (batch, cause) in [
        (Bytes::copy_from_slice(&good[..good.len() - 1]), "cut short"),
        ([&good[..good.len() - 1], &[9]].concat().into(), "checksum"),
        (good.repeat(2).into(), "only one batch"),
        (patched(16, &[1]), "format version 1"),
        (patched(22, &[5]), "codec is unknown"),
        (patched(22, &[0x10]), "no producer ID"),
        (patched(22, &[0x40]), "only a broker"),
        (patched(43, &7i64.to_be_bytes()), "no sequence"),
        (patched(23, &5i32.to_be_bytes()), "last offset delta"),
        (patched(HEADER_BYTES + 3, &[2]), "do not count up"),
        (counted(2), "more records"),
        (counted(i32::MAX), "fewer records"),
        (Builder::new().finish().0, "no records"),
        (marker, "control batches"),
        (with_body(Codec::Gzip, b"not gzip at all"), "not valid gzip"),
        (with_body(Codec::Snappy, &[0xff, 0xff, 0xff, 0x1f, 0]), "claims more"),
    ] {
        let error = refusal(batch, Rules::default()).to_string();
        assert!(error.contains(cause), "{error:?} should mention {cause:?}");
    }
}

#[test]
fn topic_rules_are_enforced() {
    let mut keyless = Builder::new();
    keyless.push(NOW, None, Some(b"value"));
    let (rules, batch) = (Rules::default(), sample(Codec::Lz4, 3, 5));
    assert_eq!(refusal(keyless.finish().0, Rules { require_keys: true, ..rules }), BatchError::MissingKey { index: 0 });
    assert_eq!(refusal(batch.clone(), Rules { max_bytes: 70, ..rules }).code(), 10);
    assert!(matches!(refusal(batch, Rules { after_max_ms: 1, ..rules }), BatchError::Timestamp { index: 2, .. }));
    let shrunk = sample(Codec::Zstd, 3, 5000);
    assert_eq!(refusal(shrunk, Rules { max_bytes: 1000, codec: Some(Codec::None), ..rules }).code(), 10);
}

#[test]
fn decompression_is_bounded() {
    let megabyte = zstd::bulk::compress(&vec![0xff; 1 << 20], 1).unwrap();
    let bomb = with_body(Codec::Zstd, &megabyte.repeat((MAX_DECOMPRESSED_BYTES >> 20) + 1));
    assert_eq!(Batch::parse(&bomb).unwrap().records().unwrap_err(), BatchError::Inflated);
    assert_eq!(refusal(bomb, Rules::default()), BatchError::Inflated);
}

#[test]
fn rewritten_batches_are_sound() {
    let (fixed, header) = admit(patched(35, &(-1i64).to_be_bytes()), &Rules::default(), NOW).unwrap();
    assert_eq!((header.max_timestamp, &fixed[..]), (NOW + 2, &sample(Codec::None, 3, 5)[..]));
    let rules = Rules { log_append_time: true, codec: Some(Codec::Zstd), ..Rules::default() };
    let (stamped, header) = admit(sample(Codec::Gzip, 3, 5).into(), &rules, 42).unwrap();
    let batch = Batch::parse(&stamped).unwrap();
    assert_eq!((batch.verify(), batch.header, header.codec()), (Ok(()), header, Ok(Codec::Zstd)));
    assert_eq!(batch.records().unwrap().iter().map(|record| record.unwrap().timestamp).collect::<Vec<_>>(), [42; 3]);
}

#[test]
fn marker_is_a_control_record_that_others_read() {
    let marker = Marker { commit: true, coordinator_epoch: 7 };
    let (mut bytes, _) = marker.batch(5, 2, NOW);
    assert_eq!(Batch::parse(&bytes).unwrap().marker(), Ok(Some(marker)));
    let record = oracle::RecordBatchDecoder::decode(&mut bytes).unwrap().records.remove(0);
    assert!(record.control && record.transactional);
    assert_eq!((record.producer_id, record.key.as_deref()), (5, Some(&[0, 0, 0, 1][..])));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_admitted_can_be_read_back(codec in 0..5usize, changes in prop::collection::vec(any::<(u8, u8)>(), 1..4)) {
        let mut batch = sample(Codec::ALL[codec], 3, 5);
        for (at, byte) in changes {
            let at = usize::from(at) % batch.len();
            batch[at] = byte;
        }
        if let Ok((bytes, header)) = admit(reseal(batch), &Rules::default(), NOW) {
            let batch = Batch::parse(&bytes).unwrap();
            prop_assert_eq!(batch.verify(), Ok(()));
            let records = batch.records().unwrap();
            prop_assert_eq!(records.iter().map(Result::unwrap).count(), header.records as usize);
        }
    }
}
