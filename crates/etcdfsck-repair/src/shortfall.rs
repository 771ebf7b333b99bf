//! Words all that a salvaged backend leaves open as losses, and adds what the audit finds beyond that.

use std::collections::BTreeSet;

use etcdfsck_check::Key;
use etcdfsck_check::words::{count, span};
use etcdfsck_model::Member;
use etcdfsck_model::backend::History;
use etcdfsck_model::salvage::{BaseOrigin, Candidate, Doubt, Evidence, Salvaged, unaccounted};

use crate::loss::{Loss, LossKind, LostKey, RevisionRange};

/// Of the stretches of entries that a message lists.
const GAPS_IN_A_MESSAGE: usize = 3;

/// All in which a salvaged backend may differ from the member's last state.
pub(crate) fn losses(member: &Member<'_>, evidence: &Evidence<'_>, salvaged: &Salvaged<'_>) -> Vec<Loss> {
    let Salvaged { history, open, .. } = salvaged;
    let keys_in = |doubt: Doubt| -> Vec<LostKey> {
        let keys = open.keys.iter().filter(|(_, found)| **found == doubt);
        keys.map(|(key, _)| lost_key(member, history, key, doubt)).collect()
    };
    let mut losses = Vec::from_iter(lost_rows(salvaged, keys_in(Doubt::Torn)));
    for (doubt, kind, message) in [
        (
            Doubt::Unproven,
            LossKind::UnprovenKeys,
            "Nothing confirms that these keys have the same revision and value as before.",
        ),
        (Doubt::Disputed, LossKind::DisputedKeys, "Two copies of these keys differ, and nothing shows which is right."),
        (
            Doubt::MaybeDeleted,
            LossKind::RevivedKeys,
            "These keys are kept as they were at an earlier time. If a key was changed or deleted after that, the \
             change or deletion is undone.",
        ),
        (
            Doubt::AfterLostWrites,
            LossKind::InexactReplay,
            "These keys keep changes that were made after the lost writes. Those changes are now applied to different \
             data than they originally were.",
        ),
    ] {
        let keys = keys_in(doubt);
        if !keys.is_empty() {
            losses.push(Loss::new(kind, message).with_keys(keys));
        }
    }
    let candidate = Candidate { history, records: &salvaged.records, foundation: None };
    let mut unnamed: BTreeSet<Vec<u8>> = unaccounted(&member.log, evidence, candidate);
    unnamed.retain(|key| !open.keys.contains_key(key.as_slice()));
    if !unnamed.is_empty() {
        let message = "A db page or a WAL entry differs from the result in these keys, and nothing explains why.";
        let keys = unnamed.iter().map(|key| lost_key(member, history, key, Doubt::Unproven));
        losses.push(Loss::new(LossKind::UnaccountedKeys, message).with_keys(keys));
    }
    losses.extend(lost_records(salvaged));
    if open.has_unproven_records {
        let message = "Leases, users and roles come from a copy, and nothing shows that this copy has the same history \
                       as this member.";
        losses.push(Loss::new(LossKind::Records, message));
    }
    if !open.recounted.is_empty() {
        let message = format!(
            "The revisions and version of {} are estimates. The values are right.",
            count(open.recounted.len(), "key")
        );
        let recounted_keys = open.recounted.iter().map(|key| Key(key.to_vec())).collect();
        losses.push(Loss { recounted_keys, ..Loss::new(LossKind::Counters, message) });
    }
    if let Some(point) = open.history_cut {
        let message = format!("Old versions up to revision {point} are compacted, because that history is incomplete.");
        losses.push(Loss::new(LossKind::History, message));
    }
    losses
}

fn lost_rows(salvaged: &Salvaged<'_>, torn: Vec<LostKey>) -> Option<Loss> {
    let holes = &salvaged.open.holes;
    if holes.is_empty() {
        let message = "The last value of these keys is destroyed.";
        return (!torn.is_empty()).then(|| Loss::new(LossKind::Rows, message).with_keys(torn));
    }
    let is_open_ended = holes.last().is_some_and(|hole| *hole.end() == i64::MAX);
    let message = format!(
        "No intact copy is left of the key versions of these revisions{}. Keys that were last written in these \
         revisions may be gone or have an older value. Keys that were deleted in them may be back.",
        if is_open_ended { ", or of any later revision" } else { "" }
    );
    let kind = if is_open_ended { LossKind::NewestRows } else { LossKind::Rows };
    let revisions = holes.iter().map(|hole| RevisionRange { first: *hole.start(), last: *hole.end() }).collect();
    Some(Loss { revisions, ..Loss::new(kind, message).with_keys(torn) })
}

fn lost_records(salvaged: &Salvaged<'_>) -> Option<Loss> {
    if salvaged.base.origin == BaseOrigin::Remains {
        let message = "Not all leases, alarms, users and roles could be read. Those that are not in the WAL are gone.";
        return Some(Loss::new(LossKind::Records, message));
    }
    let gaps = &salvaged.open.entries;
    let mut spans: Vec<_> =
        gaps.iter().take(GAPS_IN_A_MESSAGE).map(|gap| span("entry", "entries", gap.start(), gap.end())).collect();
    if gaps.len() > GAPS_IN_A_MESSAGE {
        spans.push(count(gaps.len() - GAPS_IN_A_MESSAGE, "more gap"));
    }
    let message = format!(
        "No intact db commit and no WAL file has {}. Their changes to leases, users and members are lost. Any write \
         that left no key version in the db is lost too.",
        spans.join(" and ")
    );
    (!gaps.is_empty()).then(|| Loss::new(LossKind::Entries, message).with_entries(gaps.iter().cloned()))
}

fn lost_key(member: &Member<'_>, history: &History<'_>, key: &[u8], doubt: Doubt) -> LostKey {
    let (before, after) = (member.backend.history.newest(key), history.newest(key));
    // A key that keeps the row which the member serves now does not fall back.
    if doubt != Doubt::Torn && member.backend.is_whole() && before.is_some() && before == after {
        return LostKey { unchanged: true, ..LostKey::new(key, None) };
    }
    LostKey::new(key, after.filter(|row| !row.tombstone).map(|row| row.revision.main))
}
