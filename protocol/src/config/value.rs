//! Typed values, from text that a key's [`Type`](super::Type) has accepted.

use std::time::Duration;

use crate::BrokerId;

/// What removes a topic's old records. Both may be set, or neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

/// How a topic's batches are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompressionType {
    /// As the producer sent them.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Whose clock a record's timestamp comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// The replicas of a topic that Kafka's replication throttles apply to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Pairs of partition index and broker, sorted.
    Listed(Vec<(i32, BrokerId)>),
}

impl ThrottledReplicas {
    pub fn contains(&self, partition: i32, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(pairs) => pairs.binary_search(&(partition, broker)).is_ok(),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let pair = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, BrokerId(broker.parse().ok()?)))
        };
        let mut pairs = items.map(pair).collect::<Option<Vec<_>>>()?;
        pairs.sort_unstable();
        Some(Self::Listed(pairs))
    }
}

pub(super) trait Value {
    fn from_text(key: &str, text: &str) -> Self;
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Value for $number {
            fn from_text(_: &str, text: &str) -> Self {
                text.parse().unwrap_or_default()
            }
        }
    )+};
}

numbers!(u16, i32, i16, u32, u64, usize, f64);

impl Value for bool {
    fn from_text(_: &str, text: &str) -> Self {
        text.eq_ignore_ascii_case("true")
    }
}

impl Value for Duration {
    fn from_text(key: &str, text: &str) -> Self {
        let unit_ms = if key.ends_with(".minutes") { 60_000 } else { 1 };
        Duration::from_millis(u64::from_text(key, text).saturating_mul(unit_ms))
    }
}

/// Kafka spells "no limit" as -1 for some keys, and as the largest number for others.
impl<T: Value> Value for Option<T> {
    fn from_text(key: &str, text: &str) -> Self {
        text.parse().is_ok_and(|number: i64| (0..i64::MAX).contains(&number)).then(|| T::from_text(key, text))
    }
}

impl Value for CleanupPolicy {
    fn from_text(_: &str, text: &str) -> Self {
        Self { delete: text.contains("delete"), compact: text.contains("compact") }
    }
}

impl Value for CompressionType {
    fn from_text(_: &str, text: &str) -> Self {
        match text {
            "uncompressed" => Self::Uncompressed,
            "gzip" => Self::Gzip,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "zstd" => Self::Zstd,
            _ => Self::Producer,
        }
    }
}

impl Value for TimestampType {
    fn from_text(_: &str, text: &str) -> Self {
        if text == "LogAppendTime" { Self::LogAppendTime } else { Self::CreateTime }
    }
}

impl Value for ThrottledReplicas {
    fn from_text(_: &str, text: &str) -> Self {
        Self::parse(text).unwrap_or(Self::Listed(Vec::new()))
    }
}
