//! Branch, leaf and freelist pages.

use super::Geometry;

pub(super) const HEADER: usize = 16;
pub(super) const ELEMENT: usize = 16;
pub(super) const BUCKET_HEADER: usize = 16;
const MAX_KEY: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    Branch = 0x01,
    Leaf = 0x02,
    Meta = 0x04,
    Freelist = 0x10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("is beyond the end of the file")]
    BeyondFile,
    #[error("is all zeros where its header should be")]
    Zeroed,
    #[error("identifies itself as page {0}")]
    WrongId(u64),
    #[error("has the invalid type {0:#x}")]
    WrongType(u16),
    #[error("has an element that points outside the page")]
    BadElement,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub id: u64,
    pub flags: u16,
    pub count: u16,
    /// How many following pages continue this one. They have no header.
    pub overflow: u32,
}

impl Header {
    #[inline]
    pub fn decode(geometry: Geometry, bytes: &[u8]) -> Option<Self> {
        Some(Self {
            id: geometry.read::<8>(bytes, 0)?,
            flags: geometry.read::<2>(bytes, 8)? as u16,
            count: geometry.read::<2>(bytes, 10)? as u16,
            overflow: geometry.read::<4>(bytes, 12)? as u32,
        })
    }

    pub(super) fn encode(self, geometry: Geometry, out: &mut Vec<u8>) {
        geometry.write::<8>(out, self.id);
        geometry.write::<2>(out, self.flags.into());
        geometry.write::<2>(out, self.count.into());
        geometry.write::<4>(out, self.overflow.into());
    }

    #[inline]
    pub fn kind(self) -> Option<PageKind> {
        [PageKind::Leaf, PageKind::Branch, PageKind::Meta, PageKind::Freelist]
            .into_iter()
            .find(|kind| *kind as u16 == self.flags)
    }
}

/// A page with its overflow pages.
#[derive(Clone, Copy, Debug)]
pub struct Page<'a> {
    pub header: Header,
    pub kind: PageKind,
    big_endian: bool,
    bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeafElement<'a> {
    pub is_bucket: bool,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Page<'a> {
    /// The page at position `id`, which must say so itself.
    #[inline]
    pub fn at(geometry: Geometry, file: &'a [u8], id: u64) -> Result<Self, PageError> {
        let bytes = usize::try_from(geometry.offset(id)).ok().and_then(|offset| file.get(offset..));
        let bytes = bytes.ok_or(PageError::BeyondFile)?;
        let header = Header::decode(geometry, bytes).ok_or(PageError::BeyondFile)?;
        if header == Header::default() {
            return Err(PageError::Zeroed);
        }
        if header.id != id {
            return Err(PageError::WrongId(header.id));
        }
        let size = usize::try_from(geometry.offset(u64::from(header.overflow) + 1)).ok();
        Self::new(geometry, header, size.and_then(|size| bytes.get(..size)).ok_or(PageError::BeyondFile)?)
    }

    /// A page that starts at `bytes`, whatever id and size it claims: an inline bucket, or a salvaged page.
    pub fn unplaced(geometry: Geometry, bytes: &'a [u8]) -> Result<Self, PageError> {
        Self::new(geometry, Header::decode(geometry, bytes).ok_or(PageError::BadElement)?, bytes)
    }

    #[inline]
    fn new(geometry: Geometry, header: Header, bytes: &'a [u8]) -> Result<Self, PageError> {
        let kind = header.kind().ok_or(PageError::WrongType(header.flags))?;
        if kind != PageKind::Freelist && HEADER + ELEMENT * usize::from(header.count) > bytes.len() {
            return Err(PageError::BadElement);
        }
        Ok(Self { header, kind, big_endian: geometry.big_endian, bytes })
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.header.count.into()
    }

    #[inline]
    fn order(&self) -> Geometry {
        Geometry { page_size: 0, big_endian: self.big_endian }
    }

    /// An element's 16 bytes and all that follows: positions count from there.
    #[inline]
    fn element(&self, position: usize) -> Option<&'a [u8]> {
        self.bytes.get(position.checked_mul(ELEMENT)?.checked_add(HEADER)?..)
    }

    /// `None` if the element points outside the page or has an impossible key size or flag.
    #[inline]
    pub fn leaf_element(&self, position: usize) -> Option<LeafElement<'a>> {
        let element = self.element(position)?;
        let head: &[u8; ELEMENT] = element.first_chunk()?;
        let word = |at| self.order().read::<4>(head, at).map(|word| word as usize);
        let (key, rest) = element.get(word(4)?..)?.split_at_checked(word(8)?)?;
        let (flags, value) = (word(0)?, rest.get(..word(12)?)?);
        (flags <= 1 && (1..=MAX_KEY).contains(&key.len())).then_some(LeafElement { is_bucket: flags == 1, key, value })
    }

    /// The lowest key of a child, and its page.
    #[inline]
    pub fn branch_element(&self, position: usize) -> Option<(&'a [u8], u64)> {
        let element = self.element(position)?;
        let word = |at| self.order().read::<4>(element, at).map(|word| word as usize);
        let key = element.get(word(0)?..)?.get(..word(4)?)?;
        (1..=MAX_KEY).contains(&key.len()).then_some((key, self.order().read::<8>(element, 8)?))
    }

    /// The ids on a freelist page; `None` if it claims more than it holds.
    pub fn free_pages(&self) -> Option<impl Iterator<Item = u64> + 'a> {
        let order = self.order();
        // The header's count is 16 bits wide; larger lists keep theirs in the first slot.
        let (start, count) = match self.header.count {
            u16::MAX => (HEADER + 8, usize::try_from(order.read::<8>(self.bytes, HEADER)?).ok()?),
            count => (HEADER, count.into()),
        };
        let ids = self.bytes.get(start..)?.get(..count.checked_mul(8)?)?;
        Some(ids.chunks_exact(8).filter_map(move |id| order.read::<8>(id, 0)))
    }
}

/// Where a bucket's content is.
#[derive(Clone, Copy, Debug)]
pub enum BucketValue<'a> {
    Root(u64),
    /// A small bucket's only leaf, stored inside its parent.
    Inline(Page<'a>),
}

impl<'a> BucketValue<'a> {
    pub fn decode(geometry: Geometry, value: &'a [u8]) -> Result<Self, PageError> {
        let inline = value.get(BUCKET_HEADER..).ok_or(PageError::BadElement)?;
        match geometry.read::<8>(value, 0) {
            Some(root) if root != 0 => Ok(Self::Root(root)),
            _ => match Page::unplaced(geometry, inline)? {
                page if page.kind == PageKind::Leaf => Ok(Self::Inline(page)),
                page => Err(PageError::WrongType(page.header.flags)),
            },
        }
    }
}
