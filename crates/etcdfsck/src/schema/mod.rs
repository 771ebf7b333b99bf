//! The published JSON Schema, derived from the types that are printed. Doc comments become descriptions.
//!
//! `#[derive(JsonSchema)]` is enough: the type is written out wherever it is used, and an enum is an open set.
//! These `#[schemars(…)]` attributes say otherwise:
//!
//! - `rename = "FILE.NAME"` publishes a type as `FILE.json#/$defs/NAME`. A type that contains itself needs this.
//! - `extend("closed" = ["a", "b"])` promises that an enum has these values for ever.
//! - `extend("nullable" = true)` is for a field that can be null as well as absent.

mod simplify;

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::look::listing::Ending;
use crate::output::{FailureDocument, SCHEMA_VERSION};

/// Where schemars keeps every type that has a name.
const DEFINITIONS: &str = "#/$defs/";

pub struct Schemas {
    generator: SchemaGenerator,
    /// By their names without `.json`.
    files: BTreeMap<String, Value>,
}

impl Schemas {
    pub fn new() -> Self {
        let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        let base64 = json!({
            "description": "Bytes in standard base64, with padding.",
            "type": "string",
            "contentEncoding": "base64",
        });
        generator.definitions_mut().insert("common.base64".into(), base64);
        let common = json!({
            "title": "Shared definitions of etcdfsck",
            "description": "A string with `examples` is an open set: later releases may add values.",
        });
        let mut schemas = Self { generator, files: BTreeMap::from([("common".into(), common)]) };
        let error = schemas.versioned::<FailureDocument>(true);
        schemas.add("error", "Any command of etcdfsck with --format json or jsonl that could not run", error);
        schemas
    }

    /// `command` prints a `T`.
    pub fn document<T: JsonSchema>(&mut self, command: &str) {
        let schema = self.versioned::<T>(true);
        self.add(&command.replace(' ', "-"), &format!("etcdfsck {command} --format json"), schema);
    }

    /// `command` prints one `Item` a line, or a document with all of them in `field` and then a `Summary`.
    pub fn listing<Item: JsonSchema, Summary: JsonSchema + 'static>(&mut self, command: &str, field: &str) {
        let mut line = self.versioned::<Item>(false);
        line["required"] = json!(["schema"]);
        self.add(&format!("{command}-line"), &format!("One line of etcdfsck {command} --format jsonl"), line);

        let mut document = Ending::<Summary>::json_schema(&mut self.generator).to_value();
        document["description"] = Summary::json_schema(&mut self.generator).as_value()["description"].clone();
        add_field(&mut document, field, self.list_of::<Item>("The listed items."), true);
        self.add_version(&mut document, true);
        self.add(command, &format!("etcdfsck {command} --format json"), document);
        self.may_precede_failure::<Item>(command, field);
    }

    /// When `command` fails half way, its document has the items so far in `field`.
    pub fn may_precede_failure<Item: JsonSchema>(&mut self, command: &str, field: &str) {
        let items = self.list_of::<Item>(&format!("The results that `{command}` has despite the error."));
        add_field(self.files.entry("error".into()).or_default(), field, items, false);
    }

    pub fn into_files(mut self) -> BTreeMap<String, Value> {
        let definitions = self.generator.take_definitions(false);
        for (name, definition) in &definitions {
            if let Some((file, name)) = name.split_once('.') {
                self.files.entry(file.into()).or_default()["$defs"][name] = definition.clone();
            }
        }
        for (file, schema) in &mut self.files {
            schema["$schema"] = schemars::consts::meta_schemas::DRAFT2020_12.into();
            let Ok(schema) = <&mut Schema>::try_from(schema) else { continue };
            simplify::all(schema, &definitions);
            let mut finish = RecursiveTransform(|part: &mut Schema| {
                simplify::tidy(part);
                refer_from(file, part);
            });
            finish.transform(schema);
        }
        self.files
    }

    fn add(&mut self, file: &str, title: &str, mut schema: Value) {
        schema["title"] = title.into();
        self.files.insert(file.into(), schema);
    }

    fn list_of<Item: JsonSchema>(&mut self, description: &str) -> Value {
        json!({"description": description, "type": "array", "items": self.generator.subschema_for::<Item>()})
    }

    /// `T` with the field `schema`, which the output puts in front of every document and line.
    fn versioned<T: JsonSchema>(&mut self, is_required: bool) -> Value {
        let is_published = T::schema_name().contains('.');
        let schema =
            if is_published { self.generator.subschema_for::<T>() } else { T::json_schema(&mut self.generator) };
        let mut schema = schema.to_value();
        self.add_version(&mut schema, is_required);
        schema
    }

    fn add_version(&mut self, schema: &mut Value, is_required: bool) {
        if let Some(name) = definition_name(schema) {
            let mut definition = self.generator.definitions_mut().remove(name).unwrap_or_default();
            self.add_version(&mut definition, is_required);
            self.generator.definitions_mut().insert(name.into(), definition);
        } else if let Some(Value::Array(alternatives)) = schema.get_mut("anyOf") {
            for alternative in alternatives {
                self.add_version(alternative, is_required);
            }
        } else if schema["properties"].as_object().is_some_and(|fields| !fields.contains_key("schema")) {
            let only = if is_required { "" } else { "; only with `--format jsonl`" };
            let version = json!({"description": format!("The version of this output{only}."), "const": SCHEMA_VERSION});
            add_field(schema, "schema", version, is_required);
        }
    }
}

/// For a map from an enum to numbers. schemars names its fields only if no variant has a doc comment.
pub fn counts_by<Variant: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut variants = Variant::json_schema(generator);
    simplify::list_variants(&mut variants);
    let mut fields = Map::new();
    for name in variants.as_value()["examples"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        fields.insert(name.into(), json!({"description": format!("How many are `{name}`."), "type": "integer"}));
    }
    json_schema!({"type": "object", "properties": fields})
}

fn add_field(object: &mut Value, name: &str, field: Value, is_required: bool) {
    object["properties"][name] = field;
    if is_required {
        let mut required = object["required"].as_array().cloned().unwrap_or_default();
        required.insert(0, name.into());
        object["required"] = required.into();
    }
}

/// The type that `schema` refers to.
fn definition_name(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix(DEFINITIONS)
}

/// Points a reference in `file` at the file where its type is published.
fn refer_from(file: &str, schema: &mut Schema) {
    let Some((home, name)) = definition_name(schema.as_value()).and_then(|name| name.split_once('.')) else { return };
    let is_local = home == file && home != "common";
    let reference = if is_local { format!("{DEFINITIONS}{name}") } else { format!("{home}.json{DEFINITIONS}{name}") };
    schema.insert("$ref".into(), reference.into());
}
