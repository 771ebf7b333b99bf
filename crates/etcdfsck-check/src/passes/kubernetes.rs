//! Every current value that an API server would read is well formed.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{Encoding, Keyring, Prefixes, verify};
use etcdfsck_model::Member;
use etcdfsck_model::replay::State;
use etcdfsck_source::store::gardener::Change;
use rayon::prelude::*;

use super::encryption::{self, Stored};
use super::in_backend;
use crate::catalogue::kubernetes as codes;
use crate::words::quote;
use crate::{Finding, Findings, Readability, Severity};

/// With a `keyring`, the question is whether the API server will work, so whatever it cannot read is an error.
pub(crate) fn check(
    member: &Member<'_>,
    served: &State<'_>,
    keyring: Option<&Keyring>,
    findings: &mut Findings,
) -> Option<Readability> {
    let prefixes = served.keys.kubernetes_prefixes();
    let malformed = malformed(member, served, &prefixes);
    let undecodable = malformed.len();
    findings.extend(malformed.into_iter().map(|finding| weigh(finding, keyring)));
    let keyring = keyring?;
    let all = Vec::from_iter(served.keys.live().map(|row| Stored { key: row.key, value: row.value }));
    let tried = encryption::check(&all, &prefixes, keyring, findings);
    Some(Readability { objects: tried.objects + undecodable, unreadable: tried.unreadable + undecodable, ..tried })
}

fn weigh(finding: Finding, keyring: Option<&Keyring>) -> Finding {
    if keyring.is_some() { finding.severity(Severity::Error) } else { finding }
}

fn malformed(member: &Member<'_>, served: &State<'_>, prefixes: &Prefixes) -> Vec<Finding> {
    let mut owned: BTreeSet<&[u8]> = prefixes.iter().filter(|prefix| served.keys.has_cluster_under(prefix)).collect();
    if owned.is_empty() {
        return Vec::new();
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
    let stored = history.par_rows(|position| history.is_live(position));
    let unapplied = served.keys.written().par_iter().map(|(row, _)| *row);
    let is_current = |row: &Row<'_>| served.keys.get(row.key).is_some_and(|current| current.revision == row.revision);
    let faulty: Vec<_> = stored
        .chain(unapplied)
        .filter_map(|row| Some((row, fault(&row)?)))
        .filter(|(row, _)| is_current(row))
        .collect();
    let mut findings = Vec::new();
    for (row, why) in faulty {
        let message = format!("The API server cannot read {}: {why}", quote(row.key));
        let finding = in_backend(member, &codes::OBJECT_UNDECODABLE, message).revision(row.mod_revision).key(row.key);
        findings.push(Finding { offset: member.backend.offset_of(row.value), ..finding });
    }
    findings
}

/// Only values that say how they are encoded: a delta does not show whose its keys are.
pub(crate) fn check_delta(changes: &[Change], keyring: Option<&Keyring>, findings: &mut Findings) {
    let last_writes: BTreeMap<&[u8], &Change> = changes.iter().map(|change| (&change.key[..], change)).collect();
    for change in last_writes.values().filter(|change| Encoding::of(&change.value).is_distinctive()) {
        if let Err(why) = verify(&change.value) {
            let message = format!("The API server cannot read {}: {why}", quote(&change.key));
            let finding = Finding::new(&codes::OBJECT_UNDECODABLE, message);
            findings.push(weigh(finding.revision(change.mod_revision).key(&change.key), keyring));
        }
    }
    if let Some(keyring) = keyring {
        let all = Vec::from_iter(last_writes.values().map(|change| Stored { key: &change.key, value: &change.value }));
        encryption::check(&all, &Prefixes::default(), keyring, findings);
    }
}
