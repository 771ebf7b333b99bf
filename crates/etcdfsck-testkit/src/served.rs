use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{Alarm, Client, HashKv, KeyValue, Series};

/// All the data that a live member serves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Served {
    pub revision: i64,
    /// The live keys, in order.
    pub keys: Vec<KeyValue>,
    /// `None` on 3.2, which cannot list them.
    pub leases: Option<BTreeSet<i64>>,
    /// `None` on 3.2, which has no such call.
    pub hash_kv: Option<HashKv>,
    pub auth_enabled: bool,
    pub users: BTreeMap<String, Vec<String>>,
    pub roles: BTreeMap<String, Vec<String>>,
    pub alarms: BTreeSet<(u64, Alarm)>,
}

impl Served {
    /// Reads as `root` if auth is on. It changes no data, but etcd logs the requests for alarms and users.
    pub fn read(client: &Client) -> Result<Self> {
        let root = client.root()?;
        let client = root.as_ref().unwrap_or(client);
        let modern = client.series() >= Series::V3_3;
        Ok(Self {
            revision: client.revision()?,
            keys: client.keys_at(0)?,
            leases: modern.then(|| client.leases()).transpose()?,
            hash_kv: modern.then(|| client.hash_kv(0)).transpose()?,
            auth_enabled: root.is_some(),
            users: client.users()?,
            roles: client.roles()?,
            alarms: client.alarms()?,
        })
    }

    pub fn key(&self, key: impl AsRef<[u8]>) -> Option<&KeyValue> {
        self.keys.binary_search_by(|row| row.key.as_slice().cmp(key.as_ref())).ok().map(|index| &self.keys[index])
    }

    /// The keys that one side lacks or holds otherwise.
    pub fn differing_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a [u8]> {
        let all = self.keys.iter().chain(&other.keys).map(|row| row.key.as_slice());
        all.filter(|key| self.key(key) != other.key(key)).collect()
    }

    /// One short line for each difference; assert that it is empty. What 3.2 cannot report is not compared.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        fn differ<T: PartialEq + Debug>(what: &str, ours: &T, theirs: &T) -> Option<String> {
            (ours != theirs).then(|| format!("{what}: {ours:?} against {theirs:?}"))
        }
        let keys = self.differing_keys(other);
        let found = [
            differ("revision", &self.revision, &other.revision),
            keys.first().map(|first| format!("{} keys, first {}", keys.len(), first.escape_ascii())),
            self.leases.as_ref().zip(other.leases.as_ref()).and_then(|(ours, theirs)| differ("leases", ours, theirs)),
            self.hash_kv.zip(other.hash_kv).and_then(|(ours, theirs)| differ("HashKV", &ours, &theirs)),
            differ("auth enabled", &self.auth_enabled, &other.auth_enabled),
            differ("users", &self.users, &other.users),
            differ("roles", &self.roles, &other.roles),
            differ("alarms", &self.alarms, &other.alarms),
        ];
        found.into_iter().flatten().collect()
    }
}
