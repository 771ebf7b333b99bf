//! The keys, leases, alarms and users at an index.

use super::Member;
use crate::backend::{Backend, RowFault, row_faults};
use crate::replay::{Origin, Replay, State, StoredState};

impl Member<'_> {
    /// The last entry that a restart would apply: a sole voter commits its whole log.
    pub fn last_to_apply(&self) -> u64 {
        if self.is_sole_voter() { self.log.last_index().max(self.committed()) } else { self.committed() }
    }

    /// The backend with the entries up to `index` on top, as far as the log has them without a gap.
    pub fn state_at(&self, index: u64) -> State<'_> {
        let mut state = State::of(&self.backend, self.version);
        state.apply_all(self.log.entries_after(state.index, index));
        self.apply_deltas(&mut state);
        state
    }

    /// What etcd would serve after a restart.
    pub fn served(&self) -> State<'_> {
        self.state_at(self.last_to_apply())
    }

    /// With the uncommitted entries too, any of which may yet be the only copy of a write.
    pub fn logged(&self) -> State<'_> {
        self.state_at(u64::MAX)
    }

    /// Whether the log still begins where the cluster did, with no key.
    pub fn has_log_from_birth(&self) -> bool {
        self.log.first_index() == Some(1) && !self.log.is_born_from_restore()
    }

    /// What is served, made again from the log alone, so that every earlier revision can be read whatever was
    /// compacted. `blank` is an empty backend. `None` unless the log leads there from the cluster's birth.
    pub fn relived<'s>(&'s self, blank: &'s Backend<'s>) -> Option<State<'s>> {
        if !self.has_log_from_birth() {
            return None;
        }
        let mut state = State::of(blank, self.version);
        state.act_as_writer_of(&self.log);
        state.apply_all(self.log.entries_after(0, self.last_to_apply()));
        (state.keys.revision() == self.served().keys.revision()).then_some(state)
    }

    /// etcd makes a blank backend where there is none. That is the true start only of a log that begins with nothing.
    pub fn has_blank_backend(&self) -> bool {
        self.backend.history.rows().is_empty()
            && self.backend.records.consistent_index == 0
            && (self.log.is_born_from_restore() || self.log.first_index() != Some(1))
    }

    /// Compares the backend with the log.
    pub fn replay(&self) -> Replay<'_> {
        let replay = Replay::run(&self.log, StoredState::of(&self.backend, self.version));
        self.replay_origin.get_or_init(|| replay.origin);
        replay
    }

    /// Where that comparison begins.
    pub(crate) fn replay_origin(&self) -> Origin {
        self.replay_origin.get().copied().unwrap_or_else(|| self.replay().origin)
    }

    /// The backend's breaches of the rules between rows. `etcdctl migrate` copies each v2 key to the revision of its
    /// v2 index, so nothing is missing before a first row that the v2 store also has.
    pub fn row_faults(&self) -> Vec<RowFault> {
        let (history, records) = (&self.backend.history, &self.backend.records);
        let mut faults = row_faults(history, records);
        if matches!(faults.first(), Some(RowFault::Gap { position: 0, .. })) && records.compacted() == 0 {
            let first = history.row(0);
            if self.cluster.store.keys().any(|(key, _)| key.as_bytes() == first.key) {
                faults.remove(0);
            }
        }
        faults
    }
}
