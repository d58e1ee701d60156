//! The CustomResourceDefinitions: the derived schemas, with their CEL rules added.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::latest::{BrokerCluster, BrokerUser, Invalid, Mirror, Reassignment, Topic};

/// Each rule is the path of a field (`[]` steps into a list), a CEL expression and a message.
type Rules = &'static [(&'static str, &'static str, &'static str)];

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// Every CustomResourceDefinition.
pub fn definitions() -> Vec<Value> {
    vec![
        define::<BrokerCluster>(crate::cluster::CLUSTER_RULES),
        define::<Topic>(crate::topic::TOPIC_RULES),
        define::<Reassignment>(crate::reassignment::REASSIGNMENT_RULES),
        define::<BrokerUser>(crate::user::USER_RULES),
        define::<Mirror>(crate::mirror::MIRROR_RULES),
    ]
}

fn define<K: CustomResourceExt>(rules: Rules) -> Value {
    let mut definition = json!(K::crd());
    if let Some(schema) = definition.pointer_mut(SCHEMA) {
        tidy(schema);
        // With these defaults a resource reads as "not yet observed" from its creation on.
        schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
        if schema["properties"]["spec"].get("required").is_none() && K::api_resource().kind != "Reassignment" {
            schema["properties"]["spec"]["default"] = json!({});
        }
        for (path, rule, message) in rules {
            let list = &mut field(schema, path)["x-kubernetes-validations"];
            let mut all = list.as_array().cloned().unwrap_or_default();
            all.push(json!({"rule": rule, "message": message}));
            *list = all.into();
        }
    }
    definition
}

fn field<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').filter(|step| !step.is_empty()).fold(schema, |schema, step| match step.strip_suffix("[]") {
        Some(name) => &mut schema["properties"][name]["items"],
        None => &mut schema["properties"][step],
    })
}

/// Drops what Kubernetes does not know or would make every CEL rule check for null.
fn tidy(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    object.remove("nullable");
    if object.get("format").is_some_and(|format| format != "int32" && format != "int64") {
        object.remove("format");
    }
    if let Some(Value::Array(choices)) = object.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(text)) = object.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    for bound in ["minimum", "maximum"] {
        if let Some(number) = object.get(bound).and_then(Value::as_f64) {
            object.insert(bound.into(), json!(number as i64));
        }
    }
    if let Some(Value::Object(properties)) = object.get_mut("properties") {
        properties.values_mut().for_each(tidy);
    }
    if let Some(items) = object.get_mut("items") {
        tidy(items);
    }
}

/// The schema of one kind's resources.
pub fn schema(kind: &str) -> Option<&'static Value> {
    static ALL: std::sync::LazyLock<Vec<Value>> = std::sync::LazyLock::new(definitions);
    ALL.iter().find(|definition| definition["spec"]["names"]["kind"] == kind)?.pointer(SCHEMA)
}

/// Refuses a field that the document's `kind` does not have, as `kubectl apply` does.
///
/// The types themselves pass over unknown fields, so that an older operator can read a newer resource.
pub fn check_fields(document: &Value) -> Result<(), Invalid> {
    let kind = document["kind"].as_str().unwrap_or_default();
    let schema = schema(kind).ok_or_else(|| Invalid::new("kind", format!("{kind:?} is not a Paceline kind")))?;
    let mut others = document.as_object().into_iter().flatten().map(|(name, _)| name);
    if let Some(name) = others.find(|name| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&&***name)) {
        return Err(Invalid::new(name, "unknown field"));
    }
    known_fields(&schema["properties"]["spec"], &document["spec"], "spec")
}

fn known_fields(schema: &Value, value: &Value, path: &str) -> Result<(), Invalid> {
    match (value, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known)) => fields.iter().try_for_each(|(name, value)| {
            let path = format!("{path}.{name}");
            let nearest = || known.keys().min_by_key(|known| strsim::levenshtein(known, name)).map_or("", |name| name);
            let unknown = || Invalid::new(&path, format!("unknown field; the nearest known one is {}", nearest()));
            known_fields(known.get(name).ok_or_else(unknown)?, value, &path)
        }),
        (Value::Array(items), _) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| known_fields(&schema["items"], item, &format!("{path}[{index}]"))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misspelt_field_is_named_with_the_nearest_known_one() {
        let document = json!({"kind": "Reassignment", "spec": {"partitions": [{"topic": "a", "replica": [1]}]}});
        assert_eq!(
            check_fields(&document).unwrap_err().to_string(),
            "spec.partitions[0].replica: unknown field; the nearest known one is replicas"
        );
        check_fields(&json!({"kind": "Topic", "spec": {"config": {"any.key": 1}}})).unwrap();
    }
}
