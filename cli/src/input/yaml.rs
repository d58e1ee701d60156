//! Text as YAML documents, of which JSON is one spelling.
//!
//! YAML forbids a repeated key, but kubectl takes one and Helm's templates often make one. So a document is read with
//! all its entries, and whoever uses it decides what a repeated key means.

use std::fmt;

use anyhow::Result;
use serde::de::{EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

const MERGE_KEY: &str = "<<";

/// A value as it was written.
pub enum Node {
    Scalar(Value),
    Sequence(Vec<Node>),
    Mapping(Vec<(String, Node)>),
}

/// A key that one mapping gives two different values.
#[derive(Clone)]
pub struct RepeatedKey {
    /// The keys that lead to it, and itself.
    pub path: Vec<String>,
    pub dropped: Value,
    pub kept: Value,
}

/// Each document of a text that [`with_separators`] has prepared, up to and including the first error.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Node>> {
    let explain = |error: serde_yaml_ng::Error| {
        // A stray character often shows only on the line after it.
        let lines = error.location().map(|at| text.lines().take(at.line()).skip(at.line().saturating_sub(2)));
        anyhow::anyhow!("{error}{}", lines.into_iter().flatten().filter_map(hint).last().unwrap_or_default())
    };
    serde_yaml_ng::Deserializer::from_str(text).map(move |document| Node::deserialize(document).map_err(explain))
}

/// Names what is hard to see in a line that does not parse. The line itself may hold a secret, so it is not shown.
fn hint(line: &str) -> Option<&'static str> {
    if line.trim_start_matches(' ').starts_with('\t') {
        Some("; YAML is indented with spaces, not tabs")
    } else if line.starts_with("```") {
        Some("; remove the lines of backticks around the document")
    } else {
        line.contains('\u{a0}').then_some("; replace the no-break spaces there with plain ones")
    }
}

/// Writes out the two separators that kubectl knows besides YAML's: `---` that touches a comment, and none at all
/// between the JSON values that a text starts with. Lines of comment may stand between and inside those.
pub fn with_separators(text: &str) -> Result<String> {
    let is_comment = |line: &str| ["//", "#"].iter().any(|sign| line.trim_start().starts_with(sign));
    let blank = |line: &str| line.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect();
    let json: String =
        text.split_inclusive('\n').map(|line| if is_comment(line) { blank(line) } else { line.to_owned() }).collect();
    let mut values = serde_json::Deserializer::from_str(&json).into_iter::<IgnoredAny>();
    let (mut separated, mut end) = (Vec::new(), 0);
    while json[end..].trim_start().starts_with(['{', '[']) && matches!(values.next(), Some(Ok(_))) {
        let value = &json[end..values.byte_offset()];
        // Errors further down keep their line numbers.
        separated.extend("\n".repeat(value.matches('\n').count().max(usize::from(end > 0))).bytes());
        separated.extend(b"--- ");
        // Written again, since YAML lacks JSON's escape for a character beyond the first 65,536.
        let mut writer = serde_json::Serializer::new(&mut separated);
        serde_transcode::transcode(&mut serde_json::Deserializer::from_str(value), &mut writer)?;
        end = values.byte_offset();
    }
    let rest = if end > 0 && json[end..].trim().is_empty() { "" } else { &text[end..] };
    let separate =
        |line: &str| line.strip_prefix("---#").map_or_else(|| line.to_owned(), |comment| format!("--- #{comment}"));
    Ok(String::from_utf8(separated)? + &rest.split_inclusive('\n').map(separate).collect::<String>())
}

impl Node {
    /// The text under `key`, if this is a mapping that has one.
    pub fn text(&self, key: &str) -> Option<&str> {
        let Self::Mapping(entries) = self else { return None };
        match entries.iter().rfind(|(name, _)| name == key)? {
            (_, Self::Scalar(value)) => value.as_str(),
            _ => None,
        }
    }

    /// Its value with merge keys expanded, and with the last value of each repeated key.
    pub fn resolve(self, path: &mut Vec<String>, repeated: &mut Vec<RepeatedKey>) -> Result<Value> {
        let entries = match self {
            Self::Scalar(value) => return Ok(value),
            Self::Sequence(items) => return items.into_iter().map(|item| item.resolve(path, repeated)).collect(),
            Self::Mapping(entries) => entries,
        };
        let (mut merged, mut own) = (Map::new(), Map::new());
        for (key, node) in entries {
            if key == MERGE_KEY {
                let sources = if let Self::Sequence(sources) = node { sources } else { vec![node] };
                for source in sources.into_iter().rev() {
                    let Value::Object(fields) = source.resolve(path, repeated)? else {
                        anyhow::bail!("{}: {MERGE_KEY} needs a mapping or a list of mappings", path.join("."));
                    };
                    merged.extend(fields);
                }
                continue;
            }
            path.push(key.clone());
            let kept = node.resolve(path, repeated)?;
            if let Some(dropped) = own.remove(&key).filter(|dropped| *dropped != kept) {
                repeated.push(RepeatedKey { path: path.clone(), dropped, kept: kept.clone() });
            }
            path.pop();
            own.insert(key, kept);
        }
        merged.extend(own);
        Ok(merged.into())
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $json:expr,)*) => {$(
        fn $method<E>(self, $value: $type) -> Result<Node, E> {
            Ok(Node::Scalar($json.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    scalars! {
        visit_bool(value: bool) => value,
        visit_i64(value: i64) => value,
        visit_u64(value: u64) => value,
        visit_str(value: &str) => value,
        // JSON holds none of these as a number. As text they can at least be named in an error.
        visit_i128(value: i128) => value.to_string(),
        visit_u128(value: u128) => value.to_string(),
        visit_f64(value: f64) => if value.is_finite() { Value::from(value) } else { value.to_string().into() },
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    /// A value with a tag such as `!Ref`, which kubectl ignores.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Node, A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::Sequence)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key()? {
            let key = match key {
                Node::Scalar(Value::String(text)) => text,
                Node::Scalar(value) if !value.is_null() => value.to_string(),
                _ => return Err(A::Error::custom("a key must be text; is this a template that was not rendered?")),
            };
            entries.push((key, map.next_value()?));
        }
        Ok(Node::Mapping(entries))
    }
}
