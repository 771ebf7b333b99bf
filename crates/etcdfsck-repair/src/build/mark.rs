//! The mark that an edit outside the log leaves: the new log and backend go on from a far later index.
//!
//! Without it a copy from just before the edit has the very index at which the new log begins, and replaying that log
//! on it gives other data than etcd had. With it every earlier copy lacks entries, which no replay passes over. So does
//! a learner, to which the leader then sends its whole backend.

use etcdfsck_model::backend::Records;
use etcdfsck_model::log::MARK_STEP;

use super::Rebase;

/// The index at which a log goes on that has reached `highest`. `None` if no real log gets that far.
pub fn mark_after(highest: u64) -> Option<u64> {
    // At least one whole step, since a log that has lost its end went further than any file here shows.
    (highest / MARK_STEP + 2).checked_mul(MARK_STEP).filter(|new| *new < u64::MAX / 4)
}

/// Renumbers `rebase`, and the backend that goes with it, and returns the step that says so. Terms stay as they are.
///
/// Only for a member that is certain to be the sole voter: other voters count on its indexes. `None`, and nothing
/// changes, if `rebase` itself shows another voter, or has no snapshot that could stand for the skipped entries.
pub fn mark_break(rebase: &mut Rebase<'_>, records: &mut Records) -> Option<String> {
    let (old, own) = (rebase.cluster.index, [rebase.identity.member_id]);
    if old == 0
        || rebase.cluster.conf_state.voters != own
        || rebase.outcome(&records.membership).conf_state.voters != own
    {
        return None;
    }
    let last = rebase.entries.last().map_or(old, |entry| entry.index);
    let highest = last.max(old).max(rebase.state.commit).max(records.consistent_index);
    let new = mark_after(highest)?;
    let shift = new - old;

    rebase.cluster.index = new;
    rebase.state.commit += shift;
    records.consistent_index += shift;
    for entry in &mut rebase.entries {
        entry.index = entry.index.saturating_add(shift);
    }
    Some(format!(
        "Renumber entry {old} as {new}. This changes no data. It only prevents a replay of the new WAL on an older \
         copy."
    ))
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::Message;
    use etcdfsck_format::raft::{ConfChange, ConfChangeType, EntryType, HardState, Identity};
    use etcdfsck_format::schema::MemberRecord;
    use etcdfsck_model::Version;
    use etcdfsck_model::cluster::{Cluster, Membership};

    use super::*;
    use crate::build::KeptEntry;

    fn record(id: u64) -> MemberRecord {
        MemberRecord { id, peer_urls: vec![format!("http://127.0.0.1:{id}")], ..MemberRecord::default() }
    }

    /// Of member 1, with one entry after the snapshot, which may add a voter.
    fn rebase(index: u64, voters: &[u64], added: Option<u64>) -> Rebase<'static> {
        let members = voters.iter().map(|id| (*id, record(*id))).collect();
        let mut entry = KeptEntry { kind: EntryType::Normal, term: 3, index: index + 1, data: Vec::new().into() };
        if let Some(node_id) = added {
            let context = serde_json::to_vec(&record(node_id)).ok();
            let change = ConfChange { id: 0, change: ConfChangeType::AddNode as i32, node_id, context };
            (entry.kind, entry.data) = (EntryType::ConfChange, change.encode_to_vec().into());
        }
        Rebase {
            identity: Identity { member_id: 1, cluster_id: 9 },
            cluster: Cluster::from_membership(index, Membership { members, ..Membership::default() }),
            term: 3,
            state: HardState { term: 3, vote: 1, commit: index + 1 },
            entries: vec![entry],
            version: Version::default(),
        }
    }

    #[test]
    fn only_a_sole_voter_is_renumbered() {
        for (index, voters, added, expected) in [
            (70, &[1][..], None, 2_000_000),
            (999_999, &[1], None, 3_000_000),
            (2_000_000, &[1], None, 4_000_000),
            (70, &[1, 2], None, 70),
            (70, &[2], None, 70),
            (70, &[1], Some(2), 70),
            (0, &[1], None, 0),
            (u64::MAX - 1, &[1], None, u64::MAX - 1),
        ] {
            let mut rebase = rebase(index, voters, added);
            let mut records = Records { consistent_index: index, ..Records::default() };
            assert_eq!(mark_break(&mut rebase, &mut records).is_some(), expected != index);
            assert_eq!([rebase.cluster.index, records.consistent_index], [expected; 2]);
            assert_eq!([rebase.entries[0].index, rebase.state.commit], [expected + 1; 2]);
            assert_eq!((rebase.term, rebase.state.term, rebase.state.vote), (3, 3, 1));
        }
    }
}
