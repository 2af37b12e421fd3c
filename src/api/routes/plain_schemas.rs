//! Rewrites derived JSON schemas in the plain forms that stock generators of clients understand. Each still accepts the
//! same values.

use schemars::{
    Schema,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value, json};

type Definitions = Map<String, Value>;

pub fn simplify(definitions: &mut Definitions) {
    let originals = definitions.clone();
    let mut rewrite = RecursiveTransform(|schema: &mut Schema| {
        if schema.as_bool() == Some(true) {
            *schema = Schema::default();
        }
        if let Some(object) = schema.as_object_mut() {
            take_in_reference(object, &originals);
            spread_over_variants(object);
            join_constants(object);
            // openapi-typescript takes a field that has a default for one that a request must have.
            object.remove("default");
        }
    });
    for definition in definitions.values_mut() {
        if let Ok(schema) = <&mut Schema>::try_from(definition) {
            rewrite.transform(schema);
        }
    }
}

/// `true` becomes `{}`.
pub fn as_object(schema: Value) -> Value {
    if schema == true { json!({}) } else { schema }
}

/// A `$ref` beside `properties` becomes one object with the properties of both.
fn take_in_reference(schema: &mut Map<String, Value>, definitions: &Definitions) {
    let name = schema.get("$ref").and_then(|path| path.as_str()?.rsplit('/').next());
    if let Some(Value::Object(referred)) = name.and_then(|name| definitions.get(name))
        && schema.contains_key("properties")
    {
        schema.remove("$ref");
        merge(schema, referred);
    }
}

/// The properties beside a `oneOf` go into each of its variants, so that each is a whole object.
fn spread_over_variants(schema: &mut Map<String, Value>) {
    if !schema.contains_key("oneOf") || !schema.contains_key("properties") {
        return;
    }
    let shared: Map<_, _> =
        ["type", "properties", "required"].into_iter().filter_map(|key| schema.remove_entry(key)).collect();
    for variant in schema["oneOf"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        merge(variant, &shared);
    }
}

fn merge(schema: &mut Map<String, Value>, other: &Map<String, Value>) {
    for (key, value) in other.clone() {
        match (schema.get_mut(&key), value) {
            (Some(Value::Object(own)), Value::Object(more)) if key == "properties" => own.extend(more),
            (Some(Value::Array(own)), Value::Array(more)) if key == "required" => own.extend(more),
            (Some(_), _) => {}
            (None, value) => drop(schema.insert(key, value)),
        }
    }
}

/// A `oneOf` of fixed strings becomes an `enum`. What each of them means goes into the description.
fn join_constants(schema: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = schema.get("oneOf") else { return };
    let mut values = Vec::new();
    let mut about = Vec::from_iter(schema.get("description").and_then(Value::as_str).map(String::from));
    for variant in variants {
        match (&variant["const"], &variant["enum"]) {
            (Value::String(value), _) => {
                values.push(json!(value));
                about.extend(variant["description"].as_str().map(|text| format!("`{value}`: {text}")));
            }
            (_, Value::Array(more)) => values.extend(more.iter().cloned()),
            _ => return,
        }
    }
    schema.remove("oneOf");
    schema.extend([
        ("type".into(), json!("string")),
        ("enum".into(), values.into()),
        ("description".into(), about.join("\n\n").into()),
    ]);
}
