//! How the data of two members differs, beyond what lag and compaction explain.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::Row;
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_model::{Auth, Pair, pair_rows};

use crate::words::quote;

/// Each member raises a short lease to one and a half of its own election time-outs, of at most 50 s.
const HIGHEST_MINIMUM_TTL: i64 = 75;

#[derive(Clone, Debug, Default)]
pub struct Difference {
    /// The oldest revision at which rows differ; an older one may have been compacted away.
    pub first_revision: Option<i64>,
    /// The keys whose rows differ at that revision.
    pub first_keys: Vec<Vec<u8>>,
    /// The keys that a client would read differently, not counting revision numbers.
    pub keys: Vec<Vec<u8>>,
    /// What differs outside the keys, such as `lease 694d7a1b`.
    pub records: Vec<String>,
}

/// How closely two states are known to correspond.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alignment {
    /// One may be behind the other.
    None,
    /// The same, but equal auth revisions stand for equal users and roles.
    Running,
    /// Neither can have a revision that the other lacks.
    Keys,
    /// Both have applied the whole log.
    Everything,
}

impl Difference {
    pub(super) fn between(left: &State<'_>, right: &State<'_>, alignment: Alignment) -> Option<Self> {
        let revisions = (left.keys.revision(), right.keys.revision());
        let may_lag = matches!(alignment, Alignment::None | Alignment::Running);
        let top = if may_lag { revisions.0.min(revisions.1) } else { i64::MAX };
        let mut difference = Self::in_rows(&left.keys, &right.keys, top);
        if !may_lag && revisions.0 != revisions.1 {
            difference.first_revision.get_or_insert(revisions.0.min(revisions.1).saturating_add(1));
        }
        if alignment == Alignment::Everything {
            difference.records = differing_records(left, right);
        } else if alignment == Alignment::Running && left.auth.revision == right.auth.revision {
            difference.records = differing_accounts(&left.auth, &right.auth);
        }
        (difference.first_revision.is_some() || !difference.records.is_empty()).then_some(difference)
    }

    fn in_rows(left: &Keyspace<'_>, right: &Keyspace<'_>, top: i64) -> Self {
        let floor = left.compacted().max(right.compacted());
        let [left, right] = [left.clone(), right.clone()].map(|mut keys| {
            keys.compact(floor);
            keys
        });
        // Releases differ on whether a tombstone at the compaction point stays.
        let is_compared = |row: &Row<'_>| !(row.tombstone && row.revision.main <= floor);
        let [ours, theirs] =
            [&left, &right].map(|keys| keys.rows().take_while(move |row| row.revision.main <= top).filter(is_compared));
        let (mut difference, mut touched) = (Self::default(), BTreeSet::new());
        for pair in pair_rows(ours, theirs) {
            // A member that has not reached the other's compaction point still has rows that were superseded since.
            let rows = match pair {
                Pair::Differing { ours, theirs } => vec![ours, theirs],
                Pair::OnlyOurs(row) if left.revision() >= floor => vec![row],
                Pair::OnlyTheirs(row) if right.revision() >= floor => vec![row],
                _ => continue,
            };
            for row in rows {
                if *difference.first_revision.get_or_insert(row.revision.main) == row.revision.main {
                    difference.first_keys.push(row.key.to_vec());
                }
                touched.insert(row.key);
            }
        }
        difference.first_keys.sort();
        difference.first_keys.dedup();
        let reads_differently = |key: &&[u8]| {
            let [our, their] = [&left, &right].map(|keys| keys.get_at(key, top).map(|row| (row.value, row.lease)));
            our != their
        };
        difference.keys = touched.into_iter().filter(reads_differently).map(<[u8]>::to_vec).collect();
        difference
    }
}

/// Leaves out what healthy members disagree on: the time that a lease has left, and the auth revision.
fn differing_records(left: &State<'_>, right: &State<'_>) -> Vec<String> {
    let leases = differing(&left.leases, &right.leases, |our, their| {
        our.ttl == their.ttl || our.ttl.max(their.ttl) <= HIGHEST_MINIMUM_TTL
    })
    .map(|id| format!("lease {id:x}"));
    let alarms = left.alarms.symmetric_difference(&right.alarms);
    let alarms = alarms.map(|alarm| format!("the {} alarm of {:x}", alarm.name(), alarm.member_id));
    let switch = (left.auth.enabled != right.auth.enabled).then(|| "whether authentication is on".to_owned());
    leases.chain(alarms).chain(switch).chain(differing_accounts(&left.auth, &right.auth)).collect()
}

fn differing_accounts(ours: &Auth, theirs: &Auth) -> Vec<String> {
    let users = differing(&ours.users, &theirs.users, |our, their| {
        our.roles == their.roles && !has_decayed(&our.password, &their.password)
    });
    let roles = differing(&ours.roles, &theirs.roles, |our, their| {
        our.permissions.iter().collect::<BTreeSet<_>>() == their.permissions.iter().collect()
    });
    users.map(|name| format!("user {}", quote(name))).chain(roles.map(|name| format!("role {}", quote(name)))).collect()
}

/// Up to 3.4 each member hashed a password with a salt of its own, so only a near miss shows damage.
fn has_decayed(ours: &[u8], theirs: &[u8]) -> bool {
    ours.len() == theirs.len() && (1..=8).contains(&ours.iter().zip(theirs).filter(|(our, their)| our != their).count())
}

fn differing<'m, K: Ord, V>(
    left: &'m BTreeMap<K, V>,
    right: &'m BTreeMap<K, V>,
    agree: impl Fn(&V, &V) -> bool,
) -> impl Iterator<Item = &'m K> {
    let changed = left.iter().filter(move |(key, our)| right.get(key).is_none_or(|their| !agree(our, their)));
    changed.map(|(key, _)| key).chain(right.keys().filter(|key| !left.contains_key(key)))
}
