//! Takes a source's rows where `check --from` finds that they differ from the backend's.

use std::collections::BTreeMap;

use etcdfsck_check::words::{count, quote};
use etcdfsck_check::{Dispute, Ruling};

use super::case::{Account, Case};
use super::draft::Draft;
use crate::loss::{Loss, LossKind, LostKey};

/// Of the keys that a step names.
const KEYS_IN_A_STEP: usize = 5;

/// The disputes that single rows can settle, at most one for each revision.
pub(super) fn disputes<'a>(case: &Case<'a>) -> Vec<&'a Dispute> {
    let mut chosen = BTreeMap::new();
    for dispute in &case.diagnosis.disputes {
        // A voter that has diverged from a peer takes that peer's whole backend.
        let is_for_peers = case.diagnosis.sources[dispute.source].is_peer() && !case.member.is_sole_voter();
        match dispute.ruling {
            _ if is_for_peers => {}
            Ruling::SourceIsRight => _ = chosen.insert(dispute.revision, dispute),
            // Other damage comes first, since mending it may settle the matter without a guess.
            Ruling::Undecided if case.diagnosis.has_sound_backend() => {
                _ = chosen.entry(dispute.revision).or_insert(dispute)
            }
            Ruling::Undecided | Ruling::Forked | Ruling::BackendIsRight => {}
        }
    }
    chosen.into_values().collect()
}

pub(super) fn take_rows<'a>(
    case: &Case<'a>,
    disputes: &[&Dispute],
    draft: &Draft<'a>,
    account: &mut Account,
) -> Draft<'a> {
    let (mut rows, mut unproven) = (draft.history.rows().to_vec(), Vec::new());
    for (number, source) in case.diagnosis.sources.iter().enumerate() {
        let (theirs, mut keys) = (source.member().served().keys, Vec::new());
        for dispute in disputes.iter().filter(|dispute| dispute.source == number) {
            let row = theirs.versions(&dispute.key).into_iter().find(|row| row.revision == dispute.revision);
            let Some(row) = row.and_then(|row| case.arena.store(&row)) else { continue };
            let replaced = match draft.history.position_of(dispute.revision) {
                Some(position) => std::mem::replace(&mut rows[position], row).key(),
                None => {
                    rows.push(row);
                    row.key()
                }
            };
            if dispute.ruling == Ruling::Undecided {
                unproven.extend([replaced, row.key()]);
            }
            account.ruled_on.extend([replaced.to_vec(), row.key().to_vec()]);
            keys.push(quote(row.key()));
        }
        if !keys.is_empty() {
            let (taken, more) =
                (count(keys.len(), "key version"), if keys.len() > KEYS_IN_A_STEP { " and more" } else { "" });
            keys.truncate(KEYS_IN_A_STEP);
            account.steps.push(format!("Take {taken} from {}: {}{more}.", source.name(), keys.join(", ")));
            account.used.push(source.path().to_owned());
        }
    }
    unproven.sort_unstable();
    unproven.dedup();
    if !unproven.is_empty() {
        let message =
            "No WAL and no other copy shows that the source is right. This member's version of these keys is lost.";
        let keys = unproven.into_iter().map(|key| LostKey::new(key, None));
        account.unproven.push(Loss::new(LossKind::DisputedKeys, message).with_keys(keys));
    }
    rows.sort_by_key(|row| row.revision());
    draft.with_rows(rows)
}
