//! What earlier runs found, so that an object which has not changed is not read again.

use std::collections::BTreeMap;

use etcdfsck_source::store::Item;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Options;
use super::examine::Outcome;

const FORMAT_VERSION: u32 = 1;

/// Bits rot without changing a size or a time, so no verdict is trusted for ever.
const LIFETIME_SECONDS: i64 = 7 * 24 * 3600;

#[derive(Serialize, Deserialize)]
pub struct Cache {
    etcdfsck_audit_cache: u32,
    /// Another release may judge differently.
    release: String,
    entries: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    fingerprint: String,
    /// In Unix seconds.
    checked: i64,
    outcome: Outcome,
}

impl Default for Cache {
    fn default() -> Self {
        let release = env!("CARGO_PKG_VERSION").to_owned();
        Self { etcdfsck_audit_cache: FORMAT_VERSION, release, entries: BTreeMap::new() }
    }
}

impl Cache {
    /// `None` if `bytes` are some other file, which must not be overwritten. An outdated or damaged cache is empty.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fresh = Self::default();
        let is_current = |cache: &Self| cache.etcdfsck_audit_cache == FORMAT_VERSION && cache.release == fresh.release;
        let is_cache = bytes.is_empty() || bytes.starts_with(br#"{"etcdfsck_audit_cache":"#);
        is_cache.then(|| serde_json::from_slice(bytes).ok().filter(is_current).unwrap_or_default())
    }

    pub(super) fn get(&self, location: &str, item: &Item, options: &Options) -> Option<Outcome> {
        let entry = self.entries.get(location)?;
        (entry.is_fresh(options.now) && entry.fingerprint == fingerprint(item, options)).then(|| entry.outcome.clone())
    }

    pub(super) fn put(&mut self, location: String, item: &Item, options: &Options, outcome: &Outcome) {
        if outcome.is_lasting() {
            self.entries.insert(
                location,
                Entry {
                    fingerprint: fingerprint(item, options),
                    checked: options.now.as_second(),
                    outcome: outcome.clone(),
                },
            );
        }
    }

    /// Entries go by age alone, so several stores can share one cache.
    pub(super) fn expire(&mut self, now: Timestamp) {
        self.entries.retain(|_, entry| entry.is_fresh(now));
    }
}

impl Entry {
    fn is_fresh(&self, now: Timestamp) -> bool {
        (0..LIFETIME_SECONDS).contains(&now.as_second().saturating_sub(self.checked))
    }
}

fn fingerprint(item: &Item, options: &Options) -> String {
    let mut hash = Sha256::new();
    if let Some(keyring) = &options.keyring {
        hash.update(keyring.text());
    }
    for object in &item.objects {
        hash.update(format!("{}\0{}\0{}\0{}\0", object.key, object.size, object.modified, object.version));
    }
    hash.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
