//! Two releases of one kind of value: the first knows format 1, and the second also format 2.

#![allow(clippy::unwrap_used)]

use paceline_protocol::encoding::{Changed, EncodingError, Format, Kind, changed, kinds, since};
use serde::{Deserialize, Serialize};

const FIRST_RELEASE: Kind = kinds::CHECKPOINT.known_up_to(Format(1));
const SECOND_RELEASE: Kind = kinds::CHECKPOINT.known_up_to(Format(2));

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum OldEntry {
    Local { rack: String },
}

/// Format 2 gives an entry several racks, and adds a variant.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Entry {
    Local {
        #[serde(rename = "rack", with = "changed")]
        racks: Racks,
    },
    Remote(#[serde(serialize_with = "since::<2, _, _>")] u32),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Racks(Vec<String>);

impl Changed for Racks {
    const SINCE: Format = Format(2);
    type Before = String;

    fn upgrade(rack: String) -> Self {
        Self(vec![rack])
    }

    fn downgrade(&self) -> Option<String> {
        if let [only] = &self.0[..] { Some(only.clone()) } else { None }
    }
}

fn local(racks: &[&str]) -> Entry {
    Entry::Local { racks: Racks(racks.iter().map(|rack| (*rack).to_owned()).collect()) }
}

fn written_by_first_release() -> Vec<u8> {
    FIRST_RELEASE.seal(Format(1), &OldEntry::Local { rack: "a".into() }).unwrap()
}

#[test]
fn new_release_reads_both_formats_in_one_journal() {
    let journal = [written_by_first_release(), SECOND_RELEASE.seal(Format(2), &local(&["a", "b"])).unwrap()].concat();
    let (first, rest) = SECOND_RELEASE.unseal_next::<Entry>(&journal).unwrap();
    assert_eq!((first, SECOND_RELEASE.unseal(rest)), (local(&["a"]), Ok(local(&["a", "b"]))));
}

#[test]
fn until_the_format_rises_the_new_release_writes_what_the_old_one_did() {
    assert_eq!(SECOND_RELEASE.seal(Format(1), &local(&["a"])), Ok(written_by_first_release()));
}

#[test]
fn value_that_the_old_release_could_not_read_is_not_written_in_its_format() {
    for entry in [local(&["a", "b"]), Entry::Remote(7)] {
        assert_eq!(
            SECOND_RELEASE.seal(Format(1), &entry).unwrap_err().to_string(),
            "cannot write a replica's checkpoint in format version 1: it holds a value that needs format 2"
        );
        assert_eq!(SECOND_RELEASE.unseal(&SECOND_RELEASE.seal(Format(2), &entry).unwrap()), Ok(entry));
    }
}

#[test]
fn once_the_format_has_risen_the_old_release_neither_reads_nor_writes() {
    let refusal =
        "a replica's checkpoint has format version 2, but this release reads only up to 1; run a newer release";
    let sealed = SECOND_RELEASE.seal(Format(2), &local(&["a"])).unwrap();
    assert_eq!(FIRST_RELEASE.unseal::<OldEntry>(&sealed).unwrap_err().to_string(), refusal);
    let written = FIRST_RELEASE.seal(Format(2), &OldEntry::Local { rack: "a".into() });
    assert!(matches!(written, Err(EncodingError::Unwritable { format: Format(2), .. })), "{written:?}");
}

#[test]
fn message_has_the_oldest_format_that_holds_it() {
    assert_eq!(SECOND_RELEASE.seal_message(&local(&["a"])), Ok(written_by_first_release()));
    for entry in [local(&["a", "b"]), Entry::Remote(7)] {
        assert_eq!(SECOND_RELEASE.seal_message(&entry).unwrap(), SECOND_RELEASE.seal(Format(2), &entry).unwrap());
    }
}

#[test]
fn format_of_an_envelope_does_not_outlast_it() {
    SECOND_RELEASE.seal(Format(1), &Entry::Remote(7)).unwrap_err();
    assert!(rmp_serde::to_vec_named(&Entry::Remote(7)).is_ok());
}
