//! Collects the facts from a member, and from what a running one tells.

use std::collections::BTreeMap;
use std::path::Path;

use etcdfsck_check::Hex;
use etcdfsck_check::json::named;
use etcdfsck_check::view::{View, join, missing_from_log};
use etcdfsck_format::schema::{Role, User, bucket};
use etcdfsck_kube::Encoding;
use etcdfsck_model::Member;
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_source::{Endpoint, Kind};

use super::facts::*;
use crate::documents::members::ListedMember;
use crate::look::fields::{Access, AlarmKind};

/// `revision` is the one to hash at; 0 for the current one.
pub fn inspect<'a>(path: &Path, revision: i64, member: &'a Member<'a>, view: &'a View<'a>) -> Inspection<'a> {
    let (backend, log, state) = (&member.backend, &member.log, &view.state);
    let records = &backend.records;
    let stored = State::of(backend, member.version).keys;
    let is_same = backend.is_whole()
        && (stored.revision(), stored.compacted()) == (state.keys.revision(), state.keys.compacted());
    let (snapshot_status, (hashkv, served_hashkv)) = rayon::join(
        || backend.is_whole().then(|| status(member, &stored)),
        || {
            let of_file = backend.is_whole().then(|| hash_kv(&stored, revision)).flatten();
            let can_be_hashed = member.version.has_backend() && view.has_all_keys();
            (of_file, if is_same { of_file } else { can_be_hashed.then(|| hash_kv(&state.keys, revision)).flatten() })
        },
    );
    let is_damaged = member.backend_file.is_some() && !backend.is_whole();
    let hidden = is_damaged
        .then(|| "the db is damaged, so its hashes cannot be computed".into())
        .into_iter()
        .chain(view.revision(revision).err());
    let membership = member.membership();
    Inspection {
        path: path.display().to_string(),
        kind: member.files.kind,
        cluster_id: log.identity.map(|identity| Hex(identity.cluster_id)),
        member_id: member.id().map(Hex),
        assumed_version: member.version.to_string(),
        cluster_version: membership
            .cluster_version
            .or(records.membership.cluster_version)
            .map(|version| version.to_string()),
        storage_version: records.storage_version.map(|version| version.to_string()),
        downgrade_to: records
            .downgrade
            .as_ref()
            .filter(|downgrade| downgrade.enabled)
            .map(|downgrade| downgrade.target_version.as_str()),
        log: (!log.scans.is_empty()).then(|| LogFacts {
            segments: log.scans.len(),
            first_index: log.first_index(),
            snapshot_index: log.snapshot_index(),
            commit_index: log.state.commit,
            last_index: log.last_index(),
            term: log.state.term,
            vote: (log.state.vote != 0).then_some(Hex(log.state.vote)),
        }),
        consistent_index: backend.meta.map(|_| records.consistent_index),
        revision: state.keys.revision(),
        compact_revision: state.keys.compacted(),
        keys: state.keys.count(),
        v2_keys: member.cluster.store.keys().count(),
        snapshot_status,
        hashkv,
        served_hashkv,
        at: None,
        removed_members: membership.removed.iter().copied().map(Hex).collect(),
        members: ListedMember::all_of(&membership),
        leases: (state.leases.values())
            .map(|lease| LeaseFacts {
                id: Hex(lease.id.cast_unsigned()),
                ttl: lease.ttl,
                keys: state.keys.keys_of_lease(lease.id).len(),
            })
            .collect(),
        auth_enabled: state.auth.enabled,
        auth_revision: state.auth.revision,
        users: state.auth.users.values().map(UserFacts::of).collect(),
        roles: state.auth.roles.values().map(RoleFacts::of).collect(),
        alarms: state
            .alarms
            .iter()
            .map(|alarm| AlarmFacts { alarm: AlarmKind::of(alarm), member_id: Hex(alarm.member_id) })
            .collect(),
        encryption: encryption(&state.keys),
        missing: join([view.missing(0..=i64::MAX), view.missing_v2(), missing_from_log(member), hidden.collect()]),
    }
}

fn status(member: &Member<'_>, stored: &Keyspace<'_>) -> Status {
    let (backend, history) = (&member.backend, &member.backend.history);
    let rows = history.rows().len()
        + backend.buckets.iter().filter(|(name, _)| **name != bucket::KEY).map(|(_, rows)| rows.len()).sum::<usize>();
    // etcdutl takes the empty row of a revision bump for a key.
    let live_keys = stored.count() + usize::from(history.rows().iter().any(|row| row.is_bump()));
    Status {
        hash: backend.status_hash(),
        revision: history.rows().last().map_or(0, |row| row.main()),
        total_key: if member.version.series() >= (3, 6) { live_keys } else { rows },
        total_size: backend.size(),
        version: backend
            .records
            .storage_version
            .map(|version| format!("{}.{}.0", version.major, version.minor))
            .unwrap_or_default(),
        rows,
        live_keys,
    }
}

fn hash_kv(keys: &Keyspace<'_>, asked: i64) -> Option<HashKv> {
    let hash_revision = if asked == 0 { keys.revision() } else { asked };
    let compact_revision = if keys.compacted() == 0 { -1 } else { keys.compacted() };
    Some(HashKv { hash: keys.hash_kv(hash_revision)?, hash_revision, compact_revision })
}

fn encryption(keys: &Keyspace<'_>) -> Vec<EncryptionFacts> {
    let mut counts = BTreeMap::new();
    for row in keys.live() {
        if let Encoding::Encrypted(encrypted) = Encoding::of(row.value) {
            *counts.entry((encrypted.provider, encrypted.key_name)).or_default() += 1;
        }
    }
    counts
        .into_iter()
        .map(|((provider, name), values)| EncryptionFacts {
            provider: provider.to_string(),
            key_name: text(name),
            values,
        })
        .collect()
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl UserFacts {
    fn of(user: &User) -> Self {
        Self { name: text(&user.name), roles: user.roles.iter().map(|role| text(role)).collect() }
    }
}

impl<'a> RoleFacts<'a> {
    fn of(role: &'a Role) -> Self {
        let permissions = role.permissions.iter().map(|permission| PermissionFacts {
            access: Access::of(permission),
            key: named::Key(&permission.key),
            range_end: named::RangeEnd(&permission.range_end),
        });
        Self { name: text(&role.name), permissions: permissions.collect() }
    }
}

impl Inspection<'_> {
    /// Adds what a running member tells and its backend does not.
    pub fn add_live(&mut self, endpoint: &Endpoint) {
        self.kind = Kind::Endpoint;
        self.cluster_id = Some(Hex(endpoint.cluster_id));
        self.member_id = Some(Hex(endpoint.member_id));
        self.assumed_version.clone_from(&endpoint.version);
        self.members = endpoint.members.iter().map(ListedMember::of).collect();
    }
}
