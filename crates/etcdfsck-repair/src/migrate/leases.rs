//! Gives Kubernetes' short-lived keys the leases that a copy dropped.

use etcdfsck_check::words::count;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::Lease;

use crate::build::Contents;
use crate::plan::Plan;

/// The API server's own defaults, in seconds. One that is running renews its record well within the time.
const EVENT_TTL: i64 = 3600;
const SERVER_TTL: i64 = 15;

/// Writes each row again with a lease, as a put would.
pub(super) fn reattach<'a>(unleased: &[Row<'a>], contents: &mut Contents<'a>, plan: &mut Plan<'a>) {
    let prefixes = contents.keys.kubernetes_prefixes();
    let is_event = |row: &&Row<'_>| prefixes.parse(row.key).is_some_and(|key| key.resource == "events");
    let (events, servers): (Vec<&Row<'a>>, Vec<_>) = unleased.iter().partition(is_event);
    for (rows, noun, ttl) in [(servers, "API server record", SERVER_TTL), (events, "event", EVENT_TTL)] {
        // etcd's own IDs begin with the member's and the clock, so small ones are never handed out.
        let is_free =
            |id: &i64| !contents.records.leases.contains_key(id) && contents.keys.keys_of_lease(*id).is_empty();
        let Some(id) = (1..i64::MAX).find(is_free).filter(|_| !rows.is_empty()) else { continue };
        let main = contents.keys.revision().saturating_add(1);
        let leased = |(row, sub): (&&Row<'a>, i64)| Row {
            revision: Revision { main, sub },
            mod_revision: main,
            version: row.version.saturating_add(1),
            lease: id,
            ..**row
        };
        contents.keys.write(&rows.iter().zip(0..).map(leased).collect::<Vec<_>>(), 0);
        contents.records.leases.insert(id, Lease { id, ttl, remaining_ttl: 0 });
        plan.step(format!(
            "Attach {} to a new lease, which expires {ttl} s after etcd starts.",
            count(rows.len(), noun)
        ));
    }
}
