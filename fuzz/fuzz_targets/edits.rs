//! An edited real member, through `shrink`, `member` and `edit`, also by a saved plan in which a number was changed.

#![no_main]

use std::fs;
use std::path::Path;

use etcdfsck_check::{Diagnosis, Key, Options};
use etcdfsck_fuzz::{Input, begin, templates};
use etcdfsck_repair::edit::{self, Decision};
use etcdfsck_repair::membership::{self, SavedPlan};
use etcdfsck_repair::shrink::Shrink;
use etcdfsck_repair::{Plan, Workspace};
use serde_json::Value;

const QUOTA: u64 = 2 << 30;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let choice = input.byte() % 8;
    let template = &templates()[input.below(templates().len())];
    let mut details = Input(input.bytes());
    let data = template.edited(&mut input).write();
    let saved = data.with_file_name("plan");

    let Some(session) = begin(&data) else { return };
    let files = session.open().unwrap();
    let is_last_survivor = matches!(choice, 1 | 2);
    let diagnosis = Diagnosis::new(&files, &Options { is_last_survivor, ..Options::default() });
    let workspace = Workspace::new(&files);
    let apply = |plan: Plan| drop(session.prepare(plan).unwrap().run().unwrap());
    match choice {
        0 => {
            let revision = (details.number(0) as i64).max(0);
            if let Ok(shrink) = Shrink::new(&diagnosis, (revision > 0).then_some(revision)) {
                apply(shrink.plan(QUOTA));
            }
        }
        1..=5 => {
            let edit = member_edit(choice, &diagnosis);
            let planned = membership::plan(&diagnosis, &edit, &workspace, Some(&saved)).unwrap();
            if choice != 5 {
                apply(planned.plan);
            } else if change_a_number(&saved, &mut details)
                && let Ok(changed) = SavedPlan::load(&saved)
            {
                apply(membership::follow(&diagnosis, &changed).plan);
            }
        }
        _ => {
            let decision = Decision::new(&diagnosis, &[], &key_edit(&mut details), Some(b"value"));
            let planned = decision.plan(&diagnosis, QUOTA, Some(&saved)).unwrap();
            if choice == 6 {
                apply(planned.plan);
            } else if change_a_number(&saved, &mut details)
                && let Ok(changed) = Decision::load(&saved)
            {
                apply(changed.plan(&diagnosis, QUOTA, None).unwrap().plan);
            }
        }
    }
});

fn member_edit(choice: u8, diagnosis: &Diagnosis) -> membership::Edit {
    let members = diagnosis.member.membership().members;
    let other = members.keys().find(|id| Some(**id) != diagnosis.member.id());
    match choice {
        1 | 2 => membership::Edit::Solo { keep_cluster_id: choice == 2 },
        3 => membership::Edit::Reconcile,
        _ => membership::Edit::Remove(Vec::from_iter(other.map(|id| format!("{id:x}")))),
    }
}

fn key_edit(input: &mut Input) -> edit::Edit {
    let switches = input.byte();
    edit::Edit {
        delete_prefixes: [Key([b"/", input.bytes()].concat())].into(),
        put: [Key(b"added".to_vec())].into(),
        disable_auth: switches & 1 != 0,
        compact: switches & 2 != 0,
        ..edit::Edit::default()
    }
}

/// Sets the plan's checksum right again. False if no plan was saved.
fn change_a_number(path: &Path, input: &mut Input) -> bool {
    let Ok(text) = fs::read_to_string(path) else { return false };
    let (heading, body) = text.split_once('\n').unwrap();
    let mut plan: Value = serde_json::from_str(body).unwrap();
    let mut numbers = Vec::new();
    find_numbers(&mut plan, &mut numbers);
    if let Some(number) = input.pick(&mut numbers) {
        **number = input.number(number.as_u64().unwrap_or_default()).into();
    }
    let (kind_and_format, body) = (heading.rsplit_once(' ').unwrap().0, plan.to_string());
    fs::write(path, format!("{kind_and_format} crc32={:08x}\n{body}", crc32fast::hash(body.as_bytes()))).unwrap();
    true
}

fn find_numbers<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Number(_) => found.push(value),
        Value::Array(items) => items.iter_mut().for_each(|item| find_numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| find_numbers(field, found)),
        _ => {}
    }
}
