//! `prune`: which leftovers there are, and why each goes or stays.

mod contents;
pub(crate) mod find;
mod lineage;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use etcdfsck_check::Diagnosis;
use etcdfsck_check::catalogue::Concern;
use etcdfsck_check::words::{count, duration, quote, size};
use etcdfsck_format::schema::Alarm;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::contents::Data;
pub use self::find::Nature;
use self::lineage::Holdings;
pub use self::lineage::Lineage;
use crate::error::{Error, Result};
use crate::files::{self, tree};
use crate::layout::{Layout, Place};
use crate::loss::{Loss, LossKind, LostKey};
use crate::plan::Plan;
use crate::refusal::Refusal;
use crate::session::Session;

#[derive(Clone, Default)]
pub struct Policy {
    /// How many of the newest sound copies stay, and as many undo records. One by default, none with `only`.
    pub keep: Option<usize>,
    /// In seconds.
    pub older_than: Option<i64>,
    pub only: Vec<PathBuf>,
    /// Remove for good, instead of moving to the undo directory.
    pub delete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Goes,
    /// Redundant, but kept by the policy.
    Retained,
    /// May hold data that the member does not have. It is removed only with `--only` and `--accept-loss`.
    Unique,
    /// Never removed, with any flags.
    Protected,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.leftover")]
pub struct Leftover {
    /// Where it is.
    #[serde(serialize_with = "etcdfsck_check::json::lossy_path")]
    pub path: PathBuf,
    /// What it is.
    pub nature: Nature,
    /// Where this kind of leftover comes from.
    pub origin: &'static str,
    /// Its size on disk.
    pub size: u64,
    /// Seconds since a file in it was last written.
    pub age: Option<i64>,
    /// The etcd data in it.
    pub data: Option<Data>,
    /// A leftover is removed only if this is `goes`.
    pub fate: Fate,
    /// Why it has that fate.
    #[serde(rename = "reason")]
    pub why: String,
    #[serde(skip)]
    lockable: Vec<PathBuf>,
}

pub struct Survey {
    pub leftovers: Vec<Leftover>,
    /// Why every copy has to stay, if the live member is damaged.
    damage: Option<Refusal>,
    losses: Vec<Loss>,
    refusal: Option<Refusal>,
    delete: bool,
}

impl Survey {
    /// Finds and judges the leftovers. It writes nothing.
    pub fn take(layout: &Layout, diagnosis: &Diagnosis<'_>, undo_dir: &Path, policy: &Policy) -> Result<Self> {
        let found = find::leftovers(layout, &files::resolve(undo_dir)?)?;
        let mut survey =
            Self { leftovers: Vec::new(), damage: None, losses: Vec::new(), refusal: None, delete: policy.delete };
        if found.iter().any(|found| found.nature != Nature::Unrecognised) {
            survey.damage = damage_of(diagnosis);
        }
        let live = Holdings::of(&diagnosis.member);
        for found in found {
            let mut leftover = Leftover::examine(found, layout, &live)?;
            let may_be_source =
                leftover.nature != Nature::Debris || leftover.data.is_some() || layout.is_member_file(&leftover.path);
            if survey.damage.is_some() && leftover.fate != Fate::Protected && may_be_source {
                leftover.decide(Fate::Protected, "The live member is damaged, and this may be needed to repair it.");
            }
            survey.leftovers.push(leftover);
        }
        survey.retain(policy);
        survey.select(&policy.only)?;
        survey.keep_keys_of_kept_clusters(policy);
        Ok(survey)
    }

    /// The room that deleting what goes would free.
    pub fn freed(&self) -> u64 {
        self.going().map(|leftover| leftover.size).sum()
    }

    fn going(&self) -> impl Iterator<Item = &Leftover> {
        self.leftovers.iter().filter(|leftover| leftover.fate == Fate::Goes)
    }

    fn retain(&mut self, policy: &Policy) {
        let keep = policy.keep.unwrap_or(usize::from(policy.only.is_empty()));
        let mut copies: Vec<_> = self.leftovers.iter_mut().filter(|leftover| leftover.is_worth_keeping()).collect();
        copies.sort_by_key(|copy| (Reverse(copy.data.as_ref().and_then(|data| data.revision)), copy.age));
        for copy in copies.into_iter().take(keep) {
            copy.decide(
                Fate::Retained,
                format!("--keep {keep} keeps the newest healthy copies; --keep 0 turns this off."),
            );
        }
        let records = self.leftovers.iter_mut().rev().filter(|leftover| leftover.nature == Nature::UndoRecord);
        for (rank, record) in records.enumerate().filter(|(_, record)| record.fate == Fate::Goes) {
            if rank < keep {
                record.decide(Fate::Retained, format!("--keep {keep} keeps the newest undo records."));
            }
        }
        for leftover in self.leftovers.iter_mut().filter(|leftover| leftover.fate != Fate::Protected) {
            let is_young = |limit: &i64| leftover.age.is_none_or(|age| age < *limit);
            if leftover.nature == Nature::UndoRecord && !policy.delete {
                leftover.decide(Fate::Retained, "Undo records are removed only with --delete.");
            } else if let Some(limit) = policy.older_than.filter(is_young) {
                leftover.decide(Fate::Retained, format!("It is not older than {}.", duration(limit)));
            }
        }
    }

    fn select(&mut self, only: &[PathBuf]) -> Result<()> {
        let mut named = Vec::new();
        for given in only {
            let given = std::path::absolute(given).map_err(|cause| Error::unusable(given, cause.to_string()))?;
            let path = files::resolve(files::parent(&given))?.join(files::name(&given));
            if !files::exists(&path)? {
                return Err(Error::unusable(&given, "no such file or directory"));
            }
            let leftover = self.leftovers.iter().find(|leftover| leftover.path == path);
            if leftover.is_none_or(|leftover| leftover.fate == Fate::Protected) {
                let why = leftover.map_or("It is not a leftover of this member.", |leftover| &leftover.why);
                let reason = format!("{} cannot be pruned. {why}", path.display());
                self.refusal = Some(Refusal::unrepairable(reason));
            }
            named.push(path);
        }
        for leftover in self.leftovers.iter_mut().filter(|_| !named.is_empty()) {
            match (named.contains(&leftover.path), leftover.fate) {
                (false, Fate::Goes) => leftover.decide(Fate::Retained, "It is not named by --only."),
                (true, Fate::Unique) => {
                    leftover.fate = Fate::Goes;
                    let missing = leftover.data.iter().flat_map(Data::keys_at_stake);
                    let loss = Loss::new(
                        LossKind::PrunedCopy,
                        format!("{} is removed. {}", leftover.path.display(), leftover.why),
                    );
                    self.losses.push(loss.with_keys(missing.map(|key| LostKey::new(key, None))));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// etcd-manager names a cluster's keys and its data directory after the same token.
    fn keep_keys_of_kept_clusters(&mut self, policy: &Policy) {
        let kept =
            self.leftovers.iter().filter(|leftover| leftover.nature == Nature::Copy && leftover.fate != Fate::Goes);
        let tokens: Vec<_> = kept.map(|leftover| files::name(&leftover.path).to_owned()).collect();
        for keys in self.leftovers.iter_mut().filter(|leftover| leftover.origin == find::MANAGER_KEYS) {
            if policy.only.is_empty()
                && keys.fate == Fate::Goes
                && tokens.iter().any(|token| token == files::name(&keys.path))
            {
                keys.decide(Fate::Retained, "The data directory of that cluster is kept.");
            }
        }
    }

    /// Also locks what goes, so that no etcd starts on it meanwhile.
    pub fn plan(&self, session: &mut Session) -> Result<Plan<'static>> {
        let mut plan = Plan { losses: self.losses.clone(), refusal: self.refusal.clone(), ..Plan::default() };
        for leftover in self.going().filter(|_| self.refusal.is_none()) {
            leftover.lockable.iter().try_for_each(|path| session.directory.lock_too(path))?;
            let (path, size) = (leftover.path.display(), size(leftover.size));
            plan.step(if self.delete {
                format!("Delete {path} ({size}).")
            } else {
                format!("Move {path} ({size}) to the undo directory.")
            });
            plan.remove(Place::Other(leftover.path.clone()));
        }
        let freed = size(self.freed());
        match (&self.damage, plan.changes.is_empty()) {
            (Some(damage), true) => plan.refusal = Some(damage.clone()),
            (Some(damage), false) => {
                plan.note(&damage.reason);
                plan.notes.extend(damage.ways_on.iter().map(ToString::to_string));
            }
            (None, true) => {}
            (None, false) if self.delete => plan.note(format!("This frees {freed}.")),
            (None, false) => plan.note(format!(
                "The space ({freed}) is not freed while the undo record is on this disk. --delete frees it immediately."
            )),
        }
        if self.leftovers.iter().any(|leftover| leftover.fate == Fate::Unique) {
            plan.note(
                "To remove a copy that may hold data that the member does not have, name it: --only PATH --accept-loss",
            );
        }
        Ok(plan)
    }
}

fn damage_of(diagnosis: &Diagnosis<'_>) -> Option<Refusal> {
    let context = "The live member is damaged, so every copy is kept.";
    if let Some(finding) = diagnosis.error_in(Concern::Identity).or(diagnosis.damage()) {
        return Some(Refusal::because_of(context, finding, diagnosis));
    }
    let is_marked = diagnosis.member.served().alarms.iter().any(|alarm| alarm.kind == Alarm::CORRUPT);
    let refusal = Refusal::unrepairable(format!("{context} Its CORRUPT alarm is raised."));
    is_marked.then(|| refusal.instead("Run `etcdfsck compare` on the members, to see which one differs."))
}

impl Leftover {
    fn examine(found: find::Found, layout: &Layout, live: &Holdings) -> Result<Self> {
        let is_retired = found.is_retired_by_manager();
        let find::Found { path, nature, origin } = found;
        let (data, lockable, why) = Default::default();
        let mut leftover =
            Self { path, nature, origin, size: 0, age: None, data, fate: Fate::Protected, why, lockable };
        let listing = match tree::walk(&leftover.path)
            .and_then(|listing| within_mount(&leftover.path, layout).map(|()| listing))
        {
            Ok(listing) => listing,
            Err(error) => return Ok(Self { why: format!("It is not touched: {error}."), ..leftover }),
        };
        leftover.size = contents::size_on_disk(&listing);
        leftover.age =
            contents::last_written(&listing).map(|time| jiff::Timestamp::now().as_second().saturating_sub(time).max(0));
        if nature == Nature::Unrecognised {
            return Ok(Self { why: "etcdfsck does not recognise it.".to_owned(), ..leftover });
        }
        let contents = contents::read(&leftover.path, &listing, nature, live);
        (leftover.data, leftover.lockable) = (contents.data, contents.lockable);
        let has_losses = nature == Nature::UndoRecord && files::exists(&leftover.path.join(crate::record::LOSSES))?;
        let is_hollow = listing.iter().all(|(_, status)| status.is_dir());
        let (fate, why) = match (contents.obstacle, &leftover.data) {
            (Some(obstacle), _) => (Fate::Protected, obstacle),
            _ if has_losses => (
                Fate::Unique,
                "The write that made this record lost data, and only this record still holds that data.".to_owned(),
            ),
            (None, Some(data)) => match judge(nature, data) {
                (Fate::Unique, _) if is_retired && data.has_arrived => {
                    (Fate::Goes, "The live member has each of its keys, with the same value.".to_owned())
                }
                judged => judged,
            },
            (None, None) if nature == Nature::Copy && !is_hollow => {
                (Fate::Unique, "Nothing in it can be compared with the member.".to_owned())
            }
            (None, None) => (Fate::Goes, "Nothing needs it.".to_owned()),
        };
        Ok(Self { fate, why, ..leftover })
    }

    fn decide(&mut self, fate: Fate, why: impl Into<String>) {
        (self.fate, self.why) = (fate, why.into());
    }

    fn is_worth_keeping(&self) -> bool {
        let is_backup = |data: &Data| data.sound && data.lineage == Lineage::Older && data.keys > 0;
        self.fate == Fate::Goes && self.nature == Nature::Copy && self.data.as_ref().is_some_and(is_backup)
    }
}

/// A directory of leftovers that is itself a mount point, such as a backup disk, is not entered.
fn within_mount(path: &Path, layout: &Layout) -> Result<()> {
    let dir = files::parent(path);
    let is_ours = [layout.snap(), layout.wal(), layout.data()].iter().any(|own| own.starts_with(dir));
    let is_crossed = files::Mount::of(dir)? != files::Mount::of(files::parent(dir))?;
    if is_crossed && !is_ours && !files::exists(&path.join(crate::record::INDEX))? {
        return Err(Error::unusable(dir, "is a mount point"));
    }
    Ok(())
}

fn judge(nature: Nature, data: &Data) -> (Fate, String) {
    let (fate, why) = match (data.lineage, nature) {
        _ if data.is_of_peer && nature != Nature::Debris => {
            (Fate::Unique, "It belongs to another member of this cluster.")
        }
        (Lineage::Empty, _) => (Fate::Goes, "It holds no keys."),
        (Lineage::Older, _) => (Fate::Goes, "It is an earlier state of this member."),
        (Lineage::Newer, _) => (Fate::Unique, "It is newer than the live member."),
        // The files from before a repair differ from the member by their damage.
        (_, Nature::UndoRecord) if !data.sound => (Fate::Goes, "It holds the damaged files from before a repair."),
        (Lineage::OtherHistory, _) => (Fate::Unique, "It has a different history than the live member."),
        (Lineage::Unknown, Nature::Debris) if !data.sound || data.keys == 0 => (Fate::Goes, "It holds nothing usable."),
        (Lineage::Unknown, _) => (Fate::Unique, "Nothing shows that it is an earlier state of this member."),
    };
    if let Some(first) = data.unsuperseded.first().filter(|_| fate == Fate::Goes) {
        let (keys, first) = (count(data.unsuperseded.len(), "key"), quote(first));
        let why =
            format!("Nothing shows that the member has replaced this copy's last write of {keys}, such as {first}.");
        return (Fate::Unique, why);
    }
    match data.missing_keys.len() {
        0 => (fate, why.to_owned()),
        missing => (fate, format!("{why} It has {} that the member does not have.", count(missing, "key"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_goes_unasked_that_holds_a_write_which_was_not_superseded() {
        for (nature, lineage, sound, fate) in [
            (Nature::Copy, Lineage::Older, true, Fate::Goes),
            (Nature::UndoRecord, Lineage::Older, true, Fate::Goes),
            (Nature::UndoRecord, Lineage::OtherHistory, false, Fate::Goes),
            (Nature::Debris, Lineage::Unknown, false, Fate::Goes),
            (Nature::Copy, Lineage::Unknown, true, Fate::Unique),
            (Nature::Copy, Lineage::Newer, true, Fate::Unique),
        ] {
            let mut data = Data {
                cluster_id: None,
                revision: None,
                keys: 1,
                sound,
                lineage,
                missing_keys: vec![b"deleted".to_vec()],
                unsuperseded: Vec::new(),
                is_of_peer: false,
                has_arrived: false,
            };
            assert_eq!(judge(nature, &data).0, fate, "{data:?}");
            data.unsuperseded.push(b"lost".to_vec());
            assert_eq!(judge(nature, &data).0, Fate::Unique, "{data:?}");
        }
    }
}
