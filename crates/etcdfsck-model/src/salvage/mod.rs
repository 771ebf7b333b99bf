//! Rebuilds a damaged backend from evidence, and says what the evidence leaves open.
//!
//! [`Evidence::gather`] finds every row and weighs what the pages prove. [`Salvaged::from`] replays the log beside
//! them and decides each key. [`unaccounted`] holds any result, however it was made, against the evidence.

mod audit;
mod commits;
mod course;
mod coverage;
mod evidence;
mod guards;
mod ledger;
mod pins;
mod pool;
mod requests;
mod scan;
mod steer;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub use audit::{Candidate, unaccounted};
pub use commits::highest_stored_index;
use etcdfsck_format::request::Topic;
pub use evidence::Evidence;
pub use pool::OtherBackend;

use self::commits::Commit;
use self::course::Navigator;
use self::pins::Pins;
use self::pool::Place;
use self::steer::Scene;
use crate::backend::{Arena, Buckets, History, Records};
use crate::log::{Log, Logged};
use crate::replay::{Refused, State};
use crate::{Member, Version};

/// The closest state to the member's last that the evidence allows.
pub struct Salvaged<'a> {
    pub history: History<'a>,
    /// The commit whose records were built on, with the members as of its index.
    pub base: Base<'a>,
    /// The leases, alarms, users, compaction point and index after the last entry.
    pub records: Records,
    pub open: Open<'a>,
    pub tally: Tally,
}

pub struct Base<'a> {
    pub records: Records,
    pub buckets: Buckets<'a>,
    pub origin: BaseOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaseOrigin {
    /// The commit that etcd would open, or another in the same file.
    OwnFile,
    Other(usize),
    /// The empty store before the log's first entry.
    Beginning,
    /// What could be read of a damaged commit, if anything.
    Remains,
}

/// All that may differ from the member's last state.
#[derive(Default)]
pub struct Open<'a> {
    /// Revisions whose rows, if any still counted, are gone. The last may have no end: `i64::MAX`.
    pub holes: Vec<RangeInclusive<i64>>,
    pub keys: BTreeMap<&'a [u8], Doubt>,
    /// Keys with the right value, whose revisions and version are estimates.
    pub recounted: BTreeSet<&'a [u8]>,
    /// Entries after the base's that are gone. Their rows may have survived, but no change to a lease or user has.
    pub entries: Vec<RangeInclusive<u64>>,
    /// The leases and users come from another backend that no row ties to this history.
    pub has_unproven_records: bool,
    /// The pages hold writes from after the last entry.
    pub outruns_log: bool,
    /// Old versions up to this revision were incomplete, and are compacted.
    pub history_cut: Option<i64>,
    /// Entries that the replay turned down. Whether a backend confirms that is still to be seen.
    pub refused: Vec<Refused>,
    /// How many leases had to be made up, because keys name them.
    pub stand_in_leases: usize,
}

/// Why a key may not be as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Its last value is destroyed.
    Torn,
    /// Its row may be damaged or of a fork, or what an entry did to it had to be guessed.
    Unproven,
    /// Two copies of its row differ.
    Disputed,
    /// Its row may have outlived a delete of which nothing is left.
    MaybeDeleted,
    /// It was written after writes that are lost, so it never had this value beside the other keys' values.
    AfterLostWrites,
}

/// Where the rows of a result come from.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub from_tree: usize,
    pub from_loose_pages: usize,
    pub from_log: usize,
    /// By the number of the other backend.
    pub from_others: BTreeMap<usize, usize>,
    /// The other backends that were found to be of this history.
    pub tied: Vec<usize>,
    /// Those with a row that the log contradicts. The result is not to be used until they are left out.
    pub refuted: BTreeSet<usize>,
}

impl Base<'_> {
    /// The leases may lie on a page of their own, and a lost write leaves an older list there that looks as good.
    fn has_all_leases(&self, evidence: &Evidence<'_>) -> bool {
        let history = &evidence.history;
        let is_dangling = |(lease, position): &(i64, u32)| {
            let (position, facts) = (*position as usize, evidence.facts[*position as usize]);
            facts.place == Place::Tree && history.is_live(position) && !self.records.leases.contains_key(lease)
        };
        match self.origin {
            BaseOrigin::OwnFile => evidence.is_calm && !history.leased().iter().any(is_dangling),
            BaseOrigin::Other(_) | BaseOrigin::Beginning => true,
            BaseOrigin::Remains => false,
        }
    }
}

impl<'a> Salvaged<'a> {
    /// With nothing but the member's own files.
    pub fn of(member: &'a Member<'a>, arena: &'a Arena) -> Self {
        Self::from(member, &Evidence::gather(member, &[], arena), &[], arena)
    }

    /// `others` are those that the evidence was gathered with.
    pub fn from(
        member: &'a Member<'a>,
        evidence: &Evidence<'a>,
        others: &[OtherBackend<'a>],
        arena: &'a Arena,
    ) -> Self {
        let base = choose_base(member, evidence, others);
        let pins = Pins::find(&member.log, evidence);
        let navigator = Navigator {
            scene: Scene { log: &member.log, evidence, pins: &pins },
            records: &base.records,
            has_records: base.origin != BaseOrigin::Remains,
            has_leases: base.has_all_leases(evidence),
            begins_empty: begins_empty(&member.log, evidence),
            version: member.version,
        };
        let decided = verdict::decide(member, evidence, &base, navigator.replay(), arena);
        Self { history: decided.history, records: decided.records, open: decided.open, tally: decided.tally, base }
    }

    pub fn state(&self, version: Version) -> State<'_> {
        State::at(&self.history, &self.records, self.history.revision(self.records.compacted()), version)
    }
}

/// The commit from which the log leads furthest, and of those the one that etcd would open, or else the newest.
fn choose_base<'a>(member: &Member<'a>, evidence: &Evidence<'a>, others: &[OtherBackend<'a>]) -> Base<'a> {
    let requests = &evidence.requests;
    let own = evidence.commits.iter().map(|commit| (commit.clone(), BaseOrigin::OwnFile));
    let tied = evidence.ties.iter().filter(|tie| {
        let OtherBackend { backend, shares_log, .. } = &others[tie.other];
        let is_ahead = backend.records.consistent_index > member.log.last_index();
        *shares_log && (!is_ahead || tie.through == backend.revision())
    });
    let tied = tied.map(|tie| (Commit::of(&others[tie.other].backend), BaseOrigin::Other(tie.other)));
    let mut best: Option<(Commit<'a>, BaseOrigin)> = None;
    for (commit, origin) in own.chain(tied).filter(|(commit, _)| commit.has_all_records) {
        let index = commit.records.consistent_index;
        // A voter will apply the rest of its log once it hears that those entries are committed.
        if !member.is_sole_voter() && index > requests.last && index <= member.log.last_index() {
            continue;
        }
        let is_better = |(known, _): &(Commit<'a>, BaseOrigin)| {
            index > known.records.consistent_index
                && !requests.gaps(known.records.consistent_index.saturating_add(1)..=index).is_empty()
        };
        if best.as_ref().is_none_or(is_better) {
            best = Some((commit, origin));
        }
    }
    match best {
        Some((commit, origin)) => Base { records: commit.records, buckets: commit.buckets, origin },
        None if requests.runs.first().is_some_and(|run| *run.start() == 1) && begins_empty(&member.log, evidence) => {
            Base { records: empty_records(), buckets: Buckets::new(), origin: BaseOrigin::Beginning }
        }
        None => {
            let records = Records { consistent_index: 0, ..member.backend.records.clone() };
            Base { records, buckets: Buckets::new(), origin: BaseOrigin::Remains }
        }
    }
}

fn empty_records() -> Records {
    let mut records = Records::default();
    records.auth.revision = 1;
    records
}

/// Whether the store was empty before the first entry. A restore and `etcdctl migrate` write rows without entries.
fn begins_empty(log: &Log<'_>, evidence: &Evidence<'_>) -> bool {
    let first_v3_write =
        log.entries(1..=u64::MAX).find(|logged| logged.topic == Topic::Keys).map(|logged| logged.index);
    let last_v2_write = log.entries(1..=u64::MAX).rfind(Logged::writes_v2_key).map(|logged| logged.index);
    let may_be_migrated = last_v2_write.is_some_and(|v2| first_v3_write.is_none_or(|v3| v2 < v3));
    let has_first_row = evidence.history.rows().first().is_some_and(|row| row.main() == 2);
    !log.is_born_from_restore() && (has_first_row || !may_be_migrated)
}
