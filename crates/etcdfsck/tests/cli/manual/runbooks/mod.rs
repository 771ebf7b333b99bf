//! Each runbook is followed down every branch, on real servers. A shell block that no branch runs fails its test.

mod addresses_changed;
mod after_a_migration;
mod before_an_upgrade;
mod deleted_by_mistake;
mod disk_full;
mod kops;
mod member_diverged;
mod nightly_audit;
mod offline_edit;
mod quorum_lost;
mod will_not_start;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;

use anyhow::Context;
use etcdfsck_testkit::Result;

use super::markdown::{Page, repository};
use super::scene::{SERIES, Scene};
use crate::run::Run;

/// Those that have a module above.
const FOLLOWED: &[&str] = &[
    "addresses-changed",
    "after-a-migration",
    "before-an-upgrade",
    "deleted-by-mistake",
    "disk-full",
    "kops",
    "member-diverged",
    "nightly-audit",
    "offline-edit",
    "quorum-lost",
    "will-not-start",
];

struct Runbook {
    page: Page,
    /// Positions in the page's blocks.
    ran: RefCell<BTreeSet<usize>>,
}

impl Runbook {
    fn open(name: &str) -> Result<Self> {
        Ok(Self { page: Page::read(format!("docs/runbooks/{name}.md"))?, ran: RefCell::default() })
    }

    /// Runs a block on `node-1`. `"5"` is the first block of step 5, and `"Go back.2"` the second under that heading.
    fn step(&self, scene: &mut Scene, place: &str) -> Result<Outcome<'_>> {
        self.step_on(scene, 1, place)
    }

    /// Every command but the last must succeed.
    fn step_on(&self, scene: &mut Scene, node: usize, place: &str) -> Result<Outcome<'_>> {
        let (section, number) = place.split_once('.').unwrap_or((place, "1"));
        let blocks = self.page.blocks.iter().enumerate();
        let mut within = blocks.filter(|(_, block)| block.heading.split('.').next() == Some(section));
        let (position, block) = within.nth(number.parse::<usize>()? - 1).with_context(|| format!("no step {place}"))?;
        self.ran.borrow_mut().insert(position);
        let (mut last, mut printed) = (None::<Run>, String::new());
        for line in block.lines() {
            last.take().map(|run| run.exits(0));
            let run = scene.run(node, &line)?;
            // For `--nocapture`, which then shows what an operator sees.
            println!("node-{node}# {line}\n{}{}[{}]\n", run.stdout, run.stderr, run.code);
            printed.extend([run.stdout.as_str(), &run.stderr]);
            last = Some(run);
        }
        Ok(Outcome { book: self, last: last.context("the block is empty")?, printed })
    }

    fn step_on_each(&self, scene: &mut Scene, nodes: &[usize], place: &str) -> Result<()> {
        nodes.iter().try_for_each(|&node| self.step_on(scene, node, place).map(|outcome| drop(outcome.exits(0))))
    }
}

#[must_use = "a step has an expected exit status"]
struct Outcome<'a> {
    book: &'a Runbook,
    last: Run,
    printed: String,
}

/// What a block printed.
struct Printed<'a> {
    book: &'a Runbook,
    text: String,
}

impl<'a> Outcome<'a> {
    #[track_caller]
    fn exits(self, code: i32) -> Printed<'a> {
        self.last.exits(code);
        Printed { book: self.book, text: self.printed }
    }
}

impl Printed<'_> {
    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.text.contains(text), "expected {text:?} in:\n{}", self.text);
        self
    }

    /// As [`Self::says`], for words that the runbook tells its reader to look for.
    #[track_caller]
    fn says_quoted(self, text: &str) -> Self {
        assert!(self.book.page.spans().any(|span| span == text), "the runbook does not quote {text:?}");
        self.says(text)
    }

    /// The rest of the line after `mark`.
    #[track_caller]
    fn after(&self, mark: &str) -> &str {
        let rest = self.text.lines().find_map(|line| line.split_once(mark));
        rest.unwrap_or_else(|| panic!("expected {mark:?} in:\n{}", self.text)).1
    }
}

fn follow(name: &str, branches: &[fn(&Runbook) -> Result<()>]) -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let book = Runbook::open(name)?;
    branches.iter().try_for_each(|branch| branch(&book))?;
    for (position, block) in book.page.blocks.iter().enumerate() {
        assert!(book.ran.borrow().contains(&position), "{name}: no branch runs {:?}", block.lines());
    }
    Ok(())
}

#[test]
fn no_runbook_is_left_out() -> Result<()> {
    for entry in fs::read_dir(repository().join("docs/runbooks"))? {
        let name = entry?.file_name().to_string_lossy().replace(".md", "");
        assert!(name == "README" || FOLLOWED.contains(&name.as_str()), "no test follows {name}");
    }
    Ok(())
}
