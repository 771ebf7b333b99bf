//! One side of a comparison, whether it lies on disk or answers over the network.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::{KeyRange, Row};
use etcdfsck_format::schema::{Alarm, Lease, MemberRecord, Role, User};
use etcdfsck_model::Member;
use etcdfsck_model::cluster::V2Store;
use etcdfsck_model::replay::{Keyspace, State};
use sha2::{Digest, Sha256};

use crate::Diagnosis;

/// Only a live side can fail to answer.
pub type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A value where it lies in a mapped file, or the digest of one that came over the network.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Bytes(&'a [u8]),
    Digest([u8; 32]),
}

impl Value<'_> {
    pub fn digest_of(bytes: &[u8]) -> Value<'static> {
        Value::Digest(Sha256::digest(bytes).into())
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Bytes(left), Self::Bytes(right)) => left == right,
            (Self::Digest(left), Self::Digest(right)) => left == right,
            (Self::Bytes(bytes), digest) | (digest, Self::Bytes(bytes)) => Value::digest_of(bytes) == digest,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
    pub value: Value<'a>,
}

pub type Entries<'e, 'a> = &'e mut dyn Iterator<Item = Entry<'a>>;

/// A keyspace that can be read as it was at any revision that is not compacted.
pub trait Keys {
    /// Hands `visit` the live keys at `revision`, in order.
    fn scan(&self, revision: i64, visit: &mut dyn FnMut(Entries<'_, '_>) -> Fallible<()>) -> Fallible<()>;

    fn get(&self, key: &[u8], revision: i64) -> Fallible<Option<Vec<u8>>>;
}

pub struct Side<'a> {
    pub keys: &'a dyn Keys,
    pub key_count: u64,
    pub revision: i64,
    /// The oldest revision that can be read; 0 before the first compaction.
    pub compacted: i64,
    /// A backup records neither of these two.
    pub cluster_id: Option<u64>,
    pub raft_index: Option<u64>,
    pub is_born_from_restore: bool,
    /// Its log shows that it began without a key.
    pub is_born_empty: bool,
    pub members: Vec<MemberRecord>,
    /// TTLs by ID. A live 3.2 cannot list them.
    pub leases: Option<BTreeMap<i64, i64>>,
    /// Leases that keys name but that do not exist, so that those keys never expire.
    pub dangling_leases: BTreeSet<i64>,
    pub auth: Auth,
    pub alarms: BTreeSet<Alarm>,
    /// `None` for a live cluster.
    pub v2: Option<&'a V2Store>,
    /// Of a side that was read from files.
    pub diagnosis: Option<&'a Diagnosis<'a>>,
}

pub struct Auth {
    pub enabled: Option<bool>,
    /// Counts the changes to users and roles. A live cluster tells neither this nor password hashes.
    pub revision: Option<u64>,
    pub users: BTreeMap<Vec<u8>, User>,
    pub roles: BTreeMap<Vec<u8>, Role>,
}

impl<'a> Side<'a> {
    /// `served` is [`Member::served`].
    pub fn diagnosed(diagnosis: &'a Diagnosis<'a>, served: &'a State<'a>) -> Self {
        Self { diagnosis: Some(diagnosis), ..Self::stored(&diagnosis.member, served) }
    }

    pub(crate) fn stored(member: &'a Member<'a>, served: &'a State<'a>) -> Self {
        let named: BTreeSet<i64> = member.backend.history.leased().iter().map(|(lease, _)| *lease).collect();
        let is_dangling = |id: &i64| !served.leases.contains_key(id) && !served.keys.keys_of_lease(*id).is_empty();
        let has_known_ttl =
            |lease: &&Lease| member.files.deltas.is_none() || member.backend.records.leases.contains_key(&lease.id);
        let auth = &served.auth;
        Self {
            keys: &served.keys,
            key_count: served.keys.count() as u64,
            revision: served.keys.revision(),
            compacted: served.keys.compacted(),
            cluster_id: member.log.identity.map(|identity| identity.cluster_id),
            raft_index: member.log.identity.map(|_| member.committed()),
            is_born_from_restore: member.log.is_born_from_restore(),
            is_born_empty: member.has_log_from_birth(),
            members: member.membership().members.into_values().collect(),
            leases: Some(served.leases.values().filter(has_known_ttl).map(|lease| (lease.id, lease.ttl)).collect()),
            dangling_leases: named.into_iter().filter(is_dangling).collect(),
            auth: Auth {
                enabled: Some(auth.enabled),
                revision: Some(auth.revision),
                users: auth.users.clone(),
                roles: auth.roles.clone(),
            },
            alarms: served.alarms.clone(),
            v2: Some(&member.cluster.store),
            diagnosis: None,
        }
    }

    pub(super) fn retains(&self, revision: i64) -> bool {
        (self.compacted..=self.revision).contains(&revision)
    }
}

impl Keys for Keyspace<'_> {
    fn scan(&self, revision: i64, visit: &mut dyn FnMut(Entries<'_, '_>) -> Fallible<()>) -> Fallible<()> {
        visit(&mut self.range_at(KeyRange::ALL, revision).map(|row| {
            let Row { key, value, create_revision, mod_revision, version, lease, .. } = row;
            Entry { key, create_revision, mod_revision, version, lease, value: Value::Bytes(value) }
        }))
    }

    fn get(&self, key: &[u8], revision: i64) -> Fallible<Option<Vec<u8>>> {
        Ok(self.get_at(key, revision).map(|row| row.value.to_vec()))
    }
}

/// A v2 store read as v3 keys, which is what a v2 to v3 migration should make of it. A TTL stands as a lease.
impl Keys for V2Store {
    fn scan(&self, _revision: i64, visit: &mut dyn FnMut(Entries<'_, '_>) -> Fallible<()>) -> Fallible<()> {
        visit(&mut self.keys().map(|(key, node)| Entry {
            key: key.as_bytes(),
            create_revision: node.created_index.cast_signed(),
            mod_revision: node.modified_index.cast_signed(),
            version: 1,
            lease: node.expires.is_some().into(),
            value: Value::Bytes(node.value.as_deref().unwrap_or_default().as_bytes()),
        }))
    }

    fn get(&self, key: &[u8], _revision: i64) -> Fallible<Option<Vec<u8>>> {
        let node = self.nodes.get(&format!("/1{}", String::from_utf8_lossy(key)));
        Ok(node.and_then(|node| node.value.clone()).map(String::into_bytes))
    }
}

/// The same key on the two sides.
#[derive(Clone, Copy)]
pub(super) enum Pair<'a> {
    Both(Entry<'a>, Entry<'a>),
    OnlyOld(Entry<'a>),
    OnlyNew(Entry<'a>),
}

impl<'a> Pair<'a> {
    /// OLD's entry and NEW's.
    pub fn sides(self) -> (Option<Entry<'a>>, Option<Entry<'a>>) {
        match self {
            Self::Both(old, new) => (Some(old), Some(new)),
            Self::OnlyOld(old) => (Some(old), None),
            Self::OnlyNew(new) => (None, Some(new)),
        }
    }
}

/// Walks two keyspaces, each at its own revision, side by side.
pub(super) fn join(
    (old, old_revision): (&dyn Keys, i64),
    (new, new_revision): (&dyn Keys, i64),
    mut visit: impl FnMut(Pair<'_>) -> Fallible<()>,
) -> Fallible<()> {
    old.scan(old_revision, &mut |old| {
        new.scan(new_revision, &mut |new| {
            let (mut left, mut right) = (old.next(), new.next());
            loop {
                let pair = match (left, right) {
                    (Some(old), Some(new)) if old.key == new.key => Pair::Both(old, new),
                    (Some(old), Some(new)) if old.key < new.key => Pair::OnlyOld(old),
                    (Some(old), None) => Pair::OnlyOld(old),
                    (_, Some(new)) => Pair::OnlyNew(new),
                    (None, None) => return Ok(()),
                };
                visit(pair)?;
                if !matches!(pair, Pair::OnlyNew(_)) {
                    left = old.next();
                }
                if !matches!(pair, Pair::OnlyOld(_)) {
                    right = new.next();
                }
            }
        })
    })
}
