//! Every command, flag, finding code, JSON field and metric is a line in `pinned/`. Those lists only ever grow.

use std::collections::BTreeSet;
use std::{env, fs};

use etcdfsck_testkit::Result;
use serde_json::Value;

use super::schema::FILES;
use super::{beside, metrics};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

const GLOBAL: [&str; 4] = ["--format", "--json", "--color", "--help"];

#[test]
fn commands_and_flags_stay() -> Result<()> {
    let mut facts = BTreeSet::new();
    read_help(&[], &mut facts);
    // Accepted as in etcdctl, but not shown in the help.
    for alias in ["simple", "table"] {
        etcdfsck!("explain", "-w", alias).exits(0).says("wal-checksum");
    }
    hold_against("commands.txt", &facts)
}

#[test]
fn finding_codes_stay() -> Result<()> {
    let listed = etcdfsck_json!("explain").exits(0).json();
    let codes = listed["codes"].as_array().unwrap().iter().map(|code| code["code"].as_str().unwrap().to_owned());
    hold_against("codes.txt", &codes.collect())
}

#[test]
fn json_fields_stay() -> Result<()> {
    let mut facts = BTreeSet::new();
    for (file, schema) in FILES.iter() {
        read_schema(file, schema, &mut facts);
        for (name, definition) in schema["$defs"].as_object().into_iter().flatten() {
            read_schema(&format!("{file}#{name}"), definition, &mut facts);
        }
    }
    hold_against("fields.txt", &facts)
}

#[test]
fn metrics_and_their_labels_stay() -> Result<()> {
    hold_against("metrics.txt", &metrics::shapes(&metrics::printed()?))
}

#[test]
fn every_command_has_a_schema() {
    let commands = read_help(&[], &mut BTreeSet::new());
    assert!(commands.contains(&"member-solo".to_owned()), "{commands:?}");
    assert_eq!(Vec::from_iter(commands.iter().filter(|name| !FILES.contains_key(*name))), Vec::<&String>::new());
}

fn hold_against(list: &str, present: &BTreeSet<String>) -> Result<()> {
    let path = beside("pinned").join(list);
    let pinned: BTreeSet<_> = fs::read_to_string(&path)?.lines().map(str::to_owned).collect();
    let gone: Vec<_> = pinned.difference(present).collect();
    assert!(gone.is_empty(), "scripts rely on these lines of pinned/{list}, which no longer hold: {gone:#?}");
    let new: Vec<_> = present.difference(&pinned).collect();
    if env::var_os("ETCDFSCK_PIN").is_some() {
        fs::write(path, present.iter().map(|line| format!("{line}\n")).collect::<String>())?;
    } else {
        assert!(new.is_empty(), "to promise these for ever, run this test with ETCDFSCK_PIN=1: {new:#?}");
    }
    Ok(())
}

/// Gathers what `-h` says of a command and those below it. Gives the commands that can be run, such as `member-list`.
fn read_help(words: &[&str], facts: &mut BTreeSet<String>) -> Vec<String> {
    let help = Run::of(command().args(words).arg("-h")).exits(0).stdout;
    let name = [&["etcdfsck"], words].concat().join(" ");
    let mut below = Vec::new();
    // A description that does not fit beside its flag is indented on the next line.
    for section in help.replace("\n          ", "  ").split("\n\n") {
        let mut lines = section.lines();
        let heading = lines.next().unwrap_or_default();
        for (position, line) in lines.map(str::trim).enumerate() {
            let (usage, description) = line.split_once("  ").unwrap_or((line, ""));
            match heading {
                "Commands:" if usage != "help" => below.extend(read_help(&[words, &[usage]].concat(), facts)),
                "Arguments:" => {
                    let repeats = if usage.ends_with("...") { "..." } else { "" };
                    facts.insert(format!("{name} ARGUMENT{}{repeats}", position + 1));
                    facts.extend(noted(description, "possible values").map(|value| format!("{name} {value}")));
                }
                // The global flags are listed again under every command.
                _ if !words.is_empty() && GLOBAL.iter().any(|flag| usage.contains(flag)) => {}
                _ if usage.starts_with('-') => facts.extend(flag(usage, description).map(|it| format!("{name} {it}"))),
                _ => {}
            }
        }
    }
    facts.insert(name);
    if below.is_empty() { vec![words.join("-")] } else { below }
}

/// From a usage such as `-j, --jobs <N>`.
fn flag(usage: &str, description: &str) -> impl Iterator<Item = String> {
    let (short, long) = usage.split_once(", ").map_or((None, usage), |(short, long)| (Some(short), long));
    let (long, value) = long.split_at(long.find([' ', '[', '=']).unwrap_or(long.len()));
    let value = match value.chars().next() {
        None => "",
        Some(' ') => " VALUE",
        Some(_) => "[=VALUE]",
    };
    let aliases = noted(description, "aliases").chain(noted(description, "alias")).chain(short);
    let mut facts = vec![format!("{long}{value}")];
    facts.extend(aliases.map(|alias| format!("{long} is also {alias}")));
    facts.extend(noted(description, "possible values").map(|value| format!("{long}={value}")));
    facts.extend(noted(description, "env").map(|name| format!("{long} is also ${}", name.trim_end_matches('='))));
    // A default in several words is prose, which may be reworded.
    let default = note(description, "default").filter(|default| !default.contains(' '));
    facts.extend(default.map(|default| format!("{long} defaults to {default}")));
    facts.into_iter()
}

/// The text of `[LABEL: text]`.
fn note<'a>(description: &'a str, label: &str) -> Option<&'a str> {
    Some(description.split_once(&format!("[{label}: "))?.1.split_once(']')?.0)
}

fn noted<'a>(description: &'a str, label: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    note(description, label).into_iter().flat_map(|list| list.split(", "))
}

/// One fact for the type of each field, with `?` if it may be absent, and one for each value of an open set.
fn read_schema(place: &str, schema: &Value, facts: &mut BTreeSet<String>) {
    let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    if let Some(shape) = ["$ref", "const", "enum", "type"].iter().find_map(|keyword| schema.get(keyword)) {
        facts.insert(format!("{place}: {}", shape.to_string().replace('"', "").replace(".json#/$defs/", "#")));
    }
    facts.extend(list("examples").map(|value| format!("{place} can be {value}")));
    list("anyOf").for_each(|alternative| read_schema(place, alternative, facts));
    schema.get("items").into_iter().for_each(|items| read_schema(&format!("{place}[]"), items, facts));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let mark = if list("required").any(|required| required == name) { "" } else { "?" };
        read_schema(&format!("{place}.{name}{mark}"), field, facts);
    }
}
