//! Takes the backend that the evidence allows, and turns all that it leaves open into losses.

use std::collections::BTreeSet;

use etcdfsck_check::Key;
use etcdfsck_check::words::{count, span};
use etcdfsck_model::backend::History;
use etcdfsck_model::salvage::{BaseOrigin, Candidate, Doubt, Evidence, OtherBackend, Salvaged, unaccounted};
use etcdfsck_model::{End, Member};

use super::case::{Account, Case};
use super::draft::Draft;
use super::sources::Source;
use crate::loss::{Loss, LossKind, LostKey, RevisionRange};

/// Of the stretches of entries that a message lists.
const GAPS_IN_A_MESSAGE: usize = 3;

pub(super) fn from_evidence<'a>(
    case: &Case<'a>,
    mut evidence: Evidence<'a>,
    mut sources: Vec<Source<'a>>,
    mut others: Vec<OtherBackend<'a>>,
    account: &mut Account,
) -> Draft<'a> {
    let member = case.member;
    let mut salvaged = Salvaged::from(member, &evidence, &others, case.arena);
    while let Some(refuted) = salvaged.tally.refuted.pop_last() {
        others.remove(refuted);
        account
            .notes
            .push(format!("{} is left out: the log wrote other rows than it has.", sources.remove(refuted).name));
        evidence = Evidence::gather(member, &others, case.arena);
        salvaged = Salvaged::from(member, &evidence, &others, case.arena);
    }
    tell_origins(&salvaged, &sources, account);
    account.losses.extend(losses(member, &evidence, &salvaged));
    if salvaged.open.outruns_log && case.end != End::Lost {
        let message = "The backend's pages hold writes from after the last entry, so the log has lost its end. Those \
                       are kept. How many more there were cannot be known.";
        account.losses.push(Loss::new(LossKind::LogEnd, message));
    }
    Draft::of_salvaged(&salvaged, member)
}

fn tell_origins(salvaged: &Salvaged<'_>, sources: &[Source<'_>], account: &mut Account) {
    let tally = &salvaged.tally;
    let mut origins = vec![
        (tally.from_tree, "its tree"),
        (tally.from_loose_pages, "pages that the tree does not lead to"),
        (tally.from_log, "the log"),
    ];
    origins.extend(tally.from_others.iter().map(|(number, rows)| (*rows, sources[*number].name.as_str())));
    for (rows, origin) in origins.into_iter().filter(|(rows, _)| *rows > 0) {
        account.steps.push(format!("Take {} from {origin}.", count(rows, "row")));
    }
    if let BaseOrigin::Other(number) = salvaged.base.origin {
        account.steps.push(format!("Take leases, users and members from {}.", sources[number].name));
    }
    if salvaged.open.stand_in_leases > 0 {
        let leases = count(salvaged.open.stand_in_leases, "lease");
        account.steps.push(format!("Grant {leases} again, for an hour, that keys still name."));
    }
    account.used.extend(tally.tied.iter().map(|number| sources[*number].path.to_owned()));
}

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
            "The revision or value of these keys cannot be shown to be what it was.",
        ),
        (Doubt::Disputed, LossKind::DisputedKeys, "Two copies of these keys differ, and nothing shows which is right."),
        (
            Doubt::MaybeDeleted,
            LossKind::RevivedKeys,
            "These keys are kept as they were at an earlier time. If one was changed or deleted since, that is undone.",
        ),
        (
            Doubt::AfterLostWrites,
            LossKind::InexactReplay,
            "These keys keep changes that came after the lost writes, and so meet another state than they first did.",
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
        let message = "A page or an entry has these keys otherwise than the result, and nothing explains why.";
        let keys = unnamed.iter().map(|key| lost_key(member, history, key, Doubt::Unproven));
        losses.push(Loss::new(LossKind::UnaccountedKeys, message).with_keys(keys));
    }
    losses.extend(lost_records(salvaged));
    if !open.recounted.is_empty() {
        let message = format!(
            "The version and creation revision of {} are estimates. Value and last revision are right.",
            count(open.recounted.len(), "key")
        );
        let recounted_keys = open.recounted.iter().map(|key| Key(key.to_vec())).collect();
        losses.push(Loss { recounted_keys, ..Loss::new(LossKind::Counters, message) });
    }
    if let Some(point) = open.history_cut {
        let message = format!("Old versions up to revision {point} are compacted, as that history is incomplete.");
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
        "No whole copy is left of the rows of these revisions{}. Keys last written there may be gone or have an older value, and a key \
         deleted there may be back.",
        if is_open_ended { ", nor of any after them" } else { "" }
    );
    let kind = if is_open_ended { LossKind::NewestRows } else { LossKind::Rows };
    let revisions = holes.iter().map(|hole| RevisionRange { first: *hole.start(), last: *hole.end() }).collect();
    Some(Loss { revisions, ..Loss::new(kind, message).with_keys(torn) })
}

fn lost_records(salvaged: &Salvaged<'_>) -> Option<Loss> {
    if salvaged.base.origin == BaseOrigin::Remains {
        let message =
            "Leases, alarms, users and roles could not all be read; those that the log does not hold are gone.";
        return Some(Loss::new(LossKind::Records, message));
    }
    let gaps = &salvaged.open.entries;
    let mut spans: Vec<_> =
        gaps.iter().take(GAPS_IN_A_MESSAGE).map(|gap| span("entry", "entries", gap.start(), gap.end())).collect();
    if gaps.len() > GAPS_IN_A_MESSAGE {
        spans.push(count(gaps.len() - GAPS_IN_A_MESSAGE, "further gap"));
    }
    let message = format!(
        "Neither a whole commit nor the log has {}. What they did to leases, users and members is lost, as is any write \
         that left no row.",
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
