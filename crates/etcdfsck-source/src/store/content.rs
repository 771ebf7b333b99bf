//! What the first bytes of an uncompressed backup say that it is.

const BOLT_MAGIC: u32 = 0xED0C_DAED;
const MAGIC_OFFSET: usize = 16;

/// The first meta page, then the second for each page size in use.
const META_OFFSETS: [usize; 5] = [0, 4096, 8192, 16384, 65536];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A bbolt file, with or without a backup's trailer.
    Backend,
    /// One of Gardener's delta snapshots.
    Delta,
}

impl Content {
    pub fn of(head: &[u8]) -> Option<Self> {
        let is_meta = |offset: &usize| {
            let magic = head.get(offset + MAGIC_OFFSET..).and_then(<[u8]>::first_chunk);
            magic.is_some_and(|magic| [BOLT_MAGIC.to_le_bytes(), BOLT_MAGIC.to_be_bytes()].contains(magic))
        };
        let mut text = head.iter().take(64).filter(|byte| !byte.is_ascii_whitespace());
        if br#"[{"etcdEvent""#.iter().all(|expected| text.next() == Some(expected)) {
            Some(Self::Delta)
        } else {
            META_OFFSETS.iter().any(is_meta).then_some(Self::Backend)
        }
    }
}
