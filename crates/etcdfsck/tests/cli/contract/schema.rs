//! Holds output against the published schema. `Run::of` does that for every run of every test.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use etcdfsck_testkit::fixtures::testdata;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::{Value, json};

use crate::{etcdfsck, etcdfsck_json};

/// The files of `schema/`, by their names without `.json`.
pub(super) static FILES: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| read_files(&testdata("../schema")));

static STRICT: LazyLock<BTreeMap<&str, OnceLock<Validator>>> =
    LazyLock::new(|| FILES.keys().map(|name| (name.as_str(), OnceLock::new())).collect());

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// Later releases may add fields, and values to the open sets.
    AsPublished,
    /// This release prints nothing that its schema does not describe.
    Strict,
}

fn read_files(dir: &Path) -> BTreeMap<String, Value> {
    let read = |path: std::path::PathBuf| {
        let schema = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        (path.file_stem().unwrap().to_string_lossy().into_owned(), schema)
    };
    fs::read_dir(dir).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

/// How the output of a run departs from its schema; nothing if it is not meant to be JSON.
pub fn faults(arguments: &[&str], status: i32, stdout: &str) -> Vec<String> {
    let flags = arguments.iter().take_while(|argument| **argument != "--");
    let words: Vec<_> = flags.flat_map(|argument| argument.splitn(2, '=')).collect();
    let format = words.windows(2).rfind(|pair| ["--format", "-w", "--write-out"].contains(&pair[0]));
    let (suffix, mut documents) = match format.map(|pair| pair[1]) {
        Some("json") => ("", Vec::from_iter((!stdout.is_empty()).then_some(stdout))),
        Some("jsonl") => ("-line", stdout.lines().collect()),
        _ => return Vec::new(),
    };
    let mut faults = Vec::new();
    if status == 2 {
        faults.extend(faults_against("error", documents.pop().unwrap_or_default()));
    }
    let named = |(position, word): (usize, &&str)| match *word {
        "member" => FILES.get_key_value(&format!("member-{}", words.get(position + 1)?)),
        _ => FILES.get_key_value(&format!("{word}{suffix}")),
    };
    let file = words.iter().enumerate().find_map(named);
    for document in documents {
        let Some((name, _)) = file else { return vec!["schema/ has no file for this command".to_owned()] };
        faults.extend(faults_against(name, document));
    }
    faults.truncate(10);
    faults
}

fn faults_against(name: &str, document: &str) -> Vec<String> {
    let validator = STRICT[name].get_or_init(|| compile(name, Reading::Strict));
    let faults = match serde_json::from_str::<Value>(document) {
        Ok(json) if validator.is_valid(&json) => Vec::new(),
        Ok(json) => validator.iter_errors(&json).flat_map(|error| causes(&error)).collect(),
        // The parser's own limit on nesting, which stored values can exceed.
        Err(error) if error.to_string().starts_with("recursion limit") => Vec::new(),
        Err(error) => vec![error.to_string()],
    };
    faults.iter().map(|fault| format!("schema/{name}.json: {fault}")).collect()
}

/// Of several alternatives, the faults of the one that comes closest.
fn causes(error: &ValidationError<'_>) -> Vec<String> {
    match error.kind() {
        ValidationErrorKind::AnyOf { context } => {
            let alternatives = context.iter().map(|errors| errors.iter().flat_map(causes).collect::<Vec<_>>());
            alternatives.min_by_key(|causes| (causes.iter().all(|it| it.contains("\"null\"")), causes.len())).unwrap()
        }
        _ => vec![format!("at {}: {}", error.instance_path(), error.masked())],
    }
}

fn compile(name: &str, reading: Reading) -> Validator {
    let mut files = FILES.clone();
    files.iter_mut().for_each(|(file, schema)| adapt(schema, file, reading));
    jsonschema::validator_for(&json!({"$ref": format!("#/$defs/{name}"), "$defs": files})).unwrap()
}

/// Makes the schema of `file` a part of one document.
fn adapt(schema: &mut Value, file: &str, reading: Reading) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| adapt(item, file, reading)),
        Value::Object(object) => {
            object.values_mut().for_each(|value| adapt(value, file, reading));
            object.remove("$schema");
            if let Some(Value::String(reference)) = object.get_mut("$ref") {
                let (other, pointer) = reference.split_once('#').unwrap();
                *reference = format!("#/$defs/{}{pointer}", other.strip_suffix(".json").unwrap_or(file));
            }
            if reading == Reading::Strict && object.contains_key("properties") {
                object.insert("additionalProperties".into(), false.into());
            }
            if let (Reading::Strict, Some(Value::Array(mut known))) = (reading, object.remove("examples")) {
                // Where null is not allowed, the type says so.
                known.push(Value::Null);
                object.insert("enum".into(), known.into());
            }
        }
        _ => {}
    }
}

#[test]
fn the_files_are_those_that_the_types_give() {
    let dir = tempfile::tempdir().unwrap();
    etcdfsck!("schemas", dir.path()).exits(0);
    let derived = read_files(dir.path());
    let names: BTreeSet<_> = derived.keys().chain(FILES.keys()).collect();
    let stale: Vec<_> = names.into_iter().filter(|name| derived.get(*name) != FILES.get(*name)).collect();
    assert!(stale.is_empty(), "{stale:?} are stale. Run: rm schema/*.json && target/debug/etcdfsck schemas schema");
}

#[test]
fn every_file_is_a_valid_schema() {
    for (name, schema) in FILES.iter() {
        assert!(jsonschema::meta::is_valid(schema), "{name}");
        compile(name, Reading::AsPublished);
    }
}

#[test]
fn additions_pass_the_published_schema_but_no_test_and_breaks_pass_neither() {
    let printed = etcdfsck_json!("check", testdata("damaged")).exits(1).json();
    let published = compile("check", Reading::AsPublished);
    let verdicts = |change: &dyn Fn(&mut Value)| {
        let mut document = printed.clone();
        change(&mut document["targets"][0]);
        (published.is_valid(&document), faults(&["check", "--format=json"], 1, &document.to_string()).is_empty())
    };
    assert_eq!(verdicts(&|_| {}), (true, true));
    assert_eq!(verdicts(&|target| target["findings"][0]["evidence"]["later"] = json!(1)), (true, false));
    assert_eq!(verdicts(&|target| target["kind"] = json!("later")), (true, false));
    assert_eq!(verdicts(&|target| target["restart"] = json!("later")), (false, false));
    assert_eq!(verdicts(&|target| target["member"]["id"] = json!(1)), (false, false));
    assert_eq!(verdicts(&|target| drop(target.as_object_mut().unwrap().remove("log"))), (false, false));
}
