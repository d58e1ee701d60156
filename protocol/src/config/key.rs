//! What is known of one key, and the macro that declares a table of them with its typed struct.

use std::collections::BTreeSet;

use super::value::ThrottledReplicas;

/// One config key.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub value_type: Type,
    /// Empty if it depends on the cluster, or is an empty list.
    pub default: &'static str,
    pub change: Change,
    /// For a topic's key: the cluster keys that give its default, strongest first, each with the factor that turns
    /// its unit into this key's.
    pub synonyms: &'static [(&'static str, i64)],
    pub(super) doc: &'static str,
}

/// How a key can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It takes effect at once.
    Live,
    /// It takes effect at once, and a client may also set it for a single broker.
    PerBroker,
    /// Brokers read it as they start, so only the cluster's declared config can hold it.
    Restart,
}

/// The values that a key takes. Bounds are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Boolean,
    /// A 32-bit number between two bounds.
    Int(i32, i32),
    /// A 64-bit number from a lower bound up.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// A list, separated by commas.
    SomeOf(&'static [&'static str]),
    /// `*`, or a list of `PARTITION:BROKER`.
    Replicas,
}

impl Key {
    /// What the key means, in a sentence or two.
    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }
}

impl Type {
    /// Its number in a DescribeConfigs response.
    pub fn code(self) -> i8 {
        match self {
            Type::Boolean => 1,
            Type::OneOf(_) => 2,
            Type::Int(..) => 3,
            Type::Long(_) => 5,
            Type::Ratio => 6,
            Type::SomeOf(_) | Type::Replicas => 7,
        }
    }

    /// Whether IncrementalAlterConfigs may append to it and subtract from it.
    pub fn is_list(self) -> bool {
        matches!(self, Type::SomeOf(_) | Type::Replicas)
    }

    /// The values that it takes, in words that can follow "must be".
    pub fn expectation(self) -> String {
        match self {
            Type::Boolean => "true or false".to_owned(),
            Type::Int(least, most) => format!("a whole number from {least} to {most}"),
            Type::Long(i64::MIN) => "a whole number".to_owned(),
            Type::Long(least) => format!("a whole number from {least} up"),
            Type::Ratio => "a number from 0 to 1".to_owned(),
            Type::OneOf(choices) => format!("one of {}", choices.join(", ")),
            Type::SomeOf(choices) => format!("a list of {}", choices.join(", ")),
            Type::Replicas => "* or a list of PARTITION:BROKER".to_owned(),
        }
    }

    /// A value that it accepts, as Kafka would show it.
    pub(super) fn tidy(self, text: &str) -> String {
        let mut seen = BTreeSet::new();
        match self {
            Type::Boolean => text.trim().to_ascii_lowercase(),
            Type::SomeOf(_) => {
                Vec::from_iter(text.split(',').map(str::trim).filter(|item| seen.insert(*item))).join(",")
            }
            Type::Ratio => text.trim().parse().map_or_else(|_| text.to_owned(), |ratio: f64| format!("{ratio:?}")),
            _ => text.trim().to_owned(),
        }
    }

    pub(super) fn accepts(self, text: &str) -> bool {
        let text = text.trim();
        match self {
            Type::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
            Type::Int(least, most) => text.parse().is_ok_and(|number: i32| (least..=most).contains(&number)),
            Type::Long(least) => text.parse().is_ok_and(|number: i64| number >= least),
            Type::Ratio => text.parse().is_ok_and(|number: f64| (0.0..=1.0).contains(&number)),
            Type::OneOf(choices) => choices.contains(&text),
            Type::SomeOf(choices) => text.is_empty() || text.split(',').all(|item| choices.contains(&item.trim())),
            Type::Replicas => ThrottledReplicas::parse(text).is_some(),
        }
    }
}

/// Declares a struct of settings and the table of its keys, so that the two cannot disagree.
macro_rules! settings {
    (
        $(#[$struct_doc:meta])*
        $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $field:ident: $field_type:ty = $key:literal, $value_type:expr, $default:literal, $change:ident
                    $(, $synonym:literal * $factor:literal)*;
            )+
        }
    ) => {
        $(#[$struct_doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $field_type,)+
        }

        impl $name {
            /// Its keys, in the manual's order.
            pub const KEYS: &[$crate::config::Key] = &[$(
                $crate::config::Key {
                    name: $key,
                    value_type: $value_type,
                    default: $default,
                    change: $crate::config::Change::$change,
                    synonyms: &[$(($synonym, $factor)),*],
                    doc: concat!($($doc),+),
                },
            )+];

            /// Ignores what it cannot use, as metadata may have been written by another release.
            fn set(&mut self, key: &str, text: &str) {
                match key {
                    $($key if $value_type.accepts(text) => {
                        self.$field = $crate::config::value::Value::from_text($key, text.trim());
                    })+
                    _ => {}
                }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::config::value::Value::from_text($key, $default),)+ }
            }
        }
    };
}

pub(super) use settings;
