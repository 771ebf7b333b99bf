//! Which members hold different data, and which side the log or the majority supports.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use etcdfsck_model::replay::{Discrepancy, Replay, State, StoredState};
use etcdfsck_model::{Member, Survivors, Version};
use rayon::prelude::*;

use super::difference::{Alignment, Difference};

#[derive(Clone, Debug)]
pub struct Divergence {
    /// Positions among the survivors. A member that is too far behind to show the difference is on neither side.
    pub sides: [Vec<usize>; 2],
    pub difference: Difference,
    /// The side that is right, and what says so.
    pub right: Option<(usize, Support)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Support {
    Log,
    Majority,
}

impl Divergence {
    /// Whether `member` is known to be on the wrong side.
    pub fn convicts(&self, member: usize) -> bool {
        self.right.is_some() && self.suspects(member)
    }

    /// Whether `member` is on the wrong side, or on either while neither is known to be right.
    pub fn suspects(&self, member: usize) -> bool {
        let mut sides = self.sides.iter().enumerate();
        sides.any(|(side, members)| members.contains(&member) && self.right.is_none_or(|(right, _)| right != side))
    }
}

/// Compares the whole backends among `survivors`, each brought to the end of the best log first if the logs allow.
pub fn divergences(survivors: &Survivors<'_>) -> Vec<Divergence> {
    let whole = survivors.members.par_iter().enumerate().filter(|(_, member)| member.backend.is_whole());
    let states: Vec<_> = whole.map(|(position, member)| (position, *member, caught_up(member, survivors))).collect();
    let pairs: Vec<_> = states.iter().flat_map(|left| states.iter().map(move |right| (left, right))).collect();
    let differences: BTreeMap<(usize, usize), Difference> = pairs
        .into_par_iter()
        .filter(|(left, right)| left.0 < right.0)
        .filter_map(|((first, one, left), (second, other, right))| {
            // Without a log, nothing says that a consistent index counts in this history.
            let have_logs = one.id().is_some() && other.id().is_some();
            let alignment = if have_logs {
                alignment(left, right, survivors.last)
            } else {
                without_logs([one, other], [left, right])
            };
            Some(((*first, *second), Difference::between(left, right, alignment)?))
        })
        .collect();

    let differ = |one: usize, other: usize| differences.contains_key(&(one.min(other), one.max(other)));
    let side_of = |own, opponent| -> Vec<usize> {
        let positions = states.iter().map(|(position, ..)| *position);
        positions.filter(|member| differ(*member, opponent) && !differ(*member, own)).collect()
    };
    let mut found: Vec<Divergence> = Vec::new();
    for (&(first, second), difference) in &differences {
        let sides = [side_of(first, second), side_of(second, first)];
        if found.iter().all(|known| known.sides != sides && known.sides.iter().rev().ne(&sides)) {
            let right = arbitrate(survivors, &sides, difference);
            found.push(Divergence { sides, difference: difference.clone(), right });
        }
    }
    found
}

/// Whether the logs lead from a member's backend to the end of the best log.
pub(super) fn can_catch_up(member: &Member<'_>, survivors: &Survivors<'_>) -> bool {
    member.id().is_some() && survivors.log.leads(member.backend.records.consistent_index, survivors.last)
}

fn caught_up<'a>(member: &'a Member<'a>, survivors: &Survivors<'a>) -> State<'a> {
    let mut state = State::of(&member.backend, member.version);
    if can_catch_up(member, survivors) {
        state.apply_all(survivors.log.entries(state.index.saturating_add(1)..=survivors.last));
    }
    state
}

fn alignment(left: &State<'_>, right: &State<'_>, last: u64) -> Alignment {
    let (by_index, by_revision) = (left.index.cmp(&right.index), left.keys.revision().cmp(&right.keys.revision()));
    if left.index == last && right.index == last {
        Alignment::Everything
    } else if by_index.is_eq() || by_index == by_revision.reverse() {
        Alignment::Keys
    } else {
        Alignment::None
    }
}

/// A running member counts its entries like any other of its cluster.
fn without_logs(members: [&Member<'_>; 2], [left, right]: [&State<'_>; 2]) -> Alignment {
    let cluster = |member: &Member<'_>| {
        let running = member.files.endpoint.as_ref();
        let version = running.map_or(Some(member.version), |endpoint| endpoint.version.parse().ok());
        let id = member.identity().map(|identity| identity.cluster_id);
        id.filter(|_| version.is_some_and(Version::commits_index_with_data))
    };
    match members.map(cluster) {
        [Some(one), Some(other)] if one == other && left.index == right.index => Alignment::Everything,
        [Some(one), Some(other)] if one == other => Alignment::Running,
        _ => Alignment::None,
    }
}

fn arbitrate(survivors: &Survivors<'_>, sides: &[Vec<usize>; 2], difference: &Difference) -> Option<(usize, Support)> {
    let members = |side: &Vec<usize>| Vec::from_iter(side.iter().filter_map(|at| survivors.members.get(*at).copied()));
    let sides = sides.each_ref().map(members);
    let testimony = |side: &Vec<&Member<'_>>| {
        side.iter().find_map(|member| {
            // Its own log may begin at a leader's snapshot, where another reaches further back.
            let mut witnesses =
                std::iter::once(member).chain(survivors.members.iter().filter(|other| !std::ptr::eq(**other, *member)));
            witnesses.find_map(|witness| testify(witness, member, difference))
        })
    };
    decide(sides.each_ref().map(testimony), sides.each_ref().map(|side| votes(side)))
}

/// One for each member, and for each backup, since that does not say whose it is. A copy of either adds none.
fn votes(side: &[&Member<'_>]) -> usize {
    let id = |member: &Member<'_>| member.identity().map(|identity| identity.member_id);
    let members: BTreeSet<_> = side.iter().filter_map(|member| id(member)).collect();
    let backups = side.iter().filter(|member| id(member).is_none()).filter_map(|member| member.backend_file);
    members.len() + backups.map(|blob| (blob.metadata().dev(), blob.metadata().ino())).collect::<BTreeSet<_>>().len()
}

/// For each side: whether a log confirms or contradicts it, and its votes. A log outranks any majority.
fn decide(by_log: [Option<bool>; 2], votes: [usize; 2]) -> Option<(usize, Support)> {
    match (by_log, votes) {
        ([Some(true), Some(false) | None] | [None, Some(false)], _) => Some((0, Support::Log)),
        ([Some(false) | None, Some(true)] | [Some(false), None], _) => Some((1, Support::Log)),
        ([Some(false), Some(false)], _) => None,
        (_, [first, second]) if first > second.max(1) => Some((0, Support::Majority)),
        (_, [first, second]) if second > first.max(1) => Some((1, Support::Majority)),
        _ => None,
    }
}

/// Whether the log of `witness` confirms or contradicts the backend of `member` where the sides differ.
fn testify(witness: &Member<'_>, member: &Member<'_>, difference: &Difference) -> Option<bool> {
    let (backend, applied) = (&member.backend, member.backend.records.consistent_index);
    witness.log.entry(applied)?;
    let replay = Replay::run(&witness.log, StoredState::of(backend, member.version));
    let Some(revision) = difference.first_revision else {
        // Only a replay from the first entry owes nothing to the backend's own leases, alarms and users.
        let is_independent = replay.origin == etcdfsck_model::replay::Origin::Beginning && replay.undecided.is_empty();
        let mut stored = State::of(backend, member.version);
        stored.apply_all(witness.log.entries_after(applied, replay.state.index));
        return is_independent.then(|| Difference::between(&stored, &replay.state, Alignment::Everything).is_none());
    };
    let is_concerned = |discrepancy: &Discrepancy<'_>| {
        let key = match *discrepancy {
            Discrepancy::Differs { logged, .. }
            | Discrepancy::RowMissing { logged, .. }
            | Discrepancy::Skipped { logged, .. } => logged.key,
            Discrepancy::KeyMissing { key, .. } => key,
            Discrepancy::Unexplained { position } => backend.history.row(position).key,
        };
        difference.first_keys.iter().any(|differing| differing == key)
    };
    let is_out_of_step = replay.has_drifted || !replay.fits_index(applied) || !replay.dropped.is_empty();
    if is_out_of_step || replay.discrepancies.iter().any(is_concerned) {
        return Some(false);
    }
    let mut rows = backend.history.positions_of(revision).peekable();
    (rows.peek().is_some() && rows.all(|position| replay.verified.contains(position))).then_some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_outranks_a_majority_and_a_tie_decides_nothing() {
        for (by_log, votes, right) in [
            ([Some(true), None], [1, 2], Some((0, Support::Log))),
            ([Some(false), None], [2, 1], Some((1, Support::Log))),
            ([Some(false), Some(false)], [2, 1], None),
            ([Some(true), Some(true)], [2, 1], Some((0, Support::Majority))),
            ([None, None], [1, 2], Some((1, Support::Majority))),
            ([None, None], [1, 1], None),
            ([None, None], [2, 2], None),
            ([None, None], [1, 0], None),
        ] {
            assert_eq!(decide(by_log, votes), right, "{by_log:?} {votes:?}");
        }
    }
}
