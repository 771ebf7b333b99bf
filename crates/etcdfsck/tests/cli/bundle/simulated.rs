//! The simulator's outages, each as it is and as a bundle, before `check` and before real etcd.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::ensure;
use etcdfsck_testkit::fixtures::unpack;
use etcdfsck_testkit::simulator::{Case, Life, LifeName, fast_scratch};
use etcdfsck_testkit::{Boot, Member, Result, Server, files, for_each_case, isolated, sweep_size, wait_until};

use super::{Made, all_bytes, errors, holds, password_hashes};

const LIVES: [&str; 4] = ["3.4-1", "3.5-3", "3.6-4", "3.7-5"];
/// So many bytes of a value in a row count as a leak. Fewer would turn up in a stand-in by chance.
const LEAK: usize = 10;
/// On a damaged tree etcd's threads race to fail, so one directory can end in several ways.
const BOOTS: usize = 4;

#[derive(Debug, Default)]
struct Tally {
    cases: usize,
    with_errors: usize,
    failing_etcd: usize,
    other_errors: Vec<String>,
    other_failures: Vec<String>,
}

#[test]
fn no_secret_is_left_and_the_damage_is() -> Result<()> {
    let tally = Mutex::new(Tally::default());
    // One of three members dials the ports that its peers once had.
    isolated(&[], || {
        for name in LIVES {
            let life: LifeName = name.parse()?;
            if life.series.available() {
                let recorded = unpack(&format!("lives/{name}.tar.xz"))?;
                let life = Life::load(recorded.path(), life)?;
                let values = life.values();
                let seeds = Vec::from_iter(0..sweep_size("ETCDFSCK_BUNDLE_CASES", 8));
                for_each_case(&seeds, |seed| try_case(&life, *seed, &values, &tally))?;
            }
        }
        Ok(())
    })?;
    let tally = tally.into_inner()?;
    println!("{tally:#?}");
    ensure!(tally.cases == 0 || tally.with_errors * 3 > tally.cases, "too little damage: {tally:#?}");
    ensure!(tally.other_errors.len().max(tally.other_failures.len()) * 20 <= tally.cases, "too many differ");
    Ok(())
}

fn try_case(life: &Life, seed: u64, values: &str, tally: &Mutex<Tally>) -> Result<()> {
    let (case, scratch) = (Case::new(life, seed), fast_scratch()?);
    let original = case.write(scratch.path())?.data_dir;
    let flags = if seed % 2 == 1 { &["--hide-names"][..] } else { &[] };
    let made = Made::of(&original, &scratch.path().join("bundle"), flags)?;

    let (before, after) = (all_bytes(&original)?, all_bytes(&made.top)?);
    ensure!(leak(&before, values).is_some(), "{case}: the search finds no value in the original");
    ensure!(leak(&after, values).is_none(), "{case}: the bundle holds {:?}", leak(&after, values));
    ensure!(!holds(&after, "made-up"), "{case}: the bundle holds a password");
    ensure!(password_hashes(&before).iter().all(|hash| !holds(&after, hash)), "{case}: the bundle holds a hash");

    let (expected, found) = (errors(&original), errors(&made.archive));
    ensure!(expected == found || !made.says_all_was_kept(), "{case}: unannounced\n{expected}\n{found}");

    let (mut on_original, mut on_bundle) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..BOOTS {
        if on_original.is_disjoint(&on_bundle) {
            on_original.insert(outcome(life, &original)?);
            on_bundle.insert(outcome(life, &made.data_dir())?);
        }
    }

    let mut tally = tally.lock().unwrap();
    tally.cases += 1;
    tally.with_errors += usize::from(expected["errors"].get(0).is_some());
    tally.failing_etcd += usize::from(on_original.iter().any(|outcome| matches!(outcome, Outcome::Fails(_))));
    if expected != found {
        tally.other_errors.push(format!("{case} {flags:?}: {}", made.document["not_kept"]));
    }
    if on_original.is_disjoint(&on_bundle) {
        let brief = |outcomes| format!("{outcomes:?}").chars().take(300).collect::<String>();
        tally.other_failures.push(format!("{case} {flags:?}: {} against {}", brief(on_original), brief(on_bundle)));
    }
    Ok(())
}

/// A piece of some value. Those consist of the letters a to p, and of a tag in hexadecimal.
fn leak(bytes: &[u8], values: &str) -> Option<String> {
    let mut tried = BTreeSet::new();
    let (mut letters, mut digits) = (0, 0);
    for (position, byte) in bytes.iter().enumerate() {
        letters = if matches!(byte, b'a'..=b'p') { letters + 1 } else { 0 };
        digits = if matches!(byte, b'0'..=b'9' | b'a'..=b'f') { digits + 1 } else { 0 };
        if letters >= LEAK || digits >= LEAK {
            let piece = &bytes[position + 1 - LEAK..=position];
            if tried.insert(piece) && holds(values.as_bytes(), piece) {
                return Some(piece.escape_ascii().to_string());
            }
        }
    }
    None
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    /// Its last words.
    Fails(String),
    /// One of three has read its files, and stands for election.
    WaitsForPeers,
    /// The revision, and for each key in order its revisions, its version and the size of its value.
    Serves(i64, Vec<(i64, i64, i64, usize)>),
}

/// What etcd does on a copy of `dir`.
fn outcome(life: &Life, dir: &Path) -> Result<Outcome> {
    let scratch = fast_scratch()?;
    let member = Member::new(life.name.series, scratch.path().join("data"))?;
    files::sparse_copy(dir, &member.data_dir)?;
    let boot = if life.members() > 1 {
        // A damaged tree can make etcd allocate without end.
        let mut limited = Command::new("/bin/sh");
        limited.args(["-c", r#"ulimit -d 524288; exec "$0" "$@""#]).arg(life.name.series.program("etcd")?);
        let mut server = member.spawn_by(limited)?;
        wait_until("etcd ends or stands for election", || {
            Ok(has_ended(&mut server)? || server.log().matches("is starting a new election").count() >= 2)
        })?;
        if !has_ended(&mut server)? {
            return Ok(Outcome::WaitsForPeers);
        }
        server.outcome(std::time::Duration::ZERO)?
    } else {
        member.boot()?
    };
    let line = match boot {
        Boot::Refuses(refusal) => refusal.line,
        Boot::Starts(server) => match serves(&server) {
            Ok(served) => return Ok(served),
            Err(_) => "starts, and then fails to read or write".into(),
        },
    };
    Ok(Outcome::Fails(without_particulars(&line.replace(&*scratch.path().to_string_lossy(), ""))))
}

fn has_ended(server: &mut Server) -> Result<bool> {
    Ok(server.process().exit_status()?.is_some())
}

fn serves(server: &Server) -> Result<Outcome> {
    let (revision, keys) = (server.client().revision()?, server.client().keys_at(0)?);
    server.client().probe_write()?;
    let keys = keys.iter().map(|key| (key.create_revision, key.mod_revision, key.version, key.value.len()));
    Ok(Outcome::Serves(revision, keys.collect()))
}

/// etcd quotes the bytes that it stumbles on, as numbers.
fn without_particulars(line: &str) -> String {
    let is_number = |word: &str| word.contains(|letter: char| letter.is_ascii_digit());
    let words = line.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty() && !is_number(word)).collect::<Vec<_>>().join(" ")
}
