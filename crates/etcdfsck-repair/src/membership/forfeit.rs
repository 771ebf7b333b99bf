//! Committed writes that a peer's files prove, and that the log which goes on does not have.
//!
//! Writes that only an absent member may have are no loss of the edit: it takes nothing from any directory at hand.

use std::collections::BTreeSet;

use etcdfsck_check::words::{shown_path, span};
use etcdfsck_check::{Key, Source};
use etcdfsck_model::Member;
use etcdfsck_model::log::Logged;
use etcdfsck_model::replay::State;
use serde::{Deserialize, Serialize};

use crate::loss::{Loss, LossKind, LostKey};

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
        witnesses: &[&Source<'_>],
    ) -> Option<Self> {
        let reach = |peer: &Member<'_>| peer.log.state.commit.max(peer.backend.records.consistent_index);
        let peer = witnesses
            .iter()
            .map(|source| source.member())
            .max_by_key(|peer| reach(peer))
            .filter(|peer| reach(peer) > last)?;
        let mut kept = State::of(&member.backend, member.version);
        kept.apply_all(entries);
        let theirs = peer.served();
        let later = theirs.keys.rows().filter(|row| row.revision.main > kept.keys.revision());
        let keys: BTreeSet<_> = later.map(|row| row.key).collect();
        let fate = |key: &[u8]| (Key(key.to_vec()), kept.keys.get(key).map(|row| row.mod_revision));
        let message = format!(
            "{} has committed {}, which none of the given WALs still has. To keep what its db has, {} instead.",
            shown_path(&peer.files.name),
            span("entry", "entries", last.saturating_add(1), reach(peer)),
            if peer.id().is_some() { "run `etcdfsck member solo` on that member" } else { "restore it" }
        );
        Some(Self { message, keys: keys.into_iter().map(fate).collect() })
    }

    pub fn loss(&self) -> Loss {
        let keys = self.keys.iter().map(|(key, kept)| LostKey::new(&key.0, *kept));
        Loss::new(LossKind::NewerCopy, &self.message).with_keys(keys)
    }
}
