//! Values as people type them: numbers in quotes or bare, `yes` for true, a field with nothing after it.

use serde_json::{Value, json};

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
            items.iter_mut().for_each(|item| conform(item, &schema["items"]));
            None
        }
        (Some("integer"), Value::String(text)) => text.trim().parse::<i64>().ok().map(Value::from),
        (Some("string"), Value::Bool(flag)) => Some(json!(flag.to_string())),
        // A bare `1.10` has lost its zero by now, so only whole numbers can stand for text.
        (Some("string"), Value::Number(number)) => (!number.is_f64()).then(|| json!(number.to_string())),
        (Some("boolean"), Value::String(text)) => match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(json!(true)),
            "false" | "no" | "off" => Some(json!(false)),
            _ => None,
        },
        (_, Value::Number(number)) if number.is_f64() => whole(number.as_f64().unwrap_or(f64::NAN)),
        _ => None,
    };
    if let Some(converted) = converted {
        *value = converted;
    }
}

fn whole(number: f64) -> Option<Value> {
    const EXACT_UP_TO: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    (number.fract() == 0.0 && number.abs() <= EXACT_UP_TO).then(|| json!(number as i64))
}
