//! Pieces of the one-line messages that people read.

use std::fmt::Display;

use paceline_protocol::BrokerId;

/// A line names this many things, and counts the rest.
const NAMED: usize = 3;

/// `1 partition`, `2 partitions`.
pub(crate) fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b, c and 4 more`, for `total` things of which `some` are known.
pub(crate) fn some_of<T: Display>(some: impl IntoIterator<Item = T>, total: usize) -> String {
    let mut names: Vec<_> = some.into_iter().take(NAMED).map(|name| name.to_string()).collect();
    if total > names.len() {
        names.push(format!("{} more", total - names.len()));
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

/// `topic a`, `topics a and b`.
pub(crate) fn named<T: Display>(noun: &str, names: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> String {
    let names = names.into_iter();
    let total = names.len();
    format!("{noun}{} {}", if total == 1 { "" } else { "s" }, some_of(names, total))
}

/// `broker 1 is`, `brokers 1 and 2 are`.
pub(crate) fn brokers_are(brokers: &[BrokerId]) -> String {
    format!("{} {}", named("broker", brokers), if brokers.len() == 1 { "is" } else { "are" })
}
