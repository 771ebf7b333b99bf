//! The keyspace at one pinned revision, a page at a time.

use etcd_client::{GetOptions, GetResponse};
use etcdfsck_format::mvcc::{Revision, Row};

use super::{Endpoint, LiveError};

/// Pages are sized to about this many bytes, which a busy member can spare.
const PAGE_BYTES: usize = 8 << 20;
/// A page that meets much larger values than the one before is asked for again, smaller, past this size.
const MAX_PAGE_BYTES: usize = 256 << 20;
const FIRST_PAGE_KEYS: usize = 32;
const MAX_PAGE_KEYS: usize = 4096;

impl Endpoint {
    /// The cluster's revision, confirmed by a quorum, so that a lagging member does not look like lost data.
    pub fn revision(&self) -> Result<i64, LiveError> {
        let answer = self.range(b"\0", GetOptions::new().with_count_only())?;
        Ok(answer.header().map_or(0, |header| header.revision()))
    }

    /// The oldest revision that can be read, or 0 if none is compacted. No request tells it, so this bisects.
    pub fn compacted(&self, current: i64) -> Result<i64, LiveError> {
        let (mut gone, mut kept) = (0, current);
        while kept.saturating_sub(gone) > 1 {
            let middle = gone.midpoint(kept);
            match self.range(b"\0", pinned(middle).with_count_only()) {
                Ok(_) => kept = middle,
                Err(LiveError::Compacted) => gone = middle,
                Err(error) => return Err(error),
            }
        }
        Ok(if gone == 0 { 0 } else { kept })
    }

    pub fn count(&self, revision: i64) -> Result<u64, LiveError> {
        Ok(self.range(b"\0", pinned(revision).with_from_key().with_count_only())?.count().unsigned_abs())
    }

    pub fn value(&self, key: &[u8], revision: i64) -> Result<Option<Vec<u8>>, LiveError> {
        Ok(self.range(key, pinned(revision))?.kvs().first().map(|found| found.value().to_vec()))
    }

    /// Visits every key that was live at `revision`, in key order. Holds one page at a time.
    pub fn for_each_key(&self, revision: i64, mut visit: impl FnMut(Row<'_>)) -> Result<(), LiveError> {
        let mut from = vec![0];
        let mut limit = FIRST_PAGE_KEYS;
        loop {
            let page = match self.range(&from, pinned(revision).with_from_key().with_limit(limit as i64)) {
                Err(LiveError::TooLarge(_)) if limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                answer => answer?,
            };
            let mut bytes = 0;
            for found in page.kvs() {
                bytes += found.key().len() + found.value().len();
                visit(Row {
                    revision: Revision { main: found.mod_revision(), sub: 0 },
                    tombstone: false,
                    key: found.key(),
                    value: found.value(),
                    create_revision: found.create_revision(),
                    mod_revision: found.mod_revision(),
                    version: found.version(),
                    lease: found.lease(),
                });
            }
            match page.kvs().last() {
                _ if !page.more() => return Ok(()),
                Some(last) if last.key() >= from.as_slice() => from = [last.key(), b"\0"].concat(),
                _ => return Err(LiveError::Refused("the member reports more keys but sends none".to_owned())),
            }
            limit = (limit.saturating_mul(PAGE_BYTES) / bytes.max(1)).clamp(1, MAX_PAGE_KEYS.min(limit * 4));
        }
    }

    fn range(&self, key: &[u8], options: GetOptions) -> Result<GetResponse, LiveError> {
        self.call(self.client.kv_client().max_decoding_message_size(MAX_PAGE_BYTES).get(key, Some(options)))
    }
}

/// A past revision never changes, so reading it needs no quorum.
fn pinned(revision: i64) -> GetOptions {
    GetOptions::new().with_revision(revision).with_serializable()
}
