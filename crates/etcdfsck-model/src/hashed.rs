//! Bytes with their hash, for tables whose items are long or lie far apart: neither growing nor searching touches them.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

/// Seeded anew in each run, so that no file can be made of collisions.
static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

#[inline]
pub(crate) fn hash(bytes: &[u8]) -> u64 {
    HASHER.hash_one(bytes)
}

/// They sort by hash first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hashed<'a> {
    pub hash: u64,
    pub bytes: &'a [u8],
}

impl<'a> Hashed<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { hash: hash(bytes), bytes }
    }
}

impl Hash for Hashed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
