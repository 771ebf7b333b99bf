//! Opening and verifying what is restored from: one backup, or a Gardener full snapshot and its deltas.

use std::path::Path;

use etcdfsck_check::catalogue::{Concern, Tool};
use etcdfsck_check::words::{count, span};
use etcdfsck_check::{Diagnosis, Finding, Seal};
use etcdfsck_model::Member;
use etcdfsck_source::store::chain::Chain;
use etcdfsck_source::store::gardener::Change;
use etcdfsck_source::{Files, Kind, SourceError};

use super::words::{refuse, stops_short};
use crate::error::{Error, Result};
use crate::refusal::Refusal;

pub(super) struct Source {
    pub files: Files,
    /// What Gardener's deltas add to it, in order.
    pub changes: Vec<Change>,
    /// Of a chain: the last revision in its store.
    pub newest: Option<i64>,
    pub steps: Vec<String>,
    /// What is wrong with a backend whose pages or rows are damaged, as sentences.
    pub damage: Option<String>,
}

impl Source {
    pub fn open(path: &Path, revision: Option<i64>, skip_hash_check: bool) -> Result<Self> {
        if !Chain::is_delta(path) {
            match Files::open_one(path, None) {
                Err(SourceError::NotEtcd(_)) => {}
                opened => return Self::of_one(opened?, skip_hash_check),
            }
        }
        let Some(chain) = Chain::find(path)? else {
            if path.is_dir() {
                return Err(Error::unusable(path, "not a backup; `etcdfsck audit` names the best backup in a store"));
            }
            return Err(SourceError::NotEtcd(path.to_owned()).into());
        };
        if Chain::is_delta(path) && revision.is_some_and(|revision| revision > chain.end) {
            return Err(refuse(format!(
                "This delta ends at revision {}. To restore a later revision, name its directory.",
                chain.end
            )));
        }
        Self::of_chain(&chain, revision.unwrap_or(chain.end), skip_hash_check)
    }

    fn of_one(files: Files, skip_hash_check: bool) -> Result<Self> {
        let diagnosis = Diagnosis::of(&files);
        let damage = damage_in_lone_backend(&diagnosis);
        let steps = if damage.is_some() { Vec::new() } else { vec![verify(&diagnosis, skip_hash_check)?] };
        drop(diagnosis);
        Ok(Self { files, changes: Vec::new(), newest: None, steps, damage })
    }

    /// The newest sound full snapshot that is not past `goal`, and the deltas from there to it.
    fn of_chain(chain: &Chain, goal: i64, skip_hash_check: bool) -> Result<Self> {
        let mut steps = Vec::new();
        for (path, _) in chain.fulls(goal) {
            let opened = Files::open_one(&path, None).map_err(Error::from);
            match opened.and_then(|files| Ok((verify(&Diagnosis::of(&files), skip_hash_check)?, files))) {
                Ok((step, files)) => {
                    steps.push(step);
                    let changes = changes(chain, Member::read(&files).backend.revision(), goal, &mut steps)?;
                    return Ok(Self { files, changes, newest: Some(chain.newest()), steps, damage: None });
                }
                Err(error @ (Error::Refused(_) | Error::Source(SourceError::NotEtcd(_)))) => {
                    steps.push(format!("Skipped a full snapshot: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        steps.push("There is no healthy full snapshot to apply the deltas to.".into());
        Err(refuse(steps.join(" ")))
    }
}

fn changes(chain: &Chain, base: i64, goal: i64, steps: &mut Vec<String>) -> Result<Vec<Change>> {
    let deltas = chain.deltas(base, goal)?;
    let reached = deltas.changes.last().map_or(base, |change| change.mod_revision);
    if reached < goal {
        let cause = match deltas.obstacle {
            Some((path, flaw)) => format!("{} is damaged. {flaw}.", path.display()),
            None => format!("No delta holds revision {}.", reached + 1),
        };
        let reason = format!("The chain of deltas ends at revision {reached}, before {goal}. {cause}");
        return Err(stops_short(reason, reached));
    }
    if deltas.count > 0 {
        let revisions = span("revision", "revisions", base + 1, reached);
        steps.push(format!("Verified and replayed {}: {revisions}.", count(deltas.count, "delta")));
    }
    Ok(deltas.changes)
}

/// A data directory has a log, and is for `repair`.
fn damage_in_lone_backend(diagnosis: &Diagnosis<'_>) -> Option<String> {
    let findings = diagnosis.as_backup();
    let is_in_backend =
        |finding: &&Finding| finding.is_damage() && matches!(finding.concern(), Concern::Pages | Concern::Rows);
    let finding = findings.iter().filter(|finding| finding.is_error()).find(is_in_backend)?;
    matches!(diagnosis.member.files.kind, Kind::Backup | Kind::Db).then(|| describe(diagnosis, finding))
}

fn describe(diagnosis: &Diagnosis<'_>, damage: &Finding) -> String {
    format!("{} is damaged. {} ({}).", diagnosis.report.path.display(), damage.message, damage.code.name)
}

/// Refuses what is damaged. Gives a step that says what the check showed.
pub(crate) fn verify(diagnosis: &Diagnosis<'_>, skip_hash_check: bool) -> Result<String> {
    let (kind, path) = (diagnosis.member.files.kind, &diagnosis.report.path);
    if !matches!(kind, Kind::Backup | Kind::Db | Kind::DataDir) {
        return Err(Error::unusable(path, "not a backup, a db file or a data directory"));
    }
    // Pages that a cut has taken are a finding of their own.
    let is_waived = |finding: &Finding| skip_hash_check && finding.concern() == Concern::Seal;
    let findings = diagnosis.as_backup();
    if let Some(error) = findings.iter().find(|finding| finding.is_error() && !is_waived(finding)) {
        let refusal = Refusal::unrepairable(describe(diagnosis, error));
        let subject = &diagnosis.report.subject;
        return Err(Error::Refused(match kind {
            Kind::DataDir if subject.is_writable() && error.is_damage() => refusal
                .offering("Repair it first. With --out, the original is not changed:", subject.command(Tool::Repair)),
            Kind::DataDir if error.is_damage() => refusal.instead("Unpack it, and run `etcdfsck repair` on it first."),
            _ if error.concern() == Concern::Seal || !error.is_damage() => refusal.instead(&error.next_step),
            _ => refusal.instead("Use another backup. `etcdfsck audit` names the best one in a store."),
        }));
    }
    let what = match diagnosis.seal {
        _ if kind == Kind::DataDir => "its WAL, snapshots and db",
        Seal::Absent if !skip_hash_check => {
            let reason = format!("{} is a plain copy of a db, without a SHA-256 to verify it.", path.display());
            let advice = "Its pages and records are intact: add --skip-hash-check to restore it anyway.";
            return Err(Error::Refused(Refusal::unrepairable(reason).instead(advice)));
        }
        Seal::Absent | Seal::Blank => "every page and record; it has no SHA-256",
        Seal::Cut | Seal::Wrong | Seal::Misplaced => {
            "every page and record. It FAILS ITS SHA-256, so values may be wrong"
        }
        Seal::Valid => "its SHA-256 and every page and record",
    };
    Ok(format!("Checked {}: {what}.", path.display()))
}
