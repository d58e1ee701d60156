//! An object as the API server sent it, which may not fit our type for it.
//!
//! A schema lets through more than a type takes, such as an integer beyond 32 bits or a value nested a thousand deep.
//! Read as the type itself, one such object would fail the whole list or watch that it came in.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// Well below the depth at which `serde_json` gives up on a whole response.
const MAX_DEPTH: usize = 100;

/// The object, or what is known of it.
#[derive(Clone, Debug)]
pub enum Parsed<K> {
    Readable(K),
    Unreadable(Box<Unreadable>),
}

/// An object that exists, but that the operator cannot act on.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    pub status: Value,
    /// Names the field.
    pub cause: String,
}

impl Unreadable {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Parsed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let too_deep = Cell::new(false);
        let mut object = DepthLimit { levels: MAX_DEPTH, exceeded: &too_deep }.deserialize(deserializer)?;
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let cause = match serde_path_to_error::deserialize(&object) {
            _ if too_deep.get() => format!("a value is nested more than {MAX_DEPTH} levels deep"),
            Ok(object) => return Ok(Self::Readable(object)),
            Err(error) => error.to_string(),
        };
        let text = |field: &str| object["metadata"][field].as_str().map(str::to_owned);
        let metadata = ObjectMeta {
            namespace: text("namespace"),
            name: text("name"),
            uid: text("uid"),
            resource_version: text("resourceVersion"),
            generation: object["metadata"]["generation"].as_i64(),
            ..ObjectMeta::default()
        };
        Ok(Self::Unreadable(Box::new(Unreadable { metadata, status: object["status"].clone(), cause })))
    }
}

impl<K: Resource> Resource for Parsed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Readable(object) => object.meta(),
            Self::Unreadable(object) => &object.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Readable(object) => object.meta_mut(),
            Self::Unreadable(object) => &mut object.metadata,
        }
    }
}

/// Reads JSON, with null in place of what lies deeper than `levels`. Skipping a value takes no recursion.
#[derive(Clone, Copy)]
struct DepthLimit<'a> {
    levels: usize,
    exceeded: &'a Cell<bool>,
}

impl<'de> DeserializeSeed<'de> for DepthLimit<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let Some(levels) = self.levels.checked_sub(1) else {
            self.exceeded.set(true);
            return IgnoredAny::deserialize(deserializer).map(|_| Value::Null);
        };
        deserializer.deserialize_any(Self { levels, ..self })
    }
}

impl<'de> Visitor<'de> for DepthLimit<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = entries.next_key()? {
            fields.insert(name, entries.next_value_seed(self)?);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Secret};
    use kube::ResourceExt;
    use kube::core::{PartialObjectMeta, WatchEvent};
    use paceline_resources::Topic;

    use super::*;

    #[test]
    fn one_unreadable_object_leaves_the_others_of_its_list() {
        let deep = format!(r#"{{"config": {{"a": {}{}}}}}"#, "[".repeat(5000), "]".repeat(5000));
        let topic = |spec: &str| format!(r#"{{"metadata": {{"name": "t", "uid": "7"}}, "spec": {spec}}}"#);
        let list = [r#"{"partitions": 3000000000}"#, &deep, r#"{"partitions": 3}"#].map(topic).join(",");
        let parsed: Vec<Parsed<Topic>> = serde_json::from_str(&format!("[{list}]")).unwrap();
        let [Parsed::Unreadable(large), Parsed::Unreadable(nested), Parsed::Readable(sound)] = &parsed[..] else {
            panic!("{parsed:?}")
        };
        assert!(large.cause.starts_with("spec.partitions: ") && large.cause.contains("3000000000"), "{large:?}");
        assert!(nested.cause.contains("nested"), "{nested:?}");
        assert_eq!((sound.spec.partitions, parsed[1].uid().as_deref()), (Some(3), Some("7")));

        let event = format!(r#"{{"type": "ADDED", "object": {}}}"#, topic(&deep));
        let event: WatchEvent<Parsed<Topic>> = serde_json::from_str(&event).unwrap();
        assert!(matches!(event, WatchEvent::Added(Parsed::Unreadable(_))));
    }

    #[test]
    fn object_with_unreadable_metadata_keeps_its_name() {
        let pod = r#"{"metadata": {"name": "main-0", "deletionTimestamp": "never"}}"#;
        let parsed: Parsed<Pod> = serde_json::from_str(pod).unwrap();
        assert!(matches!(parsed, Parsed::Unreadable(_)) && parsed.name_any() == "main-0");
    }

    #[test]
    fn content_of_secrets_is_not_asked_for() {
        assert!(Parsed::<PartialObjectMeta<Secret>>::metadata_api());
    }
}
