//! The two meta pages: the only checksummed bytes of a bbolt file.

use super::Geometry;
use super::page::{HEADER, Header, PageKind};

const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u64 = 2;
const CHECKSUM_AT: usize = 72;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetaError {
    #[error("invalid database")]
    Magic,
    #[error("version mismatch")]
    Version,
    #[error("checksum error")]
    Checksum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meta {
    pub geometry: Geometry,
    pub root: u64,
    /// etcd 3.3 and later store none on Linux.
    pub freelist: Option<u64>,
    /// The first page that was never allocated.
    pub high_water: u64,
    pub transaction: u64,
}

impl Meta {
    /// Decodes the meta page at the start of `page`.
    pub fn decode(page: &[u8]) -> Result<Self, MetaError> {
        let page = page.get(..CHECKSUM_AT + 8).ok_or(MetaError::Magic)?;
        let mut geometry = Geometry { page_size: 0, big_endian: page[HEADER..].starts_with(&MAGIC.to_be_bytes()) };
        let word = |at| geometry.read::<4>(page, at).unwrap_or_default();
        let long = |at| geometry.read::<8>(page, at).unwrap_or_default();
        if word(16) != u64::from(MAGIC) {
            return Err(MetaError::Magic);
        }
        if word(20) != VERSION {
            return Err(MetaError::Version);
        }
        if long(CHECKSUM_AT) != fnv1a(&page[HEADER..CHECKSUM_AT]) {
            return Err(MetaError::Checksum);
        }
        let (root, freelist, high_water, transaction) = (long(32), long(48), long(56), long(64));
        geometry.page_size = Geometry::page_sizes().find(|size| *size as u64 == word(24)).ok_or(MetaError::Magic)?;
        Ok(Self { geometry, root, freelist: Some(freelist).filter(|page| *page != u64::MAX), high_water, transaction })
    }

    /// A whole page, for position 0 or 1.
    pub fn encode(&self, position: u64) -> Vec<u8> {
        let geometry = self.geometry;
        let mut page = Vec::with_capacity(geometry.page_size);
        Header { id: position, flags: PageKind::Meta as u16, count: 0, overflow: 0 }.encode(geometry, &mut page);
        for word in [MAGIC.into(), VERSION, geometry.page_size as u64, 0] {
            geometry.write::<4>(&mut page, word);
        }
        for long in [self.root, 0, self.freelist.unwrap_or(u64::MAX), self.high_water, self.transaction] {
            geometry.write::<8>(&mut page, long);
        }
        let checksum = fnv1a(&page[HEADER..]);
        geometry.write::<8>(&mut page, checksum);
        page.resize(geometry.page_size, 0);
        page
    }
}

/// Meta pages 0 and 1 of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metas(pub [Result<Meta, MetaError>; 2]);

impl Metas {
    pub fn decode(file: &[u8]) -> Self {
        let at = |offset: usize| Meta::decode(file.get(offset..).unwrap_or_default());
        let first = at(0);
        let second = match first {
            Ok(meta) => at(meta.geometry.page_size),
            // Only a meta page knows the page size, so the second one has to be searched for.
            Err(_) => Geometry::page_sizes()
                .find_map(|size| at(size).ok().filter(|meta| meta.geometry.page_size == size))
                .map_or_else(|| at(Geometry::default().page_size).and(Err(MetaError::Magic)), Ok),
        };
        Self([first, second])
    }

    /// The one that bbolt uses: the valid one with the higher transaction, page 0 on a tie.
    pub fn current(&self) -> Option<Meta> {
        match self.0 {
            [Ok(first), Ok(second)] if second.transaction > first.transaction => Some(second),
            [first, second] => first.or(second).ok(),
        }
    }

    /// The commit before the current one.
    pub fn previous(&self) -> Option<Meta> {
        let [first, second] = self.0;
        let (first, second) = (first.ok()?, second.ok()?);
        Some(if second.transaction > first.transaction { first } else { second })
    }
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}
