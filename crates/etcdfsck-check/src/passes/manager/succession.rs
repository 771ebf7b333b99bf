//! The live directory against the one that it replaced. etcd-manager retires before it copies, and never compares.

use std::path::PathBuf;

use etcdfsck_model::Member;
use etcdfsck_model::backend::Backend;
use etcdfsck_source::Files;
use etcdfsck_source::manager::Volume;
use etcdfsck_source::store::manager::ManagerStore;

use super::REPAIR;
use super::retired::{Dir, Retired};
use crate::catalogue::Concern;
use crate::catalogue::migration::{MANAGER_LOSS, UNDECIDED};
use crate::diff::{self, Ending, Fate, Move, Side, Tally};
use crate::words::{count, shown_path};
use crate::{Command, Diagnosis, Finding, Findings, Severity};

/// Each takes a download and a full read.
const MOST_BACKUPS_TRIED: usize = 20;
const OPTIONS: diff::Options = diff::Options { data_only: false, limit: 10 };

struct Comparison {
    kind: Move,
    tally: Tally,
    findings: Findings,
    is_same_cluster: bool,
}

/// How the live directory came from its predecessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Course {
    /// It is the same cluster, so a difference means that both have been written to.
    Continued,
    /// Any difference is what an older backup gave up.
    Restored,
    Failed,
}

/// Gives the retired directory that should be in service instead, if the move from it has failed.
pub(super) fn check(
    volume: &Volume,
    live: &Member<'_>,
    retired: &Retired,
    store: Option<&ManagerStore>,
    findings: &mut Findings,
) -> Option<PathBuf> {
    let predecessor = retired.predecessor()?;
    let comparison = predecessor.read(|old| {
        findings.extend(parted_log(volume, predecessor, &old.member, live));
        compare(old, live)
    })??;
    let mut course = comparison.course(volume.is_quarantined());
    let source = if course == Course::Failed { other_source(live, &comparison, retired, store) } else { None };
    if source.is_some() {
        course = Course::Restored;
    }
    let mut has_loss = false;
    for found in comparison.findings.iter().filter(|found| found.is_error() && found.concern() != Concern::Content) {
        let mut finding = loss(volume, predecessor, found).severity(comparison.severity(found, course, predecessor));
        if found.concern() == Concern::Loss {
            if course == Course::Restored {
                finding.details = vec![restored_from(source.as_ref())];
            } else if course == Course::Failed {
                finding.details.extend(comparison.doubt(store.is_some()));
                finding =
                    finding.remedied_by(REPAIR, "Run `etcdfsck repair` on the volume, to go back to this directory.");
                has_loss = true;
            }
        }
        findings.push(finding);
    }
    if has_loss {
        return Some(predecessor.path.clone());
    }
    findings.extend(inherited_stop(volume, live, retired, predecessor));
    None
}

fn compare(old: &Diagnosis<'_>, live: &Member<'_>) -> Option<Comparison> {
    let (old_state, live_state) = (old.member.served(), live.served());
    let old_side = Side::diagnosed(old, &old_state);
    let against = |new: &Side<'_>| {
        let diff::Diff { kind, tally, findings, .. } = diff::diff(&old_side, new, OPTIONS).ok()?;
        let is_same_cluster = old_side.cluster_id == new.cluster_id && !new.is_born_from_restore;
        Some(Comparison { kind, tally, findings, is_same_cluster })
    };
    let comparison = against(&Side::stored(live, &live_state))?;
    let blank = Backend::empty(&[]);
    if comparison.tally.ending == Some(Ending::Hidden)
        && let Some(relived) = live.relived(&blank)
    {
        return against(&Side { compacted: 0, ..Side::stored(live, &relived) });
    }
    Some(comparison)
}

impl Comparison {
    fn course(&self, is_quarantined: bool) -> Course {
        let lacks_keys = self.tally.count(Fate::Missing) > 0;
        match (self.kind, self.tally.ending) {
            (Move::SameHistory | Move::Restore, _) if self.is_same_cluster => Course::Continued,
            (Move::SameHistory | Move::Restore, _) => Course::Restored,
            (Move::V2ToV3, None | Some(Ending::Whole | Ending::Hidden)) if !lacks_keys => Course::Restored,
            // The manager lifts the quarantine within seconds of a copy's end.
            (Move::KeyCopy, Some(_)) if is_quarantined && lacks_keys && !self.tally.continues_past_gap => {
                Course::Failed
            }
            (Move::KeyCopy, Some(Ending::Whole | Ending::Hidden)) => Course::Restored,
            _ => Course::Failed,
        }
    }

    fn severity(&self, found: &Finding, course: Course, old: &Dir) -> Severity {
        let is_end_shown = self.kind.keeps_history() || self.tally.ending == Some(Ending::Whole);
        match found.concern() {
            Concern::Loss if course != Course::Restored => Severity::Error,
            // Years of life delete many keys, but not most of them.
            _ if found.code == &UNDECIDED
                && is_end_shown
                && self.tally.count(Fate::Undecided) <= old.keys as u64 / 2 =>
            {
                Severity::Note
            }
            _ => Severity::Warning,
        }
    }

    fn doubt(&self, has_store: bool) -> Option<String> {
        let sentence = "The missing keys are also the newest, so an older backup would look the same. With --from \
            STORE, the backups show which case this is.";
        (self.tally.ending == Some(Ending::StoppedOrOlder) && !has_store).then(|| sentence.to_owned())
    }

    fn arrived(&self) -> u64 {
        self.tally.count(Fate::Kept) + self.tally.count(Fate::LeaseLost)
    }

    /// Whether the live directory is a whole copy of this one, which accounts for as much of it as `other` does.
    fn explains_more_than(&self, other: &Self) -> bool {
        self.course(false) == Course::Restored
            && self.tally.ending != Some(Ending::Hidden)
            && self.arrived() >= other.arrived().max(1)
    }
}

/// An earlier directory or a backup, of which the live directory is a whole copy.
fn other_source(
    live: &Member<'_>,
    comparison: &Comparison,
    retired: &Retired,
    store: Option<&ManagerStore>,
) -> Option<PathBuf> {
    if live.served().keys.count() == 0 {
        return None;
    }
    let mut candidates: Vec<PathBuf> = retired.served().skip(1).map(|dir| dir.path.clone()).collect();
    if let Some(store) = store {
        let backups = store.backups.iter().rev().filter(|backup| backup.has_data);
        candidates.extend(backups.take(MOST_BACKUPS_TRIED).map(|backup| store.path_of(backup)));
    }
    let own = live.membership().members;
    candidates.into_iter().find(|path| {
        let Ok(files) = Files::open(path, None) else { return false };
        let source = Diagnosis::of(&files);
        // A backup of the copy itself has just what the copy has.
        let is_own = source.member.membership().members.keys().any(|id| own.contains_key(id));
        !is_own
            && source.damage().is_none()
            && compare(&source, live).is_some_and(|other| other.explains_more_than(comparison))
    })
}

fn restored_from(source: Option<&PathBuf>) -> String {
    match source {
        Some(path) => {
            format!("The restore is complete. It restored {}, which does not have this data.", shown_path(path))
        }
        None => "The restore is complete. It restored an older backup, which does not have this data.".to_owned(),
    }
}

/// A copy that stopped is no better for having been copied whole since.
fn inherited_stop(volume: &Volume, live: &Member<'_>, retired: &Retired, predecessor: &Dir) -> Option<Finding> {
    let fullest = retired.served().max_by_key(|dir| dir.keys).filter(|dir| dir.keys > predecessor.keys)?;
    let comparison = fullest.read(|old| compare(old, live))??;
    let missing = comparison.findings.iter().find(|found| found.concern() == Concern::Loss)?;
    let detail = format!("An earlier copy seems to have stopped, and left out {}.", {
        count(comparison.tally.count(Fate::Missing), "key")
    });
    (comparison.tally.ending == Some(Ending::Stopped))
        .then(|| loss(volume, fullest, missing).severity(Severity::Warning).detail(detail))
}

/// Adoption copies the log file by file, with no lock.
fn parted_log(volume: &Volume, dir: &Dir, old: &Member<'_>, live: &Member<'_>) -> Option<Finding> {
    let is_adopted = volume.cluster().is_some_and(|cluster| dir.path.ends_with(&cluster.token));
    if !is_adopted || old.log.identity != live.log.identity {
        return None;
    }
    let mut committed = old.log.entries(0..=old.committed().min(live.committed()));
    let other =
        committed.find(|theirs| live.log.entry(theirs.index).is_some_and(|ours| ours.entry() != theirs.entry()))?;
    let message =
        format!("Entry {} differs from that entry in the live directory, which was copied from here", other.index);
    Some(about(volume, dir, message).raft_index(other.index))
}

fn loss(volume: &Volume, old: &Dir, found: &Finding) -> Finding {
    let message = format!("OLD is this directory, and NEW is the live one. {}", found.message);
    Finding { details: found.details.clone(), evidence: found.evidence.clone(), ..about(volume, old, message) }
}

fn about(volume: &Volume, old: &Dir, message: String) -> Finding {
    let diff = Command::new(["diff"]).with_path(&old.path).with_path(&volume.root);
    Finding::new(&MANAGER_LOSS, message).in_file(volume.relative(&old.path)).next_step(diff.to_string())
}
