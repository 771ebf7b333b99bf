//! Is a copy an earlier state of the live member? Rows decide, since IDs are made up by backups and reused by restores.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Operation, Request};
use etcdfsck_model::backend::Backend;
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_model::{Member, Overlap, Pair, Tie, pair_rows};

/// From the least to the most reason to keep a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lineage {
    /// It holds no key and no history.
    Empty,
    /// An earlier state of the member, or its current state.
    Older,
    /// The copy and the member have nothing in common that shows how they are related.
    Unknown,
    Newer,
    OtherHistory,
}

/// A member with its whole log applied, committed or not: an uncommitted entry may yet be the only copy of a write.
pub(super) struct Holdings<'a> {
    pub member: &'a Member<'a>,
    pub state: State<'a>,
}

impl<'a> Holdings<'a> {
    pub fn of(member: &'a Member<'a>) -> Self {
        Self { member, state: member.logged() }
    }

    /// The current keys, v2 ones included, that `live` no longer has.
    pub fn keys_missing_from(&self, live: &Holdings) -> Vec<Vec<u8>> {
        let v3 = self.state.keys.live().map(|row| row.key).filter(|key| live.state.keys.get(key).is_none());
        let (own, other) = (&self.member.cluster.store, &live.member.cluster.store);
        let v2 = own.nodes.iter().filter(|(path, node)| node.value.is_some() && !other.nodes.contains_key(*path));
        let mut keys: Vec<_> = v3.chain(v2.map(|(path, _)| path.as_bytes())).map(<[u8]>::to_vec).collect();
        keys.sort_unstable();
        keys
    }

    /// The current keys whose last write `live` neither has nor is shown to have superseded.
    ///
    /// That a key is absent shows nothing: a restore or a lossy repair drops keys as silently as a compacted delete.
    pub fn keys_not_superseded_in(&self, live: &Holdings) -> Vec<Vec<u8>> {
        let (own, theirs) = (&self.state.keys, &live.state.keys);
        if self.member.backend.file.is_empty() {
            return Vec::new();
        }
        // In another history a later revision is no later version.
        let is_forked = self.member.tie_to(live.member) == Tie::Broken;
        let fork = is_forked.then(|| Overlap::of(own.rows(), theirs.rows()).newest_equal);
        let mut open = BTreeMap::new();
        for row in own.live() {
            let newest = theirs.versions(row.key).pop();
            let has_same_value = newest.is_some_and(|newest| !newest.tombstone && newest.value == row.value);
            let is_after_fork = fork.is_some_and(|fork| row.revision > fork);
            if !has_same_value && (is_after_fork || newest.is_none_or(|newest| newest.revision < row.revision)) {
                open.insert(row.key, row.lease);
            }
        }
        if !open.is_empty() {
            drop_deleted(&mut open, live.member);
        }
        open.into_keys().map(<[u8]>::to_vec).collect()
    }

    /// Whether this is another cluster, each of whose values `live` serves or is shown to have served.
    ///
    /// A key that has arrived is not enough: the copy may have been made from an older backup.
    pub fn has_arrived_in(&self, live: &Holdings) -> bool {
        let [own, theirs] = [self, live].map(|it| it.member.log.identity.map(|identity| identity.cluster_id));
        let (auth, their_auth) = (&self.state.auth, &live.state.auth);
        // A copy takes nothing but v3 keys.
        let has_more = self.member.cluster.store.has_custom_content()
            || auth.users.keys().any(|name| !their_auth.users.contains_key(name))
            || auth.roles.keys().any(|name| !their_auth.roles.contains_key(name));
        if own.is_none() || own == theirs || has_more {
            return false;
        }
        let open = self.state.keys.values_unknown_to(&live.member.served().keys);
        if open.is_empty() {
            return true;
        }
        let blank = Backend::empty(&[]);
        let Some(relived) = live.member.relived(&blank) else { return false };
        let mut open: BTreeSet<(&[u8], &[u8])> = open.iter().map(|row| (row.key, row.value)).collect();
        for (row, _) in relived.keys.written().iter().filter(|(row, _)| !row.tombstone) {
            open.remove(&(row.key, row.value));
        }
        open.is_empty()
    }

    pub fn lineage(&self, live: &Holdings) -> Lineage {
        let (member, keys) = (self.member, &self.state.keys);
        let mut signs = Signs::default();
        let last_entry = member.log.entries(0..=u64::MAX).next_back();
        // Requests carry an ID, so one equal entry shows a common past.
        signs.shares = last_entry.is_some_and(|own| {
            !own.entry().data.is_empty()
                && live.member.log.entry(own.index).is_some_and(|other| other.entry() == own.entry())
        });
        if member.backend.file.is_empty() && member.snaps.is_empty() && member.version.has_backend() {
            signs.is_ahead = member.log.last_index() > live.member.log.last_index();
            // Sound entries behind damage are what etcd drops when it cuts a log.
            signs.conflicts = !signs.shares && member.log.faults().any(|(.., fault)| fault.resumes.is_some());
            let committed = member.log.entries(0..=member.log.state.commit).next_back();
            signs.conflicts |= committed
                .is_some_and(|own| live.member.log.entry(own.index).is_some_and(|other| other.entry() != own.entry()));
            return signs.conclude(last_entry.is_none());
        }

        // A defragmentation copies the bucket with the consistent index last.
        let is_complete = member.backend.is_whole() && member.backend.records.consistent_index > 0;
        signs.weigh_rows(keys, &live.state.keys, is_complete);
        signs.weigh_v2(member, live.member);
        let is_empty = keys.revision() <= 1 && !member.cluster.store.has_custom_content();
        match signs.conclude(is_empty) {
            Lineage::Older if may_be_cut_off(keys, &live.state.keys) => Lineage::Unknown,
            lineage => lineage,
        }
    }

    /// What is left of `apparent` once it is known that part of the copy cannot be read, and may be the newest part.
    pub fn lineage_if_damaged(&self, apparent: Lineage, live: &Holdings) -> Lineage {
        let reach = self.member.log.last_index().max(self.member.backend.records.consistent_index);
        let is_bounded = apparent == Lineage::Older && (1..=live.state.index).contains(&reach);
        if is_bounded { apparent } else { apparent.max(Lineage::Unknown) }
    }
}

#[derive(Default)]
struct Signs {
    shares: bool,
    is_ahead: bool,
    conflicts: bool,
}

impl Signs {
    fn note(&mut self, agrees: bool) {
        if agrees {
            self.shares = true;
        } else {
            self.conflicts = true;
        }
    }

    fn conclude(&self, is_empty: bool) -> Lineage {
        match self {
            Self { conflicts: true, .. } | Self { is_ahead: true, shares: false, .. } => Lineage::OtherHistory,
            Self { is_ahead: true, .. } => Lineage::Newer,
            _ if is_empty => Lineage::Empty,
            Self { shares: true, .. } => Lineage::Older,
            _ => Lineage::Unknown,
        }
    }

    fn weigh_rows(&mut self, copy: &Keyspace, live: &Keyspace, is_complete: bool) {
        self.is_ahead |= copy.revision() > live.revision();
        // What compaction has left in the member, no earlier compaction can have taken from the copy.
        let must_be_in_copy = |row: &Row| {
            is_complete
                && row.revision.main <= copy.revision()
                && (row.revision.main > copy.compacted() || (!row.tombstone && live.compacted() >= copy.compacted()))
        };
        for pair in pair_rows(copy.rows(), live.rows()) {
            match pair {
                Pair::Equal(_) => self.shares = true,
                Pair::Differing { .. } => self.conflicts = true,
                Pair::OnlyTheirs(row) => self.conflicts |= must_be_in_copy(&row),
                Pair::OnlyOurs(row) if row.revision.main > live.revision() => {}
                Pair::OnlyOurs(row) if row.revision.main > live.compacted() => self.conflicts = true,
                Pair::OnlyOurs(row) => {
                    self.conflicts |= live.get(row.key).is_some_and(|now| now.revision < row.revision)
                }
            }
        }

        // Compaction may have left no row in common, but a key still tells when it was created.
        if is_complete && !self.is_ahead {
            for now in live.live().filter(|now| now.create_revision <= copy.revision()) {
                let agrees = |then: Row| then.create_revision == now.create_revision && then.version <= now.version;
                self.note(copy.get(now.key).is_some_and(agrees));
            }
        }
    }

    fn weigh_v2(&mut self, copy: &Member, live: &Member) {
        let live = &live.cluster.store;
        for (path, then) in copy.cluster.store.nodes.iter().filter(|(_, node)| node.value.is_some()) {
            match live.nodes.get(path) {
                Some(now) if now.modified_index == then.modified_index => self.note(now.value == then.value),
                Some(now) => self.is_ahead |= now.modified_index < then.modified_index,
                None => self.is_ahead |= live.current_index < then.modified_index,
            }
        }
    }
}

/// Takes out of these keys, each with its lease, those that a request in the member's log deletes.
fn drop_deleted(keys: &mut BTreeMap<&[u8], i64>, member: &Member) {
    let mut revoked = BTreeSet::new();
    for logged in member.log.entries(1..=member.last_to_apply()).filter(|logged| logged.topic.may_write_rows()) {
        let request = logged.request().unwrap_or_default().request;
        if let Request::LeaseRevoke(lease) = request {
            revoked.insert(lease);
        }
        request.for_each_operation(|operation| {
            let Operation::Delete(delete) = operation else { return };
            let from = keys.range::<[u8], _>((Bound::Included(delete.range.key), Bound::Unbounded));
            let deleted: Vec<_> = from.map(|(key, _)| *key).take_while(|key| delete.range.contains(key)).collect();
            for key in deleted {
                keys.remove(key);
            }
        });
    }
    keys.retain(|_, lease| *lease == 0 || !revoked.contains(lease));
}

/// A restore that bumps the revision leaps over the writes it has lost, which then look compacted.
fn may_be_cut_off(copy: &Keyspace, live: &Keyspace) -> bool {
    let mut later = live.rows().skip_while(|row| row.revision.main < copy.revision());
    later.next().is_some_and(|row| row.is_bump() && row.revision.main > copy.revision())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_copy_that_shares_the_past_and_adds_nothing_is_older() {
        for (shares, is_ahead, conflicts, lineage) in [
            (true, false, false, Lineage::Older),
            (true, true, false, Lineage::Newer),
            (true, false, true, Lineage::OtherHistory),
            (false, true, false, Lineage::OtherHistory),
            (false, false, true, Lineage::OtherHistory),
            (false, false, false, Lineage::Unknown),
        ] {
            assert_eq!(Signs { shares, is_ahead, conflicts }.conclude(false), lineage);
        }
        assert_eq!(Signs::default().conclude(true), Lineage::Empty);
    }
}
