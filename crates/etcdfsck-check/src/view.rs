//! The state to show for a member that may be damaged, and what that state lacks.

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_model::log::Fault;
use etcdfsck_model::replay::State;
use etcdfsck_model::salvage::{BaseOrigin, Salvaged};
use etcdfsck_model::{End, Member};
use etcdfsck_source::Kind;

use crate::catalogue::Concern;
use crate::words::{count, quote, span};
use crate::{Diagnosis, Finding};

/// Holes beyond this many are summed up in one sentence.
const HOLES_NAMED: usize = 5;

pub struct View<'a> {
    member: &'a Member<'a>,
    /// What a restart would serve, or what can be salvaged of a backend that has lost pages or rows.
    pub state: State<'a>,
    salvaged: Option<&'a Salvaged<'a>>,
    holes: &'a [RangeInclusive<i64>],
    /// The shown keys that salvage cannot prove.
    unproven: Vec<&'a [u8]>,
    /// The damage that can make what is shown wrong, rather than incomplete.
    doubts: Vec<&'a Finding>,
}

impl<'a> View<'a> {
    /// `salvaged` is from [`Diagnosis::salvage`], and `shown` are the keys that will be looked at.
    pub fn of(diagnosis: &'a Diagnosis<'a>, salvaged: Option<&'a Salvaged<'a>>, shown: KeyRange<'_>) -> Self {
        let member = &diagnosis.member;
        let state = salvaged.map_or_else(|| member.served(), |salvaged| salvaged.state(member.version));
        let holes = salvaged.map_or(&[][..], |salvaged| &salvaged.open.holes);
        let doubted = salvaged.iter().flat_map(|salvaged| salvaged.open.keys.keys().copied());
        let unproven = doubted.filter(|key| shown.contains(key)).collect();
        let may_be_shown = |finding: &Finding| {
            let keys = &finding.evidence.keys;
            keys.is_empty() || finding.repeats > 0 || keys.iter().any(|key| shown.contains(&key.0))
        };
        let casts_doubt = |finding: &&Finding| match finding.concern() {
            Concern::Seal => true,
            // An index beyond the log changes no row, and is told as the end of the log.
            Concern::Rows => {
                member.backend.is_whole() && member.log_end() != End::IndexTooHigh && may_be_shown(finding)
            }
            _ => false,
        };
        let doubts = diagnosis.findings().iter().filter(|finding| finding.is_error()).filter(casts_doubt);
        Self { member, state, salvaged, holes, unproven, doubts: doubts.take(HOLES_NAMED).collect() }
    }

    /// The revision to read at, or why etcd would refuse it. 0 is the current one.
    pub fn revision(&self, asked: i64) -> Result<i64, String> {
        let (oldest, current) = (self.state.keys.compacted(), self.state.keys.revision());
        match asked {
            0 => Ok(current),
            _ if asked > current => Err(format!("revision {asked} does not exist yet; the newest is {current}")),
            _ if asked < oldest => Err(format!(
                "revision {asked} is compacted; the oldest is {oldest}. `etcdfsck history` shows what is left of a key"
            )),
            _ => Ok(asked),
        }
    }

    /// Why the v3 writes of these revisions may not all be there.
    pub fn missing(&self, revisions: RangeInclusive<i64>) -> Vec<String> {
        // A hole that has taken the newest rows lies above what now looks like the current revision.
        let last = if *revisions.end() >= self.state.keys.revision() { i64::MAX } else { *revisions.end() };
        let overlaps = |hole: &&RangeInclusive<i64>| hole.end() >= revisions.start() && *hole.start() <= last;
        let holes: Vec<_> = self.holes.iter().filter(overlaps).collect();
        let mut missing: Vec<_> = holes.iter().take(HOLES_NAMED).map(|hole| self.describe(hole)).collect();
        if holes.len() > HOLES_NAMED {
            missing.push(format!("the db has {}", count(holes.len() - HOLES_NAMED, "more damaged place")));
        }
        if self.member.version.has_backend() && *revisions.end() >= self.state.keys.revision() {
            missing.extend(self.unapplied().into_iter().chain(self.missing_records()));
        }
        if let Some(first) = self.unproven.first() {
            let keys = count(self.unproven.len(), "key");
            missing.push(format!("damage in the db leaves {keys} in doubt, starting with {}", quote(first)));
        }
        missing.extend(container_damage(self.member));
        missing.extend(self.doubts.iter().map(|finding| format!("{} ({})", finding.message, finding.code.name)));
        missing
    }

    /// Why the v2 keys may not all be there.
    pub fn missing_v2(&self) -> Vec<String> {
        let member = self.member;
        let has_v2 = !member.version.has_backend() || member.cluster.store.has_custom_content();
        let unsure = (!member.cluster_is_certain).then(|| {
            "the WAL cannot be replayed from any .snap file to its end, so v2 keys may be missing or outdated".into()
        });
        unsure.into_iter().chain(lost_tail(member)).filter(|_| has_v2).collect()
    }

    /// Leases, alarms and users also decide what the log's last entries do.
    fn missing_records(&self) -> Option<String> {
        let has_lost_them = |salvaged: &Salvaged<'_>| salvaged.base.origin == BaseOrigin::Remains;
        (self.member.backend.meta.is_some() && self.salvaged.is_some_and(has_lost_them))
            .then(|| "damage in the db hides its index, members, leases, users or alarms".into())
    }

    /// Whether the state lacks no key that the backend once had.
    pub fn has_all_keys(&self) -> bool {
        self.holes.is_empty() && self.salvaged.is_none_or(|salvaged| salvaged.open.keys.is_empty())
    }

    fn describe(&self, hole: &RangeInclusive<i64>) -> String {
        let (first, last) = (*hole.start(), *hole.end());
        match (self.member.backend_file, last) {
            (None, _) => "there is no db, and no WAL that goes back to the first entry".into(),
            (_, i64::MAX) => format!("damage in the db hides the writes from revision {first} on"),
            _ => format!("damage in the db hides writes of {}", span("revision", "revisions", first, last)),
        }
    }

    fn unapplied(&self) -> Option<String> {
        let (member, reached) = (self.member, self.state.index);
        let revision = self.state.keys.revision();
        if let Some(deltas) = member.files.deltas.as_ref().filter(|deltas| deltas.goal > revision) {
            Some(format!("the chain of deltas ends at revision {revision}, before revision {}", deltas.goal))
        } else if let Some(gap) = self.salvaged.and_then(|salvaged| salvaged.open.entries.first()) {
            Some(format!("neither the db nor the WAL has {}", span("entry", "entries", gap.start(), gap.end())))
        } else if reached < member.last_to_apply() {
            let entries = span("entry", "entries", reached + 1, member.last_to_apply());
            Some(format!("committed {entries} cannot be applied, because the first of them is missing from the WAL"))
        } else if member.files.kind == Kind::DataDir && member.log.last_index() < reached {
            Some(format!("the WAL ends before entry {reached}, which the db has applied; later writes may be lost"))
        } else {
            lost_tail(member)
        }
    }
}

/// Why a count of the stored rows may be wrong.
pub fn hidden_rows(diagnosis: &Diagnosis<'_>) -> Option<String> {
    let hides_rows = |finding: &&Finding| match finding.concern() {
        Concern::Pages => !diagnosis.member.backend.is_whole(),
        Concern::Files => diagnosis.member.files.kind != Kind::Empty,
        concern => concern == Concern::Seal,
    };
    let finding = diagnosis.findings().iter().filter(|finding| finding.is_error()).find(hides_rows)?;
    Some(format!("damage hides some of the key versions: {} ({})", finding.message, finding.code.name))
}

/// A write that a crash cut short was never acknowledged, so nothing is missing for it.
pub fn is_torn_tail(member: &Member<'_>, fault: &Fault) -> bool {
    let End::Torn { segment, offset } = member.log_end() else { return false };
    let mut faults = member.log.scans.get(segment).into_iter().flat_map(|scan| scan.faults());
    faults.any(|(at, other)| at >= offset && std::ptr::eq(other, fault))
}

fn lost_tail(member: &Member<'_>) -> Option<String> {
    if member.log_end() != End::Lost {
        return None;
    }
    let scan = member.log.scans.last()?;
    let (offset, _) = scan.faults().last().filter(|(_, fault)| fault.resumes.is_none() && fault.mended.is_none())?;
    Some(format!("{} cannot be read from byte {offset} on; later writes may be lost", scan.segment.blob.name()))
}

/// Why the log does not show everything that it once held. Purged segments are not missed.
pub fn missing_from_log(member: &Member<'_>) -> Vec<String> {
    let log = &member.log;
    let runs = log.runs();
    let gaps = runs.iter().zip(runs.iter().skip(1)).map(|(before, after)| (before.end() + 1, after.start() - 1));
    let gaps = gaps.filter(|(_, last)| log.valid_marks().all(|mark| mark.index != *last));
    let expected = log.state.commit.max(member.backend.records.consistent_index);
    let has_log = member.files.kind == Kind::DataDir || !log.scans.is_empty();
    let short = (has_log && log.last_index() < expected).then(|| (log.last_index() + 1, expected));
    let mut missing: Vec<_> = gaps
        .chain(short)
        .map(|(first, last)| format!("the WAL is missing {}", span("entry", "entries", first, last)))
        .collect();
    missing.extend(lost_tail(member));
    missing.extend(container_damage(member));
    missing
}

fn container_damage(member: &Member<'_>) -> Option<String> {
    member.files.container_damage().map(ToString::to_string)
}

/// The sentences of several lists, each once.
pub fn join<const N: usize>(lists: [Vec<String>; N]) -> Vec<String> {
    let mut all = Vec::new();
    for sentence in lists.into_iter().flatten() {
        if !all.contains(&sentence) {
            all.push(sentence);
        }
    }
    all
}
