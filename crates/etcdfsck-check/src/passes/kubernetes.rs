//! Every current value that an API server would read is well formed.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{Encoding, verify};
use etcdfsck_model::Member;
use etcdfsck_model::replay::State;
use etcdfsck_source::store::gardener::Change;
use rayon::prelude::*;

use super::in_backend;
use crate::catalogue::kubernetes as codes;
use crate::words::quote;
use crate::{Finding, Findings};

pub(crate) fn check(member: &Member<'_>, served: &State<'_>, findings: &mut Findings) {
    let prefixes = served.keys.kubernetes_prefixes();
    let mut owned: BTreeSet<&[u8]> = prefixes.iter().filter(|prefix| served.keys.has_cluster_under(prefix)).collect();
    if owned.is_empty() {
        return;
    }
    // Under `--etcd-prefix=/`, a key may as well be another program's.
    owned.retain(|prefix| !prefix.is_empty());
    let fault = |row: &Row<'_>| {
        let is_owned = || prefixes.parse(row.key).is_some_and(|key| owned.contains(key.prefix.as_bytes()));
        match verify(row.value) {
            Ok(Encoding::Other) if is_owned() => Some("it is neither protobuf, JSON, CBOR nor encrypted".to_owned()),
            Err(malformed) if Encoding::of(row.value).is_distinctive() || is_owned() => Some(malformed.to_string()),
            _ => None,
        }
    };
    let history = &member.backend.history;
    let stored = (0..history.rows().len())
        .into_par_iter()
        .filter(|position| history.is_live(*position))
        .map(|position| history.row(position));
    let unapplied = served.keys.written().par_iter().map(|(row, _)| *row);
    let is_current = |row: &Row<'_>| served.keys.get(row.key).is_some_and(|current| current.revision == row.revision);
    let faulty: Vec<_> = stored
        .chain(unapplied)
        .filter_map(|row| Some((row, fault(&row)?)))
        .filter(|(row, _)| is_current(row))
        .collect();
    for (row, why) in faulty {
        let message = format!("The API server cannot read {}: {why}", quote(row.key));
        let finding = in_backend(member, &codes::OBJECT_UNDECODABLE, message).revision(row.mod_revision).key(row.key);
        findings.push(Finding { offset: member.backend.offset_of(row.value), ..finding });
    }
}

/// Only values that say how they are encoded: a delta does not show whose its keys are.
pub(crate) fn check_delta(changes: &[Change], findings: &mut Findings) {
    let last_writes: BTreeMap<&[u8], &Change> = changes.iter().map(|change| (&change.key[..], change)).collect();
    for change in last_writes.into_values().filter(|change| Encoding::of(&change.value).is_distinctive()) {
        if let Err(why) = verify(&change.value) {
            let message = format!("The API server cannot read {}: {why}", quote(&change.key));
            let finding = Finding::new(&codes::OBJECT_UNDECODABLE, message);
            findings.push(finding.revision(change.mod_revision).key(&change.key));
        }
    }
}
