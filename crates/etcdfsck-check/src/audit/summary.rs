//! Boiling a backup down to what the comparisons need.

use std::collections::BTreeSet;

use etcdfsck_kube::{Encoding, Provider};
use etcdfsck_model::Member;
use etcdfsck_source::store::gardener::Change;

use super::Summary;
use crate::Hex;
use crate::words::escape;

/// A cluster has a few keys; values that only look encrypted must not fill the report.
const MAX_KEY_NAMES: usize = 64;

impl Summary {
    pub(super) fn of_member(member: &Member<'_>) -> Self {
        let state = member.served();
        let (mut keys, mut leased, mut names) = (0, 0, KeyNames::default());
        for row in state.keys.live() {
            keys += 1;
            leased += u64::from(row.lease != 0);
            names.note(row.value);
        }
        for (_, node) in member.cluster.store.keys() {
            keys += 1;
            leased += u64::from(node.expires.is_some());
        }
        Self {
            revision: state.keys.revision(),
            first_revision: None,
            keys: Some(keys),
            leased_keys: Some(leased),
            raft_index: Some(state.index.max(member.committed())),
            etcd_version: Some(format!("{}.{}", member.version.major, member.version.minor)),
            member_ids: member.membership().members.keys().map(|id| Hex(*id).to_string()).collect(),
            encryption_keys: names.into_text(),
        }
    }

    pub(super) fn of_delta(changes: &[Change]) -> Self {
        let mut names = KeyNames::default();
        changes.iter().for_each(|change| names.note(&change.value));
        Self {
            revision: changes.last().map_or(0, |change| change.mod_revision),
            first_revision: changes.first().map(|change| change.mod_revision),
            encryption_keys: names.into_text(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
struct KeyNames<'a>(BTreeSet<(Provider, &'a [u8])>);

impl<'a> KeyNames<'a> {
    fn note(&mut self, value: &'a [u8]) {
        if let Encoding::Encrypted(encrypted) = Encoding::of(value)
            && self.0.len() < MAX_KEY_NAMES
        {
            self.0.insert((encrypted.provider, encrypted.key_name));
        }
    }

    fn into_text(self) -> BTreeSet<String> {
        self.0.into_iter().map(|(provider, name)| format!("{provider}:{}", escape(name))).collect()
    }
}
