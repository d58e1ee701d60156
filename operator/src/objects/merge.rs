//! Lays a user's `podTemplate` over ours, much as `kubectl patch` would.

use serde_json::Value;

/// The field that tells the items of a list apart. Other lists are replaced whole.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "ports" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        _ => None,
    }
}

/// Objects merge field by field, null removes a field, and lists of named things merge by name.
pub fn merge(base: &mut Value, overlay: &Value) {
    let (Value::Object(fields), Value::Object(changes)) = (&mut *base, overlay) else {
        return base.clone_from(overlay);
    };
    for (name, change) in changes {
        match (fields.get_mut(name), change, merge_key(name)) {
            (_, Value::Null, _) => drop(fields.remove(name)),
            (Some(Value::Array(items)), Value::Array(changed), Some(key)) => {
                for change in changed {
                    match items.iter_mut().find(|item| item[key] == change[key]) {
                        Some(item) => merge(item, change),
                        None => items.push(change.clone()),
                    }
                }
            }
            (Some(field), ..) => merge(field, change),
            (None, ..) => drop(fields.insert(name.clone(), change.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_items_merge_and_other_lists_are_replaced() {
        let mut base = json!({"affinity": {"a": 1}, "tolerations": [1], "containers": [
            {"name": "broker", "image": "ours", "env": [{"name": "A", "value": "1"}]}]});
        let overlay = json!({"affinity": null, "tolerations": [2], "containers": [
            {"name": "sidecar"}, {"name": "broker", "env": [{"name": "B", "value": "2"}]}]});
        merge(&mut base, &overlay);
        let expected = json!({"tolerations": [2], "containers": [
            {"name": "broker", "image": "ours", "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]},
            {"name": "sidecar"}]});
        assert_eq!(base, expected);
    }
}
