//! What must hold for every fixture and every kind of damage, with and without sources.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::ensure;
use etcdfsck_format::raft::EntryType;
use etcdfsck_testkit::fixtures::Shape;
use etcdfsck_testkit::{Result, files, for_each_case};

use super::walk::{Words, asks_for_a_person, follow, next_of, run_in, words, writes};
use crate::codes::inputs::flip_an_old_value;
use crate::forge;
use crate::quick::cases::{Case, Scene};

type Harm = fn(&Path) -> Result<()>;

/// Trouble that `Damage` has no kind for, done to each undamaged recording.
const FURTHER: [(&str, Harm); 6] = [
    ("an old value has rotted", flip_an_old_value),
    ("an entry is garbage", |dir| forge::commit(dir, &[0xff; 16])),
    ("an uncommitted entry is garbage", |dir| {
        forge::append_entry(dir, EntryType::ConfChange, &[0xff; 16], false).map(drop)
    }),
    ("the term falls", forge::append_earlier_term),
    ("the member is gone", |dir| Ok(std::fs::remove_dir_all(dir.join("member"))?)),
    ("a stray copy", |dir| files::sparse_copy(&dir.join("member"), &dir.join("member.bak"))),
];

struct Trial<'c> {
    case: &'c Case,
    further: Option<usize>,
}

impl std::fmt::Debug for Trial<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?} {}", self.case, self.further.map_or("", |further| FURTHER[further].0))
    }
}

impl<'c> Trial<'c> {
    fn all(cases: &'c [Case]) -> Vec<Self> {
        let mut trials = Vec::new();
        for case in cases {
            trials.push(Self { case, further: None });
            if case.recording.is_some() && case.damage.is_none() {
                trials.extend((0..FURTHER.len()).map(|further| Self { case, further: Some(further) }));
            }
        }
        trials
    }

    fn make(&self) -> Result<Scene> {
        let scene = self.case.make()?;
        if let Some(further) = self.further {
            FURTHER[further].1(&scene.data_dir)?;
        }
        Ok(scene)
    }

    /// The directory with each set of sources, relative to the root of the scene.
    fn arguments(&self) -> Vec<Words> {
        match self.case.recording.map(|recording| recording.shape) {
            None => vec![words(&["data"]), words(&["data", "--etcd-version", "3.6"])],
            Some(Shape::Cluster) => vec![
                words(&["member-0"]),
                words(&["member-0", "--from", "member-1", "--from", "member-2"]),
                words(&["member-0", "--from", "member-1"]),
                words(&["member-0", "--from", "later.db"]),
                words(&["member-0", "--from", "compacted.db"]),
            ],
            Some(_) => vec![words(&["data"]), words(&["data", "--from", "earlier.db"])],
        }
    }
}

fn with(command: &[&str], arguments: &[String]) -> Words {
    [words(command), arguments.to_vec()].concat()
}

#[test]
fn what_check_rejects_repair_mends_or_refuses() -> Result<()> {
    let cases = Case::all()?;
    for_each_case(&Trial::all(&cases), |trial| {
        for arguments in trial.arguments() {
            let scene = trial.make()?;
            let check = run_in(scene.root(), &with(&["check"], &arguments));
            if check.code == 0 {
                continue;
            }
            let repair = run_in(scene.root(), &with(&["repair", "--apply", "--accept-loss", "--no-undo"], &arguments));
            let plan = repair.json();
            let named = arguments.iter().filter(|word| *word == "--from").count();
            ensure!(plan["sources"].as_array().unwrap().len() >= named, "a source is not accounted for:\n{repair}");
            if plan["applied"] == true {
                let again = run_in(scene.root(), &with(&["check"], &arguments));
                ensure!(again.code == 0 || !next_of(&repair)?.is_empty(), "it is not mended:\n{repair}\n{again}");
            } else {
                ensure!(repair.code == 1 && plan["refusal"].is_string(), "nothing to do after\n{check}\n{repair}");
            }
        }
        Ok(())
    })
}

#[test]
fn next_leads_to_a_healthy_directory_or_to_a_person() -> Result<()> {
    let cases = Case::all()?;
    for_each_case(&Trial::all(&cases), |trial| {
        let (untouched, all_arguments) = (trial.make()?, trial.arguments());
        let dir = &all_arguments[0];
        let check = with(&["check"], dir);
        let mut pending: Vec<Words> = all_arguments.iter().map(|arguments| with(&["check"], arguments)).collect();
        for command in [&["repair"][..], &["member", "solo"], &["member", "list"], &["prune"], &["shrink"]] {
            pending.push(with(command, dir));
        }
        if untouched.data_dir.join("member").exists() {
            pending.push(with(&["diff", &dir[0]], dir));
        }
        if untouched.recorded.as_ref().is_some_and(|fixture| fixture.peers.is_some()) {
            pending.push(words(&["compare", "member-0", "member-1", "member-2"]));
        }

        // Up to its first write a walk changes nothing, so those parts share one copy and are walked once.
        let (mut seen, mut hops) = (BTreeSet::new(), Vec::new());
        while let Some(first) = pending.pop() {
            if !seen.insert(first.clone()) {
                continue;
            }
            let own = if writes(&first) { Some(trial.make()?) } else { None };
            let root = own.as_ref().unwrap_or(&untouched).root();
            let last = if writes(&first) { follow(root, &first)? } else { run_in(root, &first) };
            ensure!(last.code != 2, "it does not run:\n{last}");
            let next = next_of(&last)?;
            if next.is_empty() && !asks_for_a_person(&last) && (last.code == 1 || writes(&first)) {
                let verdict = run_in(root, &check);
                ensure!(verdict.code == 0 && last.code == 0, "a dead end:\n{last}\n{verdict}");
            }
            hops.extend(next.iter().map(|next| (first.clone(), next.clone())));
            pending.extend(next);
        }
        // Without a circle, taking away the hops that lead to an end takes away all.
        while let Some(end) = hops.iter().position(|(_, to)| hops.iter().all(|(from, _)| from != to)) {
            hops.swap_remove(end);
        }
        ensure!(hops.is_empty(), "advice goes in a circle: {hops:?}");
        Ok(())
    })
}
