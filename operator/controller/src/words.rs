//! Brokers, as messages name them.

use paceline_protocol::BrokerId;

/// Where the order matters: `[2, 0, 1]`.
pub(crate) fn list(brokers: &[BrokerId]) -> String {
    format!("{:?}", Vec::from_iter(brokers.iter().map(|broker| broker.0)))
}

/// In a sentence: `broker 1`, `brokers 0, 1 and 2`.
pub(crate) fn named(brokers: &[BrokerId]) -> String {
    match brokers {
        [] => "the brokers".to_owned(),
        [only] => format!("broker {only}"),
        [rest @ .., last] => {
            format!("brokers {} and {last}", Vec::from_iter(rest.iter().map(BrokerId::to_string)).join(", "))
        }
    }
}
