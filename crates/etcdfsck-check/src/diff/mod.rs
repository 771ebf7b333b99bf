//! Whether a migration, restore or upgrade kept everything.
//!
//! The kind of move is read from how the keys are numbered, and sets the standard: a move that keeps the history must
//! keep every revision, while a copy must keep values and leases.

mod keys;
mod order;
mod prefixes;
mod records;
mod side;
mod tally;

use schemars::JsonSchema;
use serde::Serialize;

use keys::Comparison;
pub use order::Ending;
pub use side::{Auth, Entries, Entry, Fallible, Keys, Side, Value};
pub use tally::{Counts, Difference, Fate, Tally, differing, prefix_of};

use crate::catalogue::Concern;
use crate::catalogue::migration::{
    CHANGED, DAMAGED, EXTRA, LATER, LEASE_LOST, MISSING, RENUMBERED, REVISION, UNDECIDED,
};
use crate::words::{count, quote};
use crate::{Command, Diagnosis, Finding, Findings, Severity};

/// How many keys a finding gives as evidence.
const KEYS_PER_FINDING: usize = 10;

#[derive(Clone, Copy)]
pub struct Options {
    pub data_only: bool,
    /// How many keys of each fate are named.
    pub limit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Move {
    SameHistory,
    Restore,
    KeyCopy,
    V2ToV3,
    /// No key has the same value on both sides.
    Unrelated,
}

impl Move {
    pub fn keeps_history(self) -> bool {
        matches!(self, Self::SameHistory | Self::Restore)
    }
}

pub struct Diff<'a> {
    pub kind: Move,
    /// The revision of NEW that was set against the last one of OLD.
    pub compared_at: i64,
    /// Where OLD's values are: its keyspace, or its v2 store.
    pub source: &'a dyn Keys,
    pub tally: Tally,
    pub findings: Findings,
    /// `check` for each side that is damaged.
    pub next: Vec<Command>,
}

pub fn diff<'a>(old: &'a Side<'a>, new: &'a Side<'a>, options: Options) -> Fallible<Diff<'a>> {
    let mut diff = compare_keys(&Comparison { old, new, options })?;
    for (name, side) in [("OLD", old), ("NEW", new)] {
        if let Some(diagnosis) = side.diagnosis {
            diff.report_damage(name, diagnosis);
        }
    }
    diff.report_keys(old, new);
    diff.findings.extend(records::v2_keys(old, new, diff.kind)?);
    if !options.data_only {
        if new.revision < old.revision && diff.kind != Move::V2ToV3 {
            let message = format!("The revision fell from {} to {}", old.revision, new.revision);
            diff.findings.push(Finding::new(&REVISION, message).expected(old.revision, new.revision));
        }
        diff.findings.extend(records::compare(old, new, diff.kind, &diff.tally));
    }
    Ok(diff)
}

fn compare_keys<'a>(comparison: &Comparison<'a>) -> Fallible<Diff<'a>> {
    let Comparison { old, new, .. } = *comparison;
    let outcome = |kind, compared_at, source, tally| Diff {
        kind,
        compared_at,
        source,
        tally,
        findings: Findings::default(),
        next: Vec::new(),
    };

    if let Some(v2) = old.v2.filter(|v2| old.key_count == 0 && v2.keys().next().is_some())
        && let last_copied @ Some(_) = comparison.survey(v2)?.last_copied
    {
        return Ok(outcome(Move::V2ToV3, new.revision, v2, comparison.as_copy(v2, last_copied)?));
    }

    // The usual case takes this one pass. `data_only` would hide the renumbering that gives a copy away.
    let strict = Comparison { options: Options { data_only: false, ..comparison.options }, old, new };
    let tally = strict.as_one_history()?;
    let is_proven = tally.differing() == 0 && (tally.count(Fate::Kept) > 0 || old.key_count == 0);
    let common = old.revision.min(new.revision);
    // Keys that were first written in order keep their numbers in a copy, which then looks like an earlier state.
    let is_refounded = new.is_born_empty && old.cluster_id.is_some() && old.cluster_id != new.cluster_id;
    let shares_past =
        is_proven || (!is_refounded && old.retains(common) && new.retains(common) && comparison.agree_at(common)?);
    if !shares_past {
        let survey = comparison.survey(old.keys)?;
        let is_same_cluster = old.cluster_id.is_some() && old.cluster_id == new.cluster_id && !has_new_log(old, new);
        if (survey.rewritten > 0 || (is_refounded && survey.identical > 0)) && survey.identical_with_past == 0 {
            let tally = comparison.as_copy(old.keys, survey.last_copied)?;
            return Ok(outcome(Move::KeyCopy, new.revision, old.keys, tally));
        } else if survey.identical + survey.continued == 0
            && tally.count(Fate::Kept) == 0
            && !is_same_cluster
            && !new.is_born_from_restore
        {
            return Ok(outcome(Move::Unrelated, new.revision, old.keys, comparison.as_copy(old.keys, None)?));
        }
    }
    let tally = if comparison.options.data_only && !is_proven { comparison.as_one_history()? } else { tally };
    let kind = if has_new_log(old, new) { Move::Restore } else { Move::SameHistory };
    Ok(outcome(kind, comparison.counterpart(), old.keys, tally))
}

/// A restore with the old URLs and token gives the old IDs, but its log starts again.
fn has_new_log(old: &Side<'_>, new: &Side<'_>) -> bool {
    let shares_member = old.members.iter().any(|member| new.members.iter().any(|other| other.id == member.id));
    let is_renumbered = old
        .raft_index
        .zip(new.raft_index)
        .is_some_and(|(old_index, new_index)| new_index < old_index && new.revision >= old.revision);
    match (old.cluster_id, new.cluster_id) {
        (Some(old_id), Some(new_id)) if old_id != new_id => true,
        (Some(_), Some(_)) => is_renumbered || (new.is_born_from_restore && !old.is_born_from_restore),
        _ => !shares_member || (new.is_born_from_restore && old.cluster_id.is_none()),
    }
}

impl Diff<'_> {
    fn report_damage(&mut self, name: &str, diagnosis: &Diagnosis<'_>) {
        let (seals, others): (Vec<_>, Vec<_>) =
            diagnosis.as_backup().into_iter().filter(Finding::is_damage).partition(|it| it.concern() == Concern::Seal);
        if !(seals.is_empty() && others.is_empty()) {
            self.next.push(diagnosis.report.subject.check());
        }
        if let Some(Finding { message, code, .. }) = others.first() {
            self.findings.push(Finding::new(&DAMAGED, format!("{name} is damaged: {message} ({})", code.name)));
        }
        self.findings.extend(seals.into_iter().map(|finding| finding.in_file(&diagnosis.report.path)));
    }

    fn report_keys(&mut self, old: &Side<'_>, new: &Side<'_>) {
        let compacted = format!("NEW has compacted up to revision {}", new.compacted);
        let reports = [
            (Fate::Missing, &MISSING, "NEW is missing", String::new()),
            (Fate::Changed, &CHANGED, "NEW has a different value for", String::new()),
            (Fate::Extra, &EXTRA, "NEW has", " that OLD does not".to_owned()),
            (Fate::Renumbered, &RENUMBERED, "NEW has different revisions or a different lease for", String::new()),
            (Fate::LeaseLost, &LEASE_LOST, "NEW has no lease for", ", which will never expire".to_owned()),
            (Fate::Undecided, &UNDECIDED, "NEW has lost or deleted", format!("; {compacted}")),
            (Fate::Expired, &UNDECIDED, "NEW no longer has", format!(" that had a lease; {compacted}")),
        ];
        for (fate, code, before, after) in reports.into_iter().filter(|(fate, ..)| self.tally.count(*fate) > 0) {
            let named = || self.tally.differences.iter().filter(|difference| difference.fate == fate);
            let mut finding = Finding::new(code, format!("{before} {}{after}", count(self.tally.count(fate), "key")));
            finding.evidence.keys = named().take(KEYS_PER_FINDING).map(|difference| difference.key.clone()).collect();
            let is_cut_short = fate == Fate::Missing
                && self.kind == Move::KeyCopy
                && !self.tally.continues_past_gap
                && self.tally.ending != Some(Ending::Whole);
            self.findings.push(match named().next() {
                Some(first) if is_cut_short => {
                    finding.detail(format!("The copy stopped before {}.", quote(&first.key.0)))
                }
                _ if fate == Fate::Expired => finding.severity(Severity::Note),
                _ => finding,
            });
        }
        if self.kind.keeps_history() && new.revision > old.revision {
            let message = format!(
                "NEW has advanced from revision {} to {} and now has {}",
                old.revision,
                new.revision,
                count(new.key_count, "key")
            );
            self.findings.push(Finding::new(&LATER, message).revisions(old.revision + 1, new.revision));
        } else if self.tally.count(Fate::Later) > 0 {
            let message =
                format!("NEW wrote or deleted {} after the copy", count(self.tally.count(Fate::Later), "key"));
            self.findings.push(Finding::new(&LATER, message));
        }
    }
}
