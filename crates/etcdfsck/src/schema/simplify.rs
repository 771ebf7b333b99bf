//! Rewrites what schemars derives into the plain form that is published.

use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Map, Value, json};

use super::definition_name;

/// These would promise the width of a Rust integer, or forbid the fields of later releases.
const NOT_PROMISED: [&str; 5] = ["minimum", "maximum", "default", "uniqueItems", "additionalProperties"];

/// Simplifies `schema` and all that is in it.
pub fn all(schema: &mut Schema, definitions: &Map<String, Value>) {
    if schema.as_object().is_none() {
        return;
    }
    list_variants(schema);
    transform_subschemas(&mut |inner: &mut Schema| all(inner, definitions), schema);
    write_out_unpublished(schema, definitions);
    fold_null_into_type(schema);
    forbid_null_where_absent(schema);
    for keyword in NOT_PROMISED {
        schema.remove(keyword);
    }
    if schema.get("format").is_some_and(|format| format != "date-time") {
        schema.remove("format");
    }
}

fn write_out_unpublished(schema: &mut Schema, definitions: &Map<String, Value>) {
    let Some(name) = definition_name(schema.as_value()).filter(|name| !name.contains('.')) else { return };
    let Some(Ok(mut definition)) = definitions.get(name).cloned().map(Schema::try_from) else { return };
    all(&mut definition, definitions);
    schema.remove("$ref");
    absorb(schema, definition.to_value());
}

/// Gives an enum of plain variants `examples`, or `enum` if it is closed. What they mean is kept for [`tidy`].
pub fn list_variants(schema: &mut Schema) {
    let groups = match (schema.get("oneOf"), schema.get("enum")) {
        (Some(Value::Array(groups)), _) => groups.clone(),
        (_, Some(values)) if schema.get("type").is_some() => vec![json!({"enum": values})],
        _ => return,
    };
    let mut values = Vec::new();
    let mut meanings = Vec::new();
    for group in &groups {
        match (&group["enum"], &group["const"]) {
            (Value::Array(names), _) => values.extend_from_slice(names),
            (_, Value::String(name)) => {
                values.push(name.as_str().into());
                meanings.extend(
                    group["description"]
                        .as_str()
                        .map(|meaning| format!("`{name}`: {}.", meaning.trim_end_matches('.'))),
                );
            }
            _ => return,
        }
    }
    for keyword in ["oneOf", "enum", "type"] {
        schema.remove(keyword);
    }
    if let Some(Value::Array(promised)) = schema.remove("closed") {
        values.sort_by_key(|value| promised.iter().position(|other| other == value));
        absorb(schema, json!({"enum": values}));
    } else {
        absorb(schema, json!({"type": "string", "examples": values}));
    }
    if !meanings.is_empty() {
        schema.insert("meanings".into(), meanings.join(" ").into());
    }
}

/// An `Option` needs `anyOf` only around a reference.
fn fold_null_into_type(schema: &mut Schema) {
    let Some(mut inner) = inside_option(schema) else { return };
    if let Some(Value::Array(values)) = inner.get_mut("enum") {
        values.push(Value::Null);
    } else if let Some(name @ Value::String(_)) = inner.get_mut("type") {
        *name = json!([name, "null"]);
    } else {
        return;
    }
    schema.remove("anyOf");
    absorb(schema, inner);
}

/// A field with `skip_serializing_if = "Option::is_none"` is never null, which schemars does not know.
fn forbid_null_where_absent(object: &mut Schema) {
    let required = object.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(fields)) = object.get_mut("properties") else { return };
    for (name, field) in fields {
        let Ok(field) = <&mut Schema>::try_from(field) else { continue };
        if required.contains(&name.as_str().into()) || field.get("nullable").is_some() {
            continue;
        }
        if let Some(inner) = inside_option(field) {
            field.remove("anyOf");
            absorb(field, inner);
        } else if let Some(Value::Array(values)) = field.get_mut("enum") {
            values.retain(|value| !value.is_null());
        } else if let Some(Value::Array(types)) = field.get("type")
            && let [only, null] = &types[..]
            && null == "null"
        {
            field.insert("type".into(), only.clone());
        }
    }
}

fn inside_option(schema: &Schema) -> Option<Value> {
    match &schema.get("anyOf")?.as_array()?[..] {
        [inner, null] if null["type"] == "null" => Some(inner.clone()),
        _ => None,
    }
}

/// Adds the keywords of `other` that `schema` lacks. So a field's description outranks that of its type.
fn absorb(schema: &mut Schema, other: Value) {
    let Value::Object(other) = other else { return };
    for (keyword, value) in other {
        schema.ensure_object().entry(keyword).or_insert(value);
    }
}

/// Takes away the keywords that only this module knows. To be run on every part, once [`all`] is done.
pub fn tidy(schema: &mut Schema) {
    schema.remove("nullable");
    if let Some(Value::String(meanings)) = schema.remove("meanings") {
        let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        schema.insert("description".into(), format!("{description} {meanings}").trim_start().into());
    }
}
