//! A running cluster as one side of `diff`. Values are reduced to digests as their pages arrive.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Context;
use etcdfsck_check::diff::{Auth, Entries, Entry, Fallible, Keys, Side, Value};
use etcdfsck_format::mvcc::Row;
use etcdfsck_remote::live::{Connection, Endpoint, LiveError, Status};

pub struct LiveSide {
    pub url: String,
    endpoint: Endpoint,
    pub status: Status,
    /// Every scan, by revision: a comparison may make several passes.
    scanned: RefCell<BTreeMap<i64, Rc<Scanned>>>,
}

/// Each entry's key is kept beside it.
type Scanned = Vec<(Box<[u8]>, Entry<'static>)>;

impl LiveSide {
    pub fn connect(urls: &str, connection: &Connection) -> anyhow::Result<Self> {
        let super::Answer { url, endpoint, status } = super::connect(urls, connection)?;
        Ok(Self { url: url.to_owned(), endpoint, status, scanned: RefCell::default() })
    }

    /// Pins the current revision, and reads everything but the keys.
    pub fn side(&self) -> anyhow::Result<Side<'_>> {
        self.read().with_context(|| self.url.clone())
    }

    fn read(&self) -> Result<Side<'_>, LiveError> {
        let endpoint = &self.endpoint;
        let revision = endpoint.revision()?;
        let auth = endpoint.auth()?;
        Ok(Side {
            keys: self,
            key_count: endpoint.count(revision)?,
            revision,
            compacted: endpoint.compacted(revision)?,
            cluster_id: Some(self.status.cluster_id),
            raft_index: Some(self.status.commit_index),
            is_born_from_restore: false,
            is_born_empty: false,
            members: endpoint.members()?,
            leases: endpoint.leases()?,
            // The keys are older than the list of leases, so one that is missing from it may have expired since.
            dangling_leases: Default::default(),
            auth: Auth { enabled: auth.enabled, revision: None, users: auth.users, roles: auth.roles },
            alarms: endpoint.alarms()?.into_iter().collect(),
            v2: None,
            diagnosis: None,
        })
    }

    fn scanned(&self, revision: i64) -> Result<Rc<Scanned>, LiveError> {
        if let Some(scanned) = self.scanned.borrow().get(&revision) {
            return Ok(Rc::clone(scanned));
        }
        let mut scanned = Scanned::new();
        self.endpoint.for_each_key(revision, |row| {
            let Row { create_revision, mod_revision, version, lease, .. } = row;
            let value = Value::digest_of(row.value);
            scanned.push((row.key.into(), Entry { key: &[], create_revision, mod_revision, version, lease, value }));
        })?;
        Ok(Rc::clone(self.scanned.borrow_mut().entry(revision).or_insert(scanned.into())))
    }

    fn name_in(&self, error: LiveError) -> anyhow::Error {
        anyhow::Error::new(error).context(self.url.clone())
    }
}

impl Keys for LiveSide {
    fn scan(&self, revision: i64, visit: &mut dyn FnMut(Entries<'_, '_>) -> Fallible<()>) -> Fallible<()> {
        let scanned = self.scanned(revision).map_err(|error| self.name_in(error))?;
        visit(&mut scanned.iter().map(|(key, entry)| Entry { key, ..*entry }))
    }

    fn get(&self, key: &[u8], revision: i64) -> Fallible<Option<Vec<u8>>> {
        Ok(self.endpoint.value(key, revision).map_err(|error| self.name_in(error))?)
    }
}
