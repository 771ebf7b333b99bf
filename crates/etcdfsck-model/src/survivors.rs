//! What the members at hand of one cluster know between them, and whether that is all that was acknowledged.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::cluster::{Cluster, Membership};
use crate::log::{EntryId, JointLog};
use crate::{Member, Reach};

pub struct Survivors<'a> {
    pub members: Vec<&'a Member<'a>>,
    pub ends: Vec<Reach>,
    /// The member whose log would win an election; the first of equals.
    pub longest: usize,
    /// The history up to the end of that log, from whichever copies survive.
    pub log: JointLog<'a>,
    pub last: u64,
    /// The highest index that any of them knows to be committed.
    pub committed: u64,
}

/// Whether the logs at hand overlap every majority.
#[derive(Clone, Debug)]
pub struct Coverage {
    pub voters: usize,
    /// Voters at hand whose logs end where they did.
    pub intact: usize,
    pub needed: usize,
    /// Committed entries that no log holds and no backend has applied.
    pub lost: Vec<RangeInclusive<u64>>,
}

impl<'a> Survivors<'a> {
    pub fn new(members: Vec<&'a Member<'a>>) -> Self {
        let logs: Vec<_> = members.iter().map(|member| &member.log).collect();
        let committed_log = JointLog::new(&logs, None);
        let ends: Vec<_> = members.iter().map(|member| Reach::of(member, &committed_log)).collect();
        let best = ends.iter().enumerate().max_by_key(|(position, end)| (end.last, Reverse(*position)));
        let (longest, tip) = best.map(|(position, end)| (position, end.last)).unwrap_or_default();
        let committed = members.iter().map(|member| member.committed()).max().unwrap_or(0);
        let survivors = Self { members, ends, longest, log: committed_log, last: tip.index.max(committed), committed };
        Self { log: survivors.history_of(longest), ..survivors }
    }

    /// What is committed, and whatever leads up to the end of one member's log.
    pub fn history_of(&self, position: usize) -> JointLog<'a> {
        let end = self.members.get(position).zip(self.ends.get(position));
        // Only an entry that can be read says which history it ends.
        self.history_to(end.filter(|(member, end)| member.log.last_index() == end.last.index).map(|(_, end)| end.last))
    }

    pub fn history_to(&self, tip: Option<EntryId>) -> JointLog<'a> {
        JointLog::new(&Vec::from_iter(self.members.iter().map(|member| &member.log)), tip)
    }

    /// The highest term that any of them has seen.
    pub fn highest_term(&self) -> u64 {
        let terms = self.members.iter().zip(&self.ends).flat_map(|(member, end)| {
            let snapshots = member.snapshots().map(|snapshot| snapshot.term);
            snapshots.chain([member.log.state.term, end.last.term, member.backend.records.term.unwrap_or(0)])
        });
        terms.max().unwrap_or(0)
    }

    /// Applies the membership and v2 entries after `cluster` up to `index`, passing over any that are lost.
    pub fn advance(&self, cluster: Cluster, index: u64) -> Cluster {
        let admitted = self.members.iter().flat_map(|member| member.admitted()).copied().collect();
        let entries = self.log.entries(cluster.index.saturating_add(1)..=index);
        cluster.advanced(entries, index, &admitted)
    }

    /// The members as `member` would see them once it had every entry up to `index`.
    pub fn membership_of(&self, member: &Member<'_>, index: u64) -> Membership {
        let effective = member.counted_at(member.committed(), &member.backend_membership());
        let known = effective.map_or_else(|| member.membership(), |cluster| cluster.membership);
        self.advance(Cluster::from_membership(member.committed(), known), index).membership
    }

    /// The members at `index`, by the survivor that knows most.
    pub fn membership_at(&self, index: u64) -> Membership {
        let newest = self.members.iter().rev().max_by_key(|member| (member.cluster_is_certain, member.committed()));
        newest.map(|member| self.membership_of(member, index)).unwrap_or_default()
    }

    /// While a change of membership is under way, the worse of the two configurations.
    pub fn coverage(&self) -> Coverage {
        let intact = self.members.iter().zip(&self.ends).filter(|(_, end)| end.is_certain);
        let intact: BTreeSet<_> = intact.filter_map(|(member, _)| member.id()).collect();
        let whole = self.members.iter().map(|member| &member.backend).filter(|backend| backend.is_whole());
        let applied = whole.map(|backend| backend.records.consistent_index).max().unwrap_or(0);
        let [settled, pending] = [self.committed, self.last].map(|index| {
            let voters: BTreeSet<_> = self.membership_at(index).voters().collect();
            Coverage {
                voters: voters.len(),
                intact: voters.intersection(&intact).count(),
                needed: voters.len().div_ceil(2).max(1),
                lost: self.log.gaps(applied.saturating_add(1)..=self.last),
            }
        });
        if settled.overlaps_every_majority() && !pending.overlaps_every_majority() { pending } else { settled }
    }
}

impl Coverage {
    pub fn overlaps_every_majority(&self) -> bool {
        self.intact >= self.needed
    }

    pub fn is_complete(&self) -> bool {
        self.overlaps_every_majority() && self.lost.is_empty()
    }
}
