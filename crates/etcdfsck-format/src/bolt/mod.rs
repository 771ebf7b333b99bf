//! bbolt files: two meta pages, then B+ trees of branch and leaf pages.

mod builder;
mod meta;
mod page;

pub use builder::Builder;
pub use meta::{Meta, MetaError, Metas};
pub use page::{BucketValue, Header, LeafElement, Page, PageError, PageKind};

/// The length of the SHA-256 that a backup has after its pages.
pub const TRAILER: usize = 32;

/// etcd goes by the length alone.
pub fn has_trailer(file_length: usize) -> bool {
    file_length % 512 == TRAILER
}

/// How a file lays out its pages. bbolt stores raw memory, so both come from the machine that created it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub page_size: usize,
    pub big_endian: bool,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { page_size: 4096, big_endian: cfg!(target_endian = "big") }
    }
}

impl Geometry {
    /// The page sizes that bbolt looks for.
    pub fn page_sizes() -> impl Iterator<Item = usize> {
        (0..=14).map(|shift| 1024 << shift)
    }

    /// The same in this machine's byte order, the only one that its bbolt can open.
    pub fn to_native(self) -> Self {
        Self { page_size: self.page_size, ..Self::default() }
    }

    pub fn is_native(self) -> bool {
        self == self.to_native()
    }

    /// The byte offset of a page; saturates, since ids come from the file.
    #[inline]
    pub fn offset(self, page: u64) -> u64 {
        page.saturating_mul(self.page_size as u64)
    }

    /// The unsigned number in the `N` bytes at `at`.
    #[inline(always)]
    fn read<const N: usize>(self, bytes: &[u8], at: usize) -> Option<u64> {
        let raw: &[u8; N] = bytes.get(at..)?.first_chunk()?;
        let mut wide = [0; 8];
        Some(if self.big_endian {
            wide[8 - N..].copy_from_slice(raw);
            u64::from_be_bytes(wide)
        } else {
            wide[..N].copy_from_slice(raw);
            u64::from_le_bytes(wide)
        })
    }

    fn write<const N: usize>(self, out: &mut Vec<u8>, number: u64) {
        if self.big_endian {
            out.extend_from_slice(&number.to_be_bytes()[8 - N..]);
        } else {
            out.extend_from_slice(&number.to_le_bytes()[..N]);
        }
    }
}
