//! Values as people type them: numbers in quotes or bare, `yes` for true, a field with nothing after it.
//!
//! kubectl reads YAML 1.1, where `no`, `1_000` and `0440` are never text. Here they are text until a field's type asks
//! for something else, so a topic can still be called `no`.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use paceline_protocol::config::{self, Level, Type};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::terminal::warn;

/// Gives each value the type that its JSON schema asks for, where that loses nothing. What cannot be converted is
/// left as it is, for the parser to name.
pub fn conform(value: &mut Value, schema: &Value) {
    let converted = match (schema["type"].as_str(), &mut *value) {
        (_, Value::Object(fields)) => {
            fields.retain(|name, field| !field.is_null() || schema["properties"].get(name).is_none());
            for (name, field) in fields {
                conform(field, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]));
            }
            None
        }
        (_, Value::Array(items)) => {
            items.iter_mut().filter(|item| !item.is_null()).for_each(|item| conform(item, &schema["items"]));
            None
        }
        (Some("integer"), Value::String(text)) => integer(text).map(|number| {
            if let Some(other) = octal(text).filter(|other| *other != number) {
                warn(format_args!(
                    "{text} is read as {number}, but kubectl reads it as {other}; drop the leading zero"
                ));
            }
            number.into()
        }),
        // Only a label or an annotation gets here, and the API server makes it empty too.
        (Some("string"), Value::Null) => Some(json!("")),
        (Some("string"), Value::Bool(flag)) => Some(json!(flag.to_string())),
        // A bare `1.10` has lost its zero by now, so only whole numbers can stand for text.
        (Some("string"), Value::Number(number)) => (!number.is_f64()).then(|| json!(number.to_string())),
        (Some("boolean"), Value::String(text)) => boolean(text).map(Value::from),
        (_, Value::Number(number)) if number.is_f64() => whole(number.as_f64().unwrap_or(f64::NAN)),
        _ => None,
    };
    if let Some(converted) = converted {
        *value = converted;
    }
}

/// Does the same for configs, each by the type of its key. A value that is valid stays as it was written.
pub fn conform_config(configs: &mut Value, level: Level) {
    for (name, value) in configs.as_object_mut().into_iter().flatten() {
        let Some(text) = value.as_str().filter(|text| config::validate_one(level, name, text).is_err()) else {
            continue;
        };
        let converted = match config::key(level, name).map(|key| key.value_type) {
            Some(Type::Boolean) => boolean(text).map(Value::from),
            Some(Type::Int(..) | Type::Long(_)) => integer(text).map(Value::from),
            _ => None,
        };
        if let Some(converted) = converted {
            *value = converted;
        }
    }
}

/// Reads a pod template's numbers and booleans as kubectl does, such as `defaultMode: 0440`. A null stays, since it
/// removes one of the operator's fields.
pub fn conform_pod_template(template: &mut Value) {
    fn walk(value: &mut Value, schema: &Value) {
        let converted = match (schema["type"].as_str(), &mut *value) {
            (_, Value::Object(fields)) => {
                return fields.iter_mut().for_each(|(name, field)| walk(field, &schema["properties"][name]));
            }
            (_, Value::Array(items)) => return items.iter_mut().for_each(|item| walk(item, &schema["items"])),
            (Some("integer"), Value::String(text)) => octal(text).or_else(|| integer(text)).map(Value::from),
            (Some("boolean"), Value::String(text)) => boolean(text).map(Value::from),
            _ => None,
        };
        if let Some(converted) = converted {
            *value = converted;
        }
    }
    let generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    walk(template, generator.into_root_schema_for::<PodTemplateSpec>().as_value());
}

fn integer(text: &str) -> Option<i64> {
    text.trim().replace('_', "").parse().ok().filter(|_| !text.starts_with('_'))
}

fn octal(text: &str) -> Option<i64> {
    i64::from_str_radix(text.strip_prefix('0')?, 8).ok()
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

fn whole(number: f64) -> Option<Value> {
    const EXACT_UP_TO: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    (number.fract() == 0.0 && number.abs() <= EXACT_UP_TO).then(|| json!(number as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pod_template_gets_the_numbers_and_booleans_that_kubectl_reads() {
        let template = |mode: Value, optional: Value| {
            let secret = json!({"secretName": "0440", "defaultMode": mode, "optional": optional});
            json!({"spec": {"affinity": null, "volumes": [{"name": "no", "secret": secret}]}})
        };
        let mut typed = template(json!("0440"), json!("yes"));
        conform_pod_template(&mut typed);
        assert_eq!(typed, template(json!(0o440), json!(true)));
    }
}
