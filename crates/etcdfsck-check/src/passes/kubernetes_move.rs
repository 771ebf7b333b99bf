//! The traces that a copy or a restore leaves in Kubernetes data: keys without a lease, and a revision that fell back.

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::ObjectKey;
use etcdfsck_model::Member;
use etcdfsck_model::replay::State;

use super::in_backend;
use crate::Findings;
use crate::catalogue::migration::{NO_LEASE, STALE_CACHES};
use crate::words::{count, quote};

const KEYS_AS_EVIDENCE: usize = 10;

pub(crate) fn check(member: &Member<'_>, served: &State<'_>, findings: &mut Findings) {
    let rows = served.keys.never_expiring();
    let prefixes = served.keys.kubernetes_prefixes();
    let is_event = |row: &&Row<'_>| prefixes.parse(row.key).is_some_and(|key| key.resource == "events");
    let (events, servers): (Vec<&Row<'_>>, Vec<_>) = rows.iter().partition(is_event);
    if let Some(first) = servers.first().or(events.first()) {
        let message = format!(
            "There is no lease on {} and {}, such as {}",
            count(servers.len(), "API server record"),
            count(events.len(), "event"),
            quote(first.key)
        );
        let finding = in_backend(member, &NO_LEASE, message).detail("They will never expire.");
        findings.push(
            servers.iter().chain(&events).take(KEYS_AS_EVIDENCE).fold(finding, |finding, row| finding.key(row.key)),
        );
    }

    let noted =
        served.keys.get(ObjectKey::COMPACTION).and_then(|row| str::from_utf8(row.value).ok()?.parse::<i64>().ok());
    if let Some(seen) = noted.filter(|seen| *seen > served.keys.revision()) {
        let message = format!("Kubernetes has seen revision {seen}, but the store is at {}", served.keys.revision());
        findings.push(in_backend(member, &STALE_CACHES, message).expected(seen, served.keys.revision()));
    }
}
