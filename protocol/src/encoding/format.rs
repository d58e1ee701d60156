//! Format versions, and fields whose layout depends on the format of their envelope.
//!
//! The code has only the newest form of each type. A field that an older release could not read names the format that
//! changed it, with [`changed`] or [`since`], and is then converted inside every kind of value that holds it.

use std::cell::Cell;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::ser::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::metadata::{CLUSTER_FORMAT, Metadata};

/// One version of the layout of all sealed values. It has the same numbers as [`crate::metadata::Cluster::format`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(pub u16);

impl Format {
    /// What every release reads.
    pub const FIRST: Self = Self(1);
    /// It adds [`crate::dynamic`], and the records of groups that use the consumer protocol.
    pub const SECOND: Self = Self(2);
    /// The newest that this release reads and writes.
    pub const NEWEST: Self = Self(CLUSTER_FORMAT as u16);

    /// What a client is told that asks too early for something of this format.
    pub fn requirement(self) -> String {
        format!("this needs cluster format {self}, which begins once every broker and the operator have been upgraded")
    }
}

impl Default for Format {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Metadata {
    /// The format in which this cluster's files are written. It is the first until the cluster has formed.
    pub fn format(&self) -> Format {
        Format(self.cluster.format.try_into().unwrap_or(u16::MAX)).max(Format::FIRST)
    }
}

thread_local! {
    /// That of the envelope which this thread is sealing or unsealing. Serde has no way to pass it down to a field.
    static ENVELOPE_FORMAT: Cell<Option<Format>> = const { Cell::new(None) };
}

/// Runs `code`, which encodes or decodes the body of an envelope in `format`.
pub(super) fn within<T>(format: Format, code: impl FnOnce() -> T) -> T {
    let outer = ENVELOPE_FORMAT.replace(Some(format));
    let result = code();
    ENVELOPE_FORMAT.set(outer);
    result
}

/// Outside an envelope, as in JSON, every type has its newest form.
fn is_before(format: Format) -> bool {
    ENVELOPE_FORMAT.get().is_some_and(|current| current < format)
}

fn needs<E: Error>(format: Format) -> E {
    E::custom(format_args!("it holds a value that needs format {format}"))
}

/// For the content of an enum variant that format `N` added: `#[serde(serialize_with = "since::<2, _, _>")]`.
/// Sealing it in an older format then fails.
pub fn since<const N: u16, T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    if is_before(Format(N)) { Err(needs(Format(N))) } else { value.serialize(serializer) }
}

/// A type that replaced another in some format. A field of it has `#[serde(with = "changed")]`.
pub trait Changed: Serialize + DeserializeOwned {
    /// The first format that holds this type.
    const SINCE: Format;

    /// What older formats hold in its place.
    type Before: Serialize + DeserializeOwned;

    fn upgrade(before: Self::Before) -> Self;

    /// None unless [`Changed::upgrade`] would give this very value back.
    fn downgrade(&self) -> Option<Self::Before>;
}

/// Serde's two functions for a field whose type is [`Changed`].
pub mod changed {
    use super::*;

    pub fn serialize<T: Changed, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        if is_before(T::SINCE) {
            value.downgrade().ok_or_else(|| needs::<S::Error>(T::SINCE))?.serialize(serializer)
        } else {
            value.serialize(serializer)
        }
    }

    pub fn deserialize<'de, T: Changed, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        if is_before(T::SINCE) {
            T::Before::deserialize(deserializer).map(T::upgrade)
        } else {
            T::deserialize(deserializer)
        }
    }
}
