//! The committed CRDs and the resource reference are what the types generate. `UPDATE=1` writes them again.

use std::fmt::Write;
use std::path::Path;

use paceline_resources::definitions;
use serde_json::Value;

fn compare(path: &str, generated: &str) -> std::io::Result<()> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&file, generated)?;
    }
    let committed = std::fs::read_to_string(&file)?;
    assert!(committed == generated, "{path} is out of date; run UPDATE=1 cargo test -p paceline-resources");
    Ok(())
}

#[test]
fn crds_match_the_types() {
    let mut kustomization = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n".to_owned();
    for definition in definitions() {
        let file = format!("{}.yaml", definition["spec"]["names"]["plural"].as_str().unwrap());
        let yaml = serde_yaml_ng::to_string(&definition).unwrap();
        let yaml = format!("# Generated from operator/resources. Do not edit.\n{yaml}");
        compare(&format!("crds/{file}"), &yaml).unwrap();
        compare(&format!("charts/paceline/crds/{file}"), &yaml).unwrap();
        writeln!(kustomization, "  - {file}").unwrap();
    }
    compare("crds/kustomization.yaml", &kustomization).unwrap();
}

fn type_of(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(choices), _) => {
            choices.iter().filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", ")
        }
        (_, Some("array")) => format!("list of {}", type_of(&schema["items"])),
        (_, Some(name)) => name.into(),
        (_, None) => "integer or string".into(),
    }
}

fn rows(schema: &Value, path: &str, table: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let default = match &field["default"] {
            _ if required && path.starts_with("spec") => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            _ if path.starts_with("status") => String::new(),
            Value::String(text) => format!("`{text}`"),
            value => format!("`{value}`"),
        };
        let description = field["description"].as_str().unwrap_or_default();
        table.push_str(&format!("| `{path}.{name}` | {} | {default} | {description} |\n", type_of(field)));
        rows(field, &format!("{path}.{name}"), table);
        if name != "conditions" {
            rows(&field["items"], &format!("{path}.{name}[]"), table);
        }
    }
}

#[test]
fn reference_matches_the_types() {
    let mut page = include_str!("reference-intro.md").to_owned();
    for definition in definitions() {
        let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
        let schema = paceline_resources::schema(kind).unwrap();
        write!(page, "\n## {kind}\n\n{}\n\n", schema["description"].as_str().unwrap()).unwrap();
        page.push_str("| Field | Type | Default | Meaning |\n|---|---|---|---|\n");
        rows(&schema["properties"]["spec"], "spec", &mut page);
        rows(&schema["properties"]["status"], "status", &mut page);
    }
    compare("docs/resources.md", &page).unwrap();
}

/// Turns a Kubernetes schema into plain JSON Schema that refuses unknown keys.
fn close(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    if object.contains_key("x-kubernetes-int-or-string") {
        object.insert("type".into(), ["integer", "string"].into());
    }
    object.retain(|key, _| !key.starts_with("x-kubernetes") && !["default", "format", "description"].contains(&&**key));
    if let Some(Value::Object(properties)) = object.get_mut("properties") {
        properties.values_mut().for_each(close);
        object.insert("additionalProperties".into(), false.into());
    }
    for key in ["items", "additionalProperties"] {
        object.get_mut(key).map(close);
    }
}

#[test]
fn chart_values_take_every_field_of_a_cluster() {
    let mut values: Value = serde_json::from_str(include_str!("values-schema.json")).unwrap();
    let spec = &paceline_resources::schema("BrokerCluster").unwrap()["properties"]["spec"]["properties"];
    let cluster = values["properties"]["cluster"]["properties"].as_object_mut().unwrap();
    for (name, field) in spec.as_object().unwrap() {
        cluster.entry(name).or_insert(field.clone());
    }
    cluster["replicas"]["type"] = ["integer", "null"].into();
    close(&mut values);
    compare("charts/paceline/values.schema.json", &format!("{values:#}\n")).unwrap();
}
