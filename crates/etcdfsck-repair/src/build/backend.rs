//! A new backend, written from the model and never patched.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use etcdfsck_format::Message;
use etcdfsck_format::bolt::{Builder, Geometry};
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::{bucket, name};
use etcdfsck_model::backend::{Backend, Buckets, Records};
use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_model::{Member, Version};

use crate::files::write_behind::WriteBehind;
use crate::layout::Place;
use crate::plan::Plan;

/// etcd's default for `--bcrypt-cost`.
const BCRYPT_COST: u32 = 10;

type Bucket = BTreeMap<Vec<u8>, Vec<u8>>;

/// All that a backend holds. The compaction point is that of `keys`, and is written as finished.
#[derive(Clone)]
pub struct Contents<'a> {
    pub keys: Keyspace<'a>,
    pub records: Records,
    pub geometry: Geometry,
    /// The old backend's buckets, of which whatever `records` does not cover is carried over.
    pub carried: Buckets<'a>,
}

impl<'a> Contents<'a> {
    /// A backend as it is.
    pub fn of(backend: &'a Backend<'a>) -> Self {
        let keys = Keyspace::new(&backend.history, backend.revision(), backend.records.compacted());
        Self { keys, records: backend.records.clone(), geometry: backend.geometry(), carried: backend.buckets.clone() }
    }

    /// Moves on to `state`, which entries of `member`'s log lead to, with the members and term of that index.
    pub fn advance_to(&mut self, state: State<'a>, member: &Member<'_>) {
        let records = &mut self.records;
        if state.index != records.consistent_index {
            let before = Cluster::from_membership(records.consistent_index, records.membership.clone());
            let after = member.advance(before.clone(), state.index);
            if after.conf_state != before.conf_state && records.term.is_some() {
                records.conf_state =
                    Some(member.cluster_at(state.index).map_or(after.conf_state, |cluster| cluster.conf_state));
            }
            records.term = records.term.map(|term| member.log.term_at(state.index).unwrap_or(term));
            self.set_cluster_version(after.membership.cluster_version);
            self.records.membership = after.membership;
        }
        self.hold(state);
    }

    /// In a downgrade, etcd lowers the storage version once the cluster version has gone down.
    pub fn set_cluster_version(&mut self, version: Option<Version>) {
        let records = &mut self.records;
        if version.is_some() && version < records.membership.cluster_version {
            records.storage_version = version.filter(|version| !version.has_v2_store());
        }
        records.membership.cluster_version = version;
    }

    /// Takes all that `state` has, which leaves the members and the term as they are.
    pub fn hold(&mut self, state: State<'a>) {
        let records = &mut self.records;
        (records.consistent_index, records.leases, records.alarms, records.auth) =
            (state.index, state.leases, state.alarms, state.auth);
        records.downgrade = state.downgrade;
        self.keys = state.keys;
    }

    /// Raises the revision and compacts all before it, so that clients that cached by revision must list again.
    /// No log entry explains that, so the log has to be rebased with it.
    pub fn bump_revision(&mut self, by: i64) {
        let revision = self.keys.revision().saturating_add(by);
        self.keys.write(&[Row::bump(revision)], 0);
        self.keys.compact(revision);
    }

    /// Makes it a file that etcd can open on this machine. Gives a step if it was not.
    pub fn convert_byte_order(&mut self) -> Option<String> {
        if self.geometry.is_native() {
            return None;
        }
        self.geometry = self.geometry.to_native();
        let order = if self.geometry.big_endian { "big" } else { "little" };
        Some(format!("The new db is {order}-endian, like this machine. The old db had the other byte order."))
    }

    /// The room that the file takes, at most.
    pub fn size(&self) -> u64 {
        let page = self.geometry.page_size as u64;
        let rows: u64 = self.keys.rows().map(|row| (row.encoded_len() + Revision::ENCODED + 17) as u64).sum();
        let records: u64 =
            self.carried.values().flatten().map(|(key, value)| (key.len() + value.len() + 16) as u64).sum();
        // A leaf is never less than two thirds full, unless its rows are small.
        (rows + records + 64 * self.records.leases.len() as u64) / 2 * 3 + 16 * page
    }

    /// Makes it the member's `db`.
    pub fn put_into(self, plan: &mut Plan<'a>) {
        plan.put(Place::db(), self.size(), move |file| self.write(file));
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        self.encode(BufWriter::with_capacity(1 << 20, WriteBehind::new(file)))
    }

    pub fn encode(&self, out: impl Write + Seek) -> io::Result<()> {
        let mut builder = Builder::new(out, self.geometry)?;
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (name, rows) in self.small_buckets()? {
            rows.iter().try_for_each(|(key, value)| builder.put(key, value))?;
            for row in self.keys.rows().take_while(|_| name == bucket::KEY) {
                row.encode_key(&mut key);
                row.encode_value(&mut value);
                builder.put(&key, &value)?;
            }
            builder.finish_bucket(name)?;
        }
        builder.finish().map(drop)
    }

    fn small_buckets(&self) -> io::Result<BTreeMap<&'a [u8], Bucket>> {
        let records = &self.records;
        let owned =
            |rows: &Vec<(&[u8], &[u8])>| rows.iter().map(|(key, value)| (key.to_vec(), value.to_vec())).collect();
        let mut buckets: BTreeMap<&[u8], Bucket> =
            self.carried.iter().map(|(name, rows)| (*name, owned(rows))).collect();

        let hex = |id: &u64| format!("{id:x}").into_bytes();
        let members = records.membership.members.iter().map(|(id, member)| Ok((hex(id), serde_json::to_vec(member)?)));
        let mut users = records.auth.users.clone();
        for (name, password) in &records.auth.unhashed_passwords {
            let hash = bcrypt::hash_with_result(password, BCRYPT_COST).map_err(io::Error::other)?;
            users
                .entry(name.clone())
                .and_modify(|user| user.password = hash.format_for_version(bcrypt::Version::TwoA).into_bytes());
        }
        buckets.extend([
            (bucket::KEY, Bucket::new()),
            (
                bucket::LEASE,
                records.leases.iter().map(|(id, lease)| (id.to_be_bytes().to_vec(), lease.encode_to_vec())).collect(),
            ),
            (bucket::ALARM, records.alarms.iter().map(|alarm| (alarm.encode_to_vec(), Vec::new())).collect()),
            (bucket::USERS, users.into_iter().map(|(name, user)| (name, user.encode_to_vec())).collect()),
            (
                bucket::ROLES,
                records.auth.roles.iter().map(|(name, role)| (name.clone(), role.encode_to_vec())).collect(),
            ),
            (bucket::MEMBERS, members.collect::<io::Result<_>>()?),
            (
                bucket::MEMBERS_REMOVED,
                records.membership.removed.iter().map(|id| (hex(id), b"removed".to_vec())).collect(),
            ),
        ]);

        let number = |number: u64| number.to_be_bytes().to_vec();
        let compacted = Some(self.keys.compacted())
            .filter(|main| *main > 0)
            .map(|main| Revision { main, sub: 0 }.encode().to_vec());
        let text = |version: Version| version.to_string().into_bytes();
        let has_switch =
            records.auth.enabled || buckets.get(bucket::AUTH).is_some_and(|auth| auth.contains_key(name::AUTH_ENABLED));
        for (bucket, name, value) in [
            (bucket::META, name::CONSISTENT_INDEX, Some(number(records.consistent_index))),
            (bucket::META, name::TERM, records.term.map(number)),
            (bucket::META, name::CONF_STATE, records.conf_state.as_ref().map(serde_json::to_vec).transpose()?),
            (bucket::META, name::SCHEDULED_COMPACTION, compacted.clone()),
            (bucket::META, name::FINISHED_COMPACTION, compacted),
            (bucket::META, name::STORAGE_VERSION, records.storage_version.map(text)),
            (bucket::AUTH, name::AUTH_ENABLED, has_switch.then(|| vec![records.auth.enabled.into()])),
            (
                bucket::AUTH,
                name::AUTH_REVISION,
                Some(records.auth.revision).filter(|revision| *revision > 0).map(number),
            ),
            (bucket::CLUSTER, name::CLUSTER_VERSION, records.membership.cluster_version.map(text)),
            (bucket::CLUSTER, name::DOWNGRADE, records.downgrade.as_ref().map(serde_json::to_vec).transpose()?),
        ] {
            let rows = buckets.entry(bucket).or_default();
            match value {
                Some(value) => rows.insert(name.to_vec(), value),
                None => rows.remove(name),
            };
        }
        // bbolt has no empty names. One comes only of damage, such as a key that decodes to an alarm of no kind.
        buckets.remove(&b""[..]);
        buckets.values_mut().for_each(|rows| drop(rows.remove(&b""[..])));
        Ok(buckets)
    }
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::schema::Alarm;

    use super::*;

    #[test]
    fn what_damage_has_left_without_a_name_is_not_written() {
        let backend = Backend::empty(&[]);
        let mut contents = Contents::of(&backend);
        let real = Alarm { member_id: 7, kind: Alarm::NOSPACE };
        contents.records.alarms.extend([Alarm::default(), real]);
        contents.carried.insert(b"", Vec::new());
        let mut file = io::Cursor::new(Vec::new());
        contents.encode(&mut file).unwrap();
        assert_eq!(Backend::read(file.get_ref()).records.alarms, [real].into());
    }
}
