//! Values that are taken from one source while another has something else, and the member has no word in the matter.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_check::Source;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::Operation;
use etcdfsck_model::backend::History;
use etcdfsck_model::{Member, Pair, pair_rows};

use super::case::Case;
use crate::loss::{Loss, LossKind, LostKey};

/// Without it, the order of the arguments would decide, and the copy would then outvote the last right one.
pub(super) fn loss(case: &Case<'_>, result: &History<'_>) -> Option<Loss> {
    let sources = Vec::from_iter(case.diagnosis.sources.iter().filter(|source| source.has_usable_rows()));
    if sources.len() < 2 {
        return None;
    }
    let is_taken_and_current = |row: &Row<'_>| {
        let is_current = result.position_of(row.revision).is_some_and(|position| result.is_live(position));
        is_current && case.member.backend.history.position_of(row.revision).is_none()
    };
    let mut against = BTreeMap::<Revision, (Row<'_>, Vec<&Source<'_>>)>::new();
    for source in &sources {
        for pair in pair_rows(result.decoded(), source.member().backend.history.decoded()) {
            if let Pair::Differing { ours, .. } = pair
                && is_taken_and_current(&ours)
            {
                against.entry(ours.revision).or_insert((ours, Vec::new())).1.push(source);
            }
        }
    }
    against.retain(|_, (row, others)| sources.iter().filter(|source| has(source, row)).count() <= others.len());
    if against.is_empty() {
        return None;
    }

    let mut unlogged = BTreeSet::from_iter(against.values().map(|(row, _)| (row.key, row.value)));
    for member in sources.iter().map(|source| source.member()).chain([case.member]) {
        strike_logged(member, &mut unlogged);
    }
    against.retain(|_, (row, _)| unlogged.contains(&(row.key, row.value)));
    let others = BTreeSet::from_iter(against.values().flat_map(|(_, others)| others).map(|source| source.name()));
    let message = format!(
        "The sources differ in these keys, and no WAL and no majority shows that the chosen values are right. There \
         are different values in {}. Add another copy, or give --from only the copies that you trust.",
        Vec::from_iter(others).join(" and ")
    );
    let keys = unlogged.iter().map(|(key, _)| LostKey::new(key, None));
    (!unlogged.is_empty()).then(|| Loss::new(LossKind::DisputedKeys, message).with_keys(keys))
}

fn has(source: &Source<'_>, row: &Row<'_>) -> bool {
    let history = &source.member().backend.history;
    history.position_of(row.revision).is_some_and(|position| history.row(position) == *row)
}

/// Takes out the keys and values that a put in the log of `member` has.
fn strike_logged(member: &Member<'_>, pairs: &mut BTreeSet<(&[u8], &[u8])>) {
    let mut logged_pairs = BTreeSet::new();
    for logged in member.log.entries(1..=u64::MAX) {
        logged.request().unwrap_or_default().request.for_each_operation(|operation| {
            if let Operation::Put(put) = operation {
                logged_pairs.insert((put.key, put.value));
            }
        });
    }
    pairs.retain(|pair| !logged_pairs.contains(pair));
}
