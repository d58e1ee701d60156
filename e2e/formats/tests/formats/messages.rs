//! Messages, replication frames and coordinator records. A line of `messages.txt` is a name, then bytes in hex.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;

use bytes::Bytes;
use paceline_protocol::encoding::kinds::{CONTROL_MESSAGE, REPLICATION_HANDSHAKE};
use rmpv::Value;

use crate::frames::{Down, FrameError, Up};
use crate::samples::{Layout, Samples};
use crate::{fixture, release_0_1_0, unreleased};

const UNRELEASED: &str = "unreleased";

fn releases() -> [(&'static str, Samples); 2] {
    [("0.1.0", release_0_1_0::samples()), (UNRELEASED, unreleased::samples())]
}

pub fn frozen(release: &str) -> BTreeMap<String, Vec<u8>> {
    let text = fs::read_to_string(fixture(release).join("messages.txt")).unwrap();
    let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(name, hex)| (name.to_owned(), hex.as_bytes().chunks(2).map(byte).collect())).collect()
}

/// Appends the samples that have no line yet, and changes no other.
fn freeze_new(samples: &Samples) {
    let known = frozen(UNRELEASED);
    let mut file = fs::File::options().append(true).open(fixture(UNRELEASED).join("messages.txt")).unwrap();
    for (name, sample) in samples.by_name.iter().filter(|(name, _)| !known.contains_key(*name)) {
        let hex: String = sample.written.iter().map(|byte| format!("{byte:02x}")).collect();
        file.write_all(format!("{name} {hex}\n").as_bytes()).unwrap();
    }
}

#[test]
fn every_fixture_decodes_to_its_value() {
    if std::env::var_os("UPDATE").is_some() {
        freeze_new(&unreleased::samples());
    }
    for (release, samples) in releases() {
        let frozen = frozen(release);
        let names = Vec::from_iter(samples.by_name.keys());
        assert_eq!(Vec::from_iter(frozen.keys()), names, "{release}: UPDATE=1 freezes a new unreleased value");
        frozen.iter().for_each(|(name, bytes)| (samples.by_name[name].check)(bytes));
    }
}

/// Whether `new` is `old`, apart from fields that it adds.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Map(new), Value::Map(old)) => {
            old.iter().all(|(key, old)| new.iter().any(|(other, new)| other == key && extends(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

/// Decoding ignores a field that it does not know, so only this notices one that was renamed or removed.
#[test]
fn all_that_a_release_wrote_is_still_written_for_it_to_read() {
    for (release, samples) in releases() {
        for (name, old) in frozen(release) {
            let sample = &samples.by_name[&name];
            let kind = match sample.layout {
                Layout::Message => CONTROL_MESSAGE,
                Layout::Handshake => REPLICATION_HANDSHAKE,
                Layout::Frame | Layout::Record => {
                    assert_eq!(sample.written, old, "{name} of {release}");
                    continue;
                }
            };
            assert_eq!(sample.written[..6], old[..6], "{name} of {release} has another magic or format");
            let [new, old]: [Value; 2] = [&sample.written, &old].map(|bytes| kind.unseal(bytes).unwrap());
            assert!(extends(&new, &old), "{name} of {release} was {old}, and is {new}");
        }
    }
}

#[test]
fn every_variant_has_a_fixture() {
    let releases = releases();
    let sampled: BTreeSet<_> = releases.iter().flat_map(|(_, samples)| samples.by_name.keys()).collect();
    let declared = releases.iter().flat_map(|(_, samples)| &samples.declared_variants);
    let missing: BTreeSet<_> = declared.filter(|variant| !sampled.contains(variant)).collect();
    assert!(missing.is_empty(), "add these to unreleased.rs: {missing:?}");
}

#[test]
fn every_type_of_frame_has_a_fixture() {
    let releases = releases();
    let sampled = |direction: &str| -> BTreeSet<u8> {
        let samples = releases.iter().flat_map(|(_, samples)| &samples.by_name);
        samples.filter(|(name, _)| name.starts_with(direction)).map(|(_, sample)| sample.written[0]).collect()
    };
    let decoded = |decode: fn(Bytes) -> Option<FrameError>| -> BTreeSet<u8> {
        let frame = |kind: u8| Bytes::from([&[kind][..], &[0; 1024]].concat());
        (0..=u8::MAX).filter(|kind| !matches!(decode(frame(*kind)), Some(FrameError::Type(_)))).collect()
    };
    assert_eq!(sampled("Up::"), decoded(|frame| Up::decode(frame).err()));
    assert_eq!(sampled("Down::"), decoded(|frame| Down::decode(frame).err()));
}
