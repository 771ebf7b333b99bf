//! Committed writes that a peer's files prove, and that the log which goes on does not have.
//!
//! Writes that only an absent member may have are no loss of the edit: it takes nothing from any directory at hand.

use std::collections::BTreeSet;

use etcdfsck_check::Key;
use etcdfsck_check::words::{shown_path, span};
use etcdfsck_model::Member;
use etcdfsck_model::log::Logged;
use etcdfsck_model::replay::State;
use serde::{Deserialize, Serialize};

use crate::plan::{Loss, LostKey};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forfeit {
    message: String,
    /// Each with the revision of the value that it keeps, if it has one.
    keys: Vec<(Key, Option<i64>)>,
}

impl Forfeit {
    /// `entries` lead from `member`'s backend to `last`, where the log that goes on ends.
    pub fn find<'a>(
        member: &'a Member<'a>,
        entries: impl Iterator<Item = Logged<'a>>,
        last: u64,
        peers: &[Member<'_>],
    ) -> Option<Self> {
        let reach = |peer: &Member<'_>| peer.log.state.commit.max(peer.backend.records.consistent_index);
        let peer = peers.iter().max_by_key(|peer| reach(peer)).filter(|peer| reach(peer) > last)?;
        let mut kept = State::of(&member.backend, member.version);
        entries.for_each(|logged| drop(kept.apply(&logged)));
        let theirs = peer.served();
        let later = theirs.keys.rows().filter(|row| row.revision.main > kept.keys.revision());
        let keys: BTreeSet<_> = later.map(|row| row.key).collect();
        let fate = |key: &[u8]| (Key(key.to_vec()), kept.keys.get(key).map(|row| row.mod_revision));
        let message = format!(
            "{} has committed {}, which no log at hand still holds. To keep what its backend has, make that member \
             the sole one instead.",
            shown_path(peer.files.path()),
            span("entry", "entries", last.saturating_add(1), reach(peer))
        );
        Some(Self { message, keys: keys.into_iter().map(fate).collect() })
    }

    pub fn loss(&self) -> Loss {
        let keys = self.keys.iter().map(|(key, kept)| LostKey { key: key.0.clone(), falls_back_to: *kept });
        Loss { keys: keys.collect(), ..Loss::new(&self.message) }
    }
}
