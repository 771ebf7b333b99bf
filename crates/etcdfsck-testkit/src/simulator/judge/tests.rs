//! Each rule fails on a small history, and passes on the nearest case that it must allow.

use std::collections::HashSet;

use fastrand::Rng;

use super::Failure::{Avoidable, Diverged, Missed, Mixed, Silent, Unnamed};
use super::*;
use crate::simulator::evidence::Tree;
use crate::simulator::history::Step;
use crate::simulator::reading::JsonKey;
use crate::simulator::tool::Revisions;
use crate::simulator::value::Value;

const LEASE: i64 = 7;

fn value(number: u64) -> Value {
    Value::random(&mut Rng::with_seed(number), 200)
}

fn put(key: &str, number: u64, lease: i64) -> Change {
    Change::Put { key: key.to_owned(), value: value(number), lease }
}

fn delete(key: &str) -> Change {
    Change::Delete { key: key.to_owned() }
}

fn user() -> Record {
    Record::User("alice".to_owned())
}

/// A member with a broken tree and no surviving byte, which nevertheless serves all that it should.
struct Bench {
    history: History,
    evidence: Evidence,
    reading: Reading,
}

impl Bench {
    /// Step N has revision N, and puts value N. The log has the steps from 7 on.
    fn new() -> Self {
        let steps = [
            vec![Change::Set { record: user(), content: String::new() }],
            vec![put("old", 1, 0)],
            vec![put("old", 2, 0)],
            vec![put("gone", 3, 0), put("gone-lately", 30, 0), put("leased", 31, 0)],
            vec![delete("gone")],
            vec![Change::Set { record: Record::Lease(LEASE), content: String::new() }],
            vec![put("leased", 6, LEASE)],
            vec![delete("gone-lately")],
            vec![Change::Remove { record: Record::Lease(LEASE) }, delete("leased")],
            vec![put("new", 9, 0)],
            vec![put("newest", 10, 0)],
        ];
        let mut history = History::default();
        for (revision, changes) in (0..).zip(steps) {
            history.push(Step { revision, index: 0, changes });
        }
        let evidence = Evidence {
            states: 11..=11,
            oldest_lossless_state: 11,
            logged: 7..11,
            backend: Remains::default(),
            copies: Remains::default(),
            tree: None,
            forbidden: HashSet::new(),
            has_peers: false,
        };
        Self { reading: Reading::expected(&history, 11), history, evidence }
    }

    fn without(key: &str) -> Self {
        let mut bench = Self::new();
        bench.reading.keys.remove(key);
        bench
    }

    /// Serves `key` as `step` left it.
    fn with_row_of(key: &str, step: usize) -> Self {
        let mut bench = Self::new();
        let row = Reading::expected(&bench.history, step + 1).keys[key].clone();
        bench.reading.keys.insert(key.to_owned(), row);
        bench
    }

    fn row(&mut self, key: &str) -> &mut ReadRow {
        self.reading.keys.get_mut(key).unwrap()
    }

    /// Gives the backend a tree that walks, and holds what is served.
    fn look_sound(&mut self, compacted: i64) {
        let live = self.reading.keys.iter().map(|(key, row)| (key.clone(), row.stamps.mod_revision)).collect();
        self.evidence.tree = Some(Tree { live, newest: 10, compacted });
    }

    fn judge(&self, claim: Claim<'_>) -> Judgement {
        Judge { history: &self.history, evidence: &self.evidence, reading: &self.reading, claim }.judge()
    }

    fn failures(&self, claim: Claim<'_>) -> Vec<Failure> {
        self.judge(claim).failures.into_keys().collect()
    }

    fn failures_with(&self, loss: Loss) -> Vec<Failure> {
        self.failures(Claim::Loses(&[loss]))
    }
}

fn stored(key: &str, number: u64) -> Vec<u8> {
    [key.as_bytes(), &value(number).bytes()].concat()
}

fn loss_of_kind(kind: &str) -> Loss {
    Loss { kind: kind.to_owned(), keys: Vec::new(), revisions: Vec::new(), entries: Vec::new() }
}

fn loss_of_key(key: &str) -> Loss {
    Loss { keys: vec![JsonKey { key: Some(key.to_owned()), key_base64: None }], ..loss_of_kind("rows") }
}

fn loss_of_revisions(first: i64, last: i64) -> Loss {
    Loss { revisions: vec![Revisions { first, last }], ..loss_of_kind("rows") }
}

#[test]
fn a_wrong_key_fails_by_what_was_claimed() {
    assert_eq!(Bench::new().failures(Claim::Sound), []);
    let bench = Bench::without("old");
    assert_eq!(bench.failures(Claim::Sound), [Missed]);
    assert_eq!(bench.failures(Claim::Lossless), [Silent]);
    assert_eq!(bench.failures(Claim::Loses(&[])), [Unnamed]);
}

#[test]
fn only_its_name_or_its_last_revision_names_a_key() {
    let bench = Bench::with_row_of("old", 1);
    assert_eq!(bench.failures_with(loss_of_key("old")), []);
    assert_eq!(bench.failures_with(loss_of_revisions(2, 2)), []);
    assert_eq!(bench.failures_with(loss_of_key("new")), [Unnamed]);
    assert_eq!(bench.failures_with(loss_of_revisions(1, 1)), [Unnamed]);
    for kind in ["log-end", "entries", "newest-rows", "records", "inexact-replay", "unproven"] {
        assert_eq!(bench.failures_with(loss_of_kind(kind)), [Unnamed], "{kind}");
    }
}

#[test]
fn a_failure_gives_the_true_and_the_served_revision() {
    let judgement = Bench::with_row_of("old", 1).judge(Claim::Lossless);
    assert_eq!(judgement.failures[&Silent], ["old (other value: put at 2, serves 1)"]);
}

#[test]
fn a_loss_is_avoidable_if_the_whole_value_survives_behind_its_key() {
    let mut bench = Bench::without("old");
    let whole = stored("old", 2);
    bench.evidence.backend.add(whole[..whole.len() - 1].to_vec());
    bench.evidence.backend.add(value(2).bytes());
    assert_eq!(bench.failures_with(loss_of_key("old")), []);
    bench.evidence.backend.add(whole.clone());
    assert_eq!(bench.failures_with(loss_of_key("old")), [Avoidable]);

    let mut bench = Bench::without("old");
    bench.evidence.copies.add(whole);
    assert_eq!(bench.failures_with(loss_of_key("old")), [Avoidable]);
    assert_eq!(Bench::without("new").failures_with(loss_of_key("new")), [Avoidable]);
}

#[test]
fn a_deleted_key_may_come_back_only_named_and_if_the_log_lacks_the_delete() {
    let ghost = Bench::with_row_of("gone", 3);
    let judgement = ghost.judge(Claim::Loses(&[loss_of_key("gone")]));
    assert_eq!((judgement.failures.len(), judgement.ghosts), (0, 1));
    assert_eq!(ghost.failures_with(loss_of_revisions(3, 3)), [Unnamed]);
    assert_eq!(Bench::with_row_of("gone-lately", 3).failures_with(loss_of_key("gone-lately")), [Avoidable]);
}

#[test]
fn a_logged_revoke_counts_only_against_a_row_with_that_lease() {
    assert_eq!(Bench::with_row_of("leased", 6).failures_with(loss_of_key("leased")), [Avoidable]);
    assert_eq!(Bench::with_row_of("leased", 3).failures_with(loss_of_key("leased")), []);
}

#[test]
fn a_loss_excuses_other_numbers_but_not_another_lease() {
    let mut bench = Bench::new();
    bench.row("old").stamps.version = 1;
    assert_eq!(bench.failures(Claim::Lossless), [Silent]);
    assert_eq!(bench.failures_with(loss_of_kind("rows")), []);
    bench.row("old").stamps.lease = LEASE;
    assert_eq!(bench.failures_with(loss_of_kind("rows")), [Unnamed]);
}

#[test]
fn a_value_of_a_history_shown_to_be_foreign_fails_though_named() {
    let mut bench = Bench::new();
    bench.row("old").content = Content::Whole(value(99));
    assert_eq!(bench.failures_with(loss_of_key("old")), []);
    bench.evidence.forbidden.insert(value(99));
    assert_eq!(bench.failures_with(loss_of_key("old")), [Mixed]);
}

#[test]
fn one_of_three_may_lose_nothing() {
    let mut bench = Bench::without("old");
    bench.evidence.has_peers = true;
    assert_eq!(bench.failures_with(loss_of_key("old")), [Diverged]);
}

#[test]
fn the_last_write_may_go_only_with_the_end_of_the_log_and_unasked_only_without_a_trace() {
    let mut bench = Bench::without("newest");
    assert_eq!(bench.failures(Claim::Sound), [Missed]);
    (bench.evidence.states, bench.evidence.logged) = (10..=11, 7..10);
    assert_eq!(bench.failures_with(loss_of_kind("log-end")), []);
    assert_eq!(bench.failures(Claim::Lossless), [Silent]);
    bench.evidence.oldest_lossless_state = 10;
    assert_eq!(bench.failures(Claim::Sound), []);
}

#[test]
fn a_write_that_is_missing_before_a_later_one_has_to_be_named() {
    let mut bench = Bench::without("new");
    (bench.evidence.states, bench.evidence.logged) = (9..=11, 7..9);
    assert_eq!(bench.failures_with(loss_of_kind("log-end")), [Unnamed]);
    assert_eq!(bench.failures_with(loss_of_revisions(9, 9)), []);
}

#[test]
fn a_row_that_a_sound_tree_lacks_shows_only_as_a_gap() {
    let mut bench = Bench::without("old");
    bench.evidence.copies.add(stored("old", 2));
    bench.look_sound(2);
    let judgement = bench.judge(Claim::Sound);
    assert_eq!((judgement.failures.len(), judgement.traceless), (0, 1));
    bench.look_sound(1);
    assert_eq!(bench.failures(Claim::Sound), [Missed]);
}

#[test]
fn a_row_that_the_tool_drops_from_a_sound_tree_is_not_traceless() {
    let mut bench = Bench::new();
    bench.look_sound(5);
    bench.reading.keys.remove("old");
    assert_eq!(bench.failures(Claim::Lossless), [Silent]);
}

#[test]
fn a_torn_value_passes_only_if_it_was_stored_so_and_has_no_copy() {
    let mut bench = Bench::new();
    bench.row("old").content = Content::Torn(b"torn".to_vec());
    assert_eq!(bench.failures(Claim::Lossless), [Silent]);
    bench.evidence.backend.add(b"torn".to_vec());
    assert_eq!(bench.failures(Claim::Lossless), []);

    bench.evidence.backend.add(stored("old", 2));
    assert_eq!(bench.failures(Claim::Lossless), [Silent, Avoidable]);
    bench.look_sound(5);
    assert_eq!(bench.failures(Claim::Sound), []);
    bench.evidence.copies.add(stored("old", 2));
    assert_eq!(bench.failures(Claim::Sound), [Missed]);
}

#[test]
fn of_two_plausible_copies_in_the_backend_either_may_be_taken_if_named() {
    let mut bench = Bench::new();
    bench.row("old").content = Content::Torn(b"{}".to_vec());
    bench.evidence.backend.add([b"{}".to_vec(), stored("old", 2)].concat());
    assert_eq!(bench.failures_with(loss_of_kind("rows")), [Unnamed]);
    assert_eq!(bench.failures_with(loss_of_key("old")), []);
    bench.evidence.copies.add(stored("old", 2));
    assert_eq!(bench.failures_with(loss_of_key("old")), [Avoidable]);
}

#[test]
fn a_lost_user_needs_a_loss_of_records() {
    let mut bench = Bench::new();
    bench.reading.records.remove(&user());
    assert_eq!(bench.failures(Claim::Sound), [Missed]);
    assert_eq!(bench.failures(Claim::Lossless), [Silent]);
    assert_eq!(bench.failures_with(loss_of_kind("rows")), [Unnamed]);
    assert_eq!(bench.failures_with(loss_of_kind("records")), []);
    let loss_of_entries = |first, last| Loss { entries: vec![Revisions { first, last }], ..loss_of_kind("entries") };
    assert_eq!(bench.failures_with(loss_of_entries(0, 100)), []);
    assert_eq!(bench.failures_with(loss_of_entries(100, 200)), [Unnamed]);
}

#[test]
fn right_keys_that_a_loss_names_are_blamed() {
    let losses = [loss_of_key("new"), loss_of_revisions(1, 4)];
    assert_eq!(Bench::new().judge(Claim::Loses(&losses)).blamed, 2);
}
