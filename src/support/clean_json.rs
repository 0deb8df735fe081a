//! Cleans the text within JSON, and leaves its form alone.

use serde::Serialize;
use serde_json::Value;

/// Cleaning the serialized text instead would miss what JSON escapes, and break names and numbers.
pub(crate) fn clean_json(
    value: &impl Serialize,
    clean: &dyn Fn(&str) -> String,
) -> serde_json::Result<Value> {
    fn visit(value: &mut Value, clean: &dyn Fn(&str) -> String) {
        match value {
            Value::String(text) => *text = clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, clean)),
            Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, clean)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    let mut value = serde_json::to_value(value)?;
    visit(&mut value, clean);
    Ok(value)
}
