//! Field types that people write in more than one way.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use paceline_protocol::metadata::Configs;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Invalid;

/// Config keys with their values, each a string, a number or a boolean.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ConfigValues(pub BTreeMap<String, Value>);

impl ConfigValues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values as text, so that `2` and `"2"` mean the same.
    pub fn to_configs(&self) -> Result<Configs, Invalid> {
        let text = |key: &String, value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Bool(flag) => Ok(flag.to_string()),
            // Helm and some YAML tools turn 604800000 into 6.048e+08.
            Value::Number(number) if number.is_f64() => Ok(number.as_f64().unwrap_or_default().to_string()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(Invalid::new(format!("spec.config.{key}"), "must be a string, a number or a boolean")),
        };
        self.0.iter().map(|(key, value)| Ok((key.clone(), text(key, value)?))).collect()
    }
}

impl From<&Configs> for ConfigValues {
    fn from(configs: &Configs) -> Self {
        Self(configs.iter().map(|(key, value)| (key.clone(), Value::String(value.clone()))).collect())
    }
}

impl JsonSchema for ConfigValues {
    fn schema_name() -> Cow<'static, str> {
        "ConfigValues".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true}})
    }
}

/// A number of bytes, bare or with a Kubernetes suffix, as in `10Mi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number of bytes, such as 1048576 or 10Mi")]
pub enum ByteCount {
    Number(i64),
    Text(String),
}

impl ByteCount {
    /// None unless it is a well-formed amount of at least one byte.
    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Number(number) => u64::try_from(*number).ok().filter(|bytes| *bytes > 0),
            Self::Text(text) => parse_bytes(text),
        }
    }
}

impl fmt::Display for ByteCount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

pub(crate) const BYTES_PATTERN: &str = r"^[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?$";

impl JsonSchema for ByteCount {
    fn schema_name() -> Cow<'static, str> {
        "ByteCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": BYTES_PATTERN, "minimum": 1})
    }
}

/// Reads a Kubernetes quantity of bytes. None unless it is well formed and at least one byte.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power =
        |letters: &str, letter: &str| letters.find(letter).filter(|_| letter.len() == 1).map(|at| at as i32 + 1);
    let unit = match suffix {
        "" => 1.0,
        // The API server writes a fractional number of bytes, such as 1.1Gi, in thousandths.
        "m" => 0.001,
        _ => match suffix.strip_suffix('i') {
            Some(letter) => 1024f64.powi(power("KMGTPE", letter)?),
            None => 1000f64.powi(power("kMGTPE", suffix)?),
        },
    };
    let bytes = number.parse::<f64>().ok()? * unit;
    (bytes >= 1.0).then_some(bytes.round() as u64)
}

/// Spells a number of bytes for a person, as in `1.5 GiB`.
pub fn spell_bytes(bytes: u64) -> String {
    let mut amount = bytes as f64;
    for unit in ["B", "KiB", "MiB", "GiB", "TiB"] {
        if amount < 1024.0 {
            return if unit == "B" { format!("{bytes} B") } else { format!("{amount:.1} {unit}") };
        }
        amount /= 1024.0;
    }
    format!("{amount:.1} PiB")
}

/// A piece of another Kubernetes type, which the API server checks when the operator uses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fragment(pub serde_json::Map<String, Value>);

impl Fragment {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl JsonSchema for Fragment {
    fn schema_name() -> Cow<'static, str> {
        "Fragment".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        for (text, bytes) in [("10Mi", 10 << 20), ("1.5Gi", 3 << 29), ("2k", 2000), ("7", 7), ("2000m", 2)] {
            assert_eq!(parse_bytes(text), Some(bytes), "{text}");
        }
        for text in ["", "0", "-1", "Mi", "10MB", "1i", "1K", "1MGi", "1.2.3"] {
            assert_eq!(parse_bytes(text), None, "{text}");
        }
    }

    #[test]
    fn quoted_bare_and_scientific_numbers_are_the_same_value() {
        let values: ConfigValues =
            serde_json::from_value(json!({"a": "604800000", "b": 604_800_000, "c": 6.048e8})).unwrap();
        assert!(values.to_configs().unwrap().values().all(|value| value == "604800000"));
        let nested: ConfigValues = serde_json::from_value(json!({"a": [1]})).unwrap();
        assert_eq!(nested.to_configs().unwrap_err().field, "spec.config.a");
    }
}
