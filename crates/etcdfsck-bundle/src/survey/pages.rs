//! Outlines a bbolt file from front to back, whatever points at its pages.
//!
//! A disk loses and misplaces whole sectors, so any sector may hold a piece of some value. Bytes therefore count as
//! structure only where they agree with what lies around them, and never because a pointer leads there.

use std::ops::Range;

use etcdfsck_format::bolt::{Geometry, Header, Meta, PageKind};
use etcdfsck_format::crc::differ_by_one_bit;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::proto::Fields;
use etcdfsck_format::schema::bucket;
use etcdfsck_format::wal::SECTOR;
use etcdfsck_model::Bitmap;
use etcdfsck_model::backend::Backend;
use foldhash::HashSet;
use memchr::memmem::Finder;

use super::{Outline, Piece, Role, is_small, record};

/// A page's header, each entry of its table, and a bucket's header.
const SLOT: usize = 16;
const META: usize = 80;
const MAGIC: u64 = 0xED0C_DAED;
/// The separator in a row key and the high bytes of the sub-revision, which follow 8 bytes of revision.
const SIGNATURE: &[u8] = b"_\0\0\0\0";
/// So many bytes of structure show that the sector in which they lie belongs there.
const PROOF: usize = 4;
/// Each search for a flipped bit decodes an element some thousand times. This many pages of them are searched.
const MOST_MENDED: usize = 1024;

/// From `data_end` on, the file is zeros.
pub fn outline(file: &[u8], data_end: usize) -> Vec<Piece> {
    let backend = Backend::read(file);
    let mut survey = Survey {
        file,
        geometry: backend.geometry(),
        in_use: backend.used,
        signature: Finder::new(SIGNATURE),
        outline: Outline::new(file),
        mends_left: MOST_MENDED,
        record_keys: HashSet::default(),
        branches: Vec::new(),
    };
    let page_size = survey.geometry.page_size;
    for at in (0..data_end).step_by(page_size) {
        if survey.outline.end() <= at {
            survey.page(at);
        }
        survey.unlisted_rows(at..at + page_size, file.len());
    }
    survey.settle_branch_keys();
    survey.outline.pieces
}

struct Survey<'a> {
    file: &'a [u8],
    geometry: Geometry,
    in_use: Bitmap,
    signature: Finder<'static>,
    outline: Outline<'a>,
    mends_left: usize,
    /// The IDs of leases and members, and whatever else a record is stored under.
    record_keys: HashSet<&'a [u8]>,
    /// For each branch, the pieces of those keys that only a leaf can explain.
    branches: Vec<Vec<usize>>,
}

/// An entry of a page's table. The places are in the file, and may lie beyond its end.
#[derive(Clone, Copy)]
struct Element {
    slot: usize,
    start: usize,
    key_length: usize,
    end: usize,
    is_bucket: bool,
}

impl<'a> Survey<'a> {
    fn page(&mut self, at: usize) {
        if self.number(at + SLOT, 4) == Some(MAGIC) || self.header(at).and_then(Header::kind) == Some(PageKind::Meta) {
            return self.meta(at);
        }
        let Some(header) = self.header(at) else { return };
        self.outline.add_range(at..at + SLOT, Role::Structure);
        if header.kind() == Some(PageKind::Freelist) {
            return self.freelist(at, header);
        }
        // The table says which it is even where the type has a flipped bit.
        let is_leaf = self.number(at + SLOT, 4).is_some_and(|flags| flags < SLOT as u64);
        let is_leaf = header.kind().map_or(is_leaf, |kind| kind == PageKind::Leaf);
        let elements = self.table(at..at + self.geometry.page_size, header, is_leaf);
        if is_leaf {
            self.leaf(&elements, self.in_use.contains(at / self.geometry.page_size), false);
        } else {
            self.branch(&elements);
        }
    }

    /// The header at a page boundary, if two of three agree: its own number, its type, and its first entry.
    fn header(&self, at: usize) -> Option<Header> {
        let header = Header::decode(self.geometry, self.file.get(at..)?)?;
        let first_key = Some(u64::from(header.count) * SLOT as u64);
        let has_table =
            header.count > 0 && (self.number(at + SLOT, 4) == first_key || self.number(at + SLOT + 4, 4) == first_key);
        let is_in_place = self.geometry.offset(header.id) == at as u64;
        let is_tree = matches!(header.kind(), Some(PageKind::Leaf | PageKind::Branch));
        let is_header = if is_in_place { header.kind().is_some() || has_table } else { is_tree && has_table };
        (is_header && is_small(header.id)).then_some(header)
    }

    /// Only a word that can be right is kept of a page that fails its checksum. It then fails in the same way.
    fn meta(&mut self, at: usize) {
        if Meta::decode(&self.file[at..]).is_ok() && self.number(at, 8).is_some_and(is_small) {
            return self.outline.add_range(at..at + META, Role::Structure);
        }
        for (offset, width) in [(0, 8), (8, 4), (12, 4), (16, 4), (20, 4), (24, 4), (28, 4)] {
            if self.number(at + offset, width).is_some_and(|word| word == MAGIC || word.count_ones() <= 2) {
                self.outline.add_range(at + offset..at + offset + width, Role::Structure);
            }
        }
        for word in (at + 32..at + META - 8).step_by(8) {
            if self.number(word, 8).is_some_and(|word| is_small(word) || word == u64::MAX) {
                self.outline.add_range(word..word + 8, Role::Structure);
            }
        }
    }

    fn freelist(&mut self, at: usize, header: Header) {
        // A long list keeps its count in the first slot.
        let count = match header.count {
            u16::MAX => self.number(at + SLOT, 8).unwrap_or(0).saturating_add(1),
            count => count.into(),
        };
        let mut previous = 0;
        for slot in (at + SLOT..).step_by(8).take(usize::try_from(count).unwrap_or(usize::MAX)) {
            let Some(id) = self.number(slot, 8).filter(|id| is_small(*id)) else { return };
            // The later pages of a list that was freed may be anyone's by now.
            if slot >= at + self.geometry.page_size && (id <= previous || self.page_begins_in(slot..slot + 1)) {
                return;
            }
            self.outline.add_range(slot..slot + 8, Role::Structure);
            previous = id;
        }
    }

    /// Adds the entries of the table that fit their neighbours, but for a flipped bit, and returns them.
    fn table(&mut self, page: Range<usize>, header: Header, is_leaf: bool) -> Vec<Element> {
        let table_end = page.start + SLOT * (1 + usize::from(header.count));
        let slots = (page.start + SLOT..table_end.min(page.end.saturating_sub(SLOT - 1))).step_by(SLOT);
        let claimed: Vec<_> = slots.map(|slot| self.element(slot, is_leaf)).collect();
        let mut elements: Vec<Element> = Vec::new();
        let mut expected_start = table_end;
        for (position, element) in claimed.iter().enumerate() {
            let Some(element) = *element else { continue };
            // A count that is too high runs into the keys.
            if elements.first().is_some_and(|first| first.start == element.slot) {
                break;
            }
            let distance = element.start.abs_diff(expected_start);
            let next = claimed.get(position + 1).copied().flatten();
            if distance == 0 || distance.is_power_of_two() || next.is_some_and(|next| next.start == element.end) {
                self.outline.add_range(element.slot..element.slot + SLOT, Role::Structure);
                elements.push(element);
            }
            expected_start = element.end;
        }
        elements
    }

    fn element(&self, slot: usize, is_leaf: bool) -> Option<Element> {
        let word = |position: usize| usize::try_from(self.number(slot + 4 * position, 4)?).ok();
        let (flags, distance, key_length, value_length) = if is_leaf {
            (word(0).filter(|flags| (flags >> 1).count_ones() <= 1)?, word(1)?, word(2)?, word(3)?)
        } else {
            self.number(slot + 8, 8).filter(|child| is_small(*child))?;
            (0, word(0)?, word(1)?, 0)
        };
        let start = slot.checked_add(distance)?;
        let end = start.checked_add(key_length)?.checked_add(value_length)?;
        Some(Element { slot, start, key_length, end, is_bucket: flags & 1 == 1 })
    }

    fn branch(&mut self, elements: &[Element]) {
        let mut unexplained = Vec::new();
        for element in elements {
            let Some(key) = self.file.get(element.start..element.end).filter(|key| key.len() <= SECTOR) else {
                continue;
            };
            if key.is_empty() || !self.is_next(element) || self.page_begins_in(element.start..element.end) {
                continue;
            }
            if record::is_revision(key, 1) || is_bucket_name(key) {
                self.outline.add(key, Role::Structure);
            } else if element.start == self.outline.end() {
                unexplained.push(self.outline.pieces.len());
                self.outline.push(Piece { range: element.start..element.end, role: Role::Key, is_doubtful: true });
            }
        }
        if !unexplained.is_empty() {
            self.branches.push(unexplained);
        }
    }

    fn settle_branch_keys(&mut self) {
        for branch in &self.branches {
            let keys: Vec<_> =
                branch.iter().map(|piece| &self.file[self.outline.pieces[*piece].range.clone()]).collect();
            // The ID of a lease whose leaf is lost is known by its place among the others.
            let is_of_leases = keys.iter().all(|key| key.len() == 8)
                && keys.is_sorted_by(|left, right| left < right)
                && 2 * keys.iter().filter(|key| self.record_keys.contains(*key)).count() >= keys.len();
            for (piece, key) in branch.iter().zip(keys) {
                if is_of_leases || self.record_keys.contains(key) {
                    self.outline.pieces[*piece].role = Role::Structure;
                }
            }
        }
    }

    fn leaf(&mut self, elements: &[Element], is_in_use: bool, is_inline: bool) {
        for (position, element) in elements.iter().enumerate() {
            let Some(bytes) = self.file.get(element.start..element.end).filter(|_| self.is_next(element)) else {
                continue;
            };
            let next = elements.get(position + 1);
            if !is_inline && self.is_bucket(element) {
                self.bucket(element, is_in_use);
                continue;
            }
            let mut pieces = record::outline(bytes, element.key_length);
            // Where the flip is in the table, a second one in the element would only make up for it.
            let is_listed_right = next.is_none_or(|next| next.start == element.end);
            if pieces.is_none() && is_in_use && is_listed_right && self.mends_left > 0 {
                self.mends_left = self.mends_left.saturating_sub(1 + bytes.len() / self.geometry.page_size);
                pieces = record::outline_mended(bytes, element.key_length);
            }
            let Some(pieces) = pieces.or_else(|| self.unknown_record(element, next)) else { continue };
            if self.tear_in(element.start..element.end).is_some() {
                // Its head, and whatever lies on the later pages, is found without the table.
                return;
            }
            self.unlisted_rows(self.outline.end()..element.start, element.start);
            if pieces.first().is_some_and(|piece| piece.role == Role::Structure)
                && element.key_length < Revision::ENCODED
            {
                self.record_keys.insert(&bytes[..element.key_length]);
            }
            self.add_element(element.start..element.end, pieces, next);
        }
    }

    /// Whether it lies after all that is outlined, with no other page between.
    fn is_next(&self, element: &Element) -> bool {
        let end = self.outline.end();
        // Bounds the work that a table of wild entries can cause.
        let is_near = element.start.checked_sub(end).is_some_and(|gap| gap <= 4 << 20);
        is_near && !self.page_begins_in(end..element.start + 1)
    }

    /// A record of a later release, or one whose value is damaged. Its key has to share a sector with what is known.
    fn unknown_record(&self, element: &Element, next: Option<&Element>) -> Option<Vec<Piece>> {
        let key = self.file.get(element.start..element.start + element.key_length)?;
        let has_right_size = next.map_or_else(|| self.ends_content(element.end), |next| next.start == element.end);
        let mut before = self.outline.pieces.iter().rev().take(4);
        let known = before.find(|piece| piece.role == Role::Structure && piece.range.len() >= PROOF)?;
        let is_name = key.iter().all(u8::is_ascii_graphic)
            && element.start == self.outline.end()
            && !crosses_sector(&(known.range.end - PROOF..element.start + key.len()));
        let piece = |range, role| Piece { range, role, is_doubtful: false };
        (has_right_size && is_name)
            .then(|| vec![piece(0..key.len(), Role::Key), piece(key.len()..element.end - element.start, Role::Value)])
    }

    fn is_bucket(&self, element: &Element) -> bool {
        let header = element.start + element.key_length;
        (element.is_bucket || is_bucket_name(&self.file[element.start..header]))
            && element.end >= header + SLOT
            && [header, header + 8].into_iter().all(|word| self.number(word, 8).is_some_and(is_small))
            && !self.page_begins_in(element.start..header + SLOT)
    }

    fn bucket(&mut self, element: &Element, is_in_use: bool) {
        let name = element.start..element.start + element.key_length;
        let page = name.end + SLOT..element.end;
        let role = if is_bucket_name(&self.file[name.clone()]) { Role::Structure } else { Role::Key };
        let is_doubtful =
            element.start != self.outline.end() || name.len() > 2 * SLOT || crosses_sector(&(name.start..page.start));
        self.outline.push(Piece { range: name.clone(), role, is_doubtful });
        self.outline.add_range(name.end..page.start, Role::Structure);

        let Some(header) = Header::decode(self.geometry, &self.file[page.clone()]) else { return };
        let flaws = [header.id, header.overflow.into(), (header.flags ^ PageKind::Leaf as u16).into()];
        if flaws.into_iter().map(u64::count_ones).sum::<u32>() <= 1 {
            self.outline.add_range(page.start..page.start + SLOT, Role::Structure);
            let elements = self.table(page, header, true);
            self.leaf(&elements, is_in_use, true);
        }
    }

    /// `pieces` count from the start of `place`.
    fn add_element(&mut self, place: Range<usize>, pieces: Vec<Piece>, next: Option<&Element>) {
        for mut piece in pieces {
            piece.range = place.start + piece.range.start..place.start + piece.range.end;
            let with_lead = piece.range.start.saturating_sub(PROOF)..piece.range.end;
            if matches!(piece.role, Role::Key | Role::Host) && crosses_sector(&with_lead) {
                // What follows a name vouches for its last sector. Nothing vouches for one in its middle.
                let is_followed = piece.range.end < place.end
                    || self.ends_content(place.end)
                    || next.is_some_and(|next| next.start == place.end && self.is_understood(next));
                piece.is_doubtful = !is_followed || has_inner_sector(&piece.range);
            }
            self.outline.push(piece);
        }
    }

    fn is_understood(&self, element: &Element) -> bool {
        self.file.get(element.start..element.end).and_then(|bytes| record::outline(bytes, element.key_length)).is_some()
    }

    /// Whether a row, a bucket or the padding of a page begins just here.
    fn ends_content(&self, at: usize) -> bool {
        let (before, after) = self.file.split_at(at.min(self.file.len()));
        (before.last() != Some(&0) && after.starts_with(&[0; 8])) || self.begins_element(at)
    }

    fn begins_element(&self, at: usize) -> bool {
        let rest = self.file.get(at..).unwrap_or_default();
        rest.get(..Revision::ENCODED).is_some_and(|key| record::is_revision(key, 1))
            || bucket::ALL.iter().any(|name| rest.starts_with(name))
    }

    /// Finds rows by their own bytes: those that begin in `starts`, as far as they lie before `limit`.
    fn unlisted_rows(&mut self, starts: Range<usize>, limit: usize) {
        let mut from = starts.start;
        while let Some(start) = self.find_row_key(from.max(self.outline.end())..starts.end) {
            self.unlisted_row(start, limit);
            from = start + 1;
        }
    }

    fn find_row_key(&self, starts: Range<usize>) -> Option<usize> {
        let end = (starts.end + 7 + SIGNATURE.len()).min(self.file.len());
        let searched = self.file.get(starts.start + 8..end)?;
        let mut found = self.signature.find_iter(searched).map(|distance| starts.start + distance);
        found.find(|start| {
            self.file.get(*start..start + Revision::ENCODED).is_some_and(|key| record::is_revision(key, 0))
        })
    }

    fn unlisted_row(&mut self, start: usize, limit: usize) {
        let boundary = (start + 1).next_multiple_of(self.geometry.page_size);
        let limit = if self.page_begins_in(boundary..boundary + 1) { limit.min(boundary) } else { limit };
        let rest = &self.file[start..limit];
        let key_length = Revision::ENCODED + usize::from(rest.get(Revision::ENCODED) == Some(&b't'));
        let Some((row_key, message)) = rest.split_at_checked(key_length) else { return };
        let Some((revision, tombstone)) = Revision::decode(row_key) else { return };
        let (head, length) = Row::measure(revision, tombstone, message).unwrap_or_default();
        let end = (start + key_length).saturating_add(length);
        let tear = self.tear_in(start..end.min(limit));
        if let Some(whole) = self.file.get(start..end).filter(|_| end <= limit && tear.is_none())
            && let Some(pieces) = record::outline(whole, key_length)
        {
            return self.add_element(start..end, pieces, None);
        }
        self.outline.add(row_key, Role::Structure);
        // A put states its revision again after its key, and so shows that the key is whole.
        if !head.key.is_empty() && head.mod_revision == revision.main && head.version > 0 {
            self.torn_put(start + key_length..limit, tear.unwrap_or(limit));
        }
    }

    /// The message that begins `place`, of which all from `tear` on is another page's.
    fn torn_put(&mut self, place: Range<usize>, tear: usize) {
        let mut fields = Fields::new(&self.file[place.clone()]);
        let Some(key) = fields.next().and_then(|field| field.ok()?.1.bytes().ok()) else { return };
        let key_end = place.end - fields.rest().len();
        let key = key_end - key.len()..key_end;
        self.outline.add_range(place.start..key.start, Role::Structure);
        self.outline.push(Piece { is_doubtful: has_inner_sector(&key), range: key, role: Role::Key });
        // The two revisions and the version.
        while fields.rest().first().is_some_and(|tag| matches!(tag, 0x10 | 0x18 | 0x20)) {
            let is_version = fields.rest().starts_with(&[0x20]);
            if fields.next().is_none_or(|field| field.is_err()) {
                return;
            } else if is_version {
                break;
            }
        }
        self.outline.add_range(key_end..place.end - fields.rest().len(), Role::Structure);
        let Some(mut rest) = fields.rest().strip_prefix(&[0x2a]) else { return };
        let Ok(length) = prost::encoding::decode_varint(&mut rest) else { return };
        let value = place.end - rest.len();
        let end = value.saturating_add(usize::try_from(length).unwrap_or(usize::MAX));
        self.outline.add_range(self.outline.end()..value, Role::Structure);
        self.outline.add_range(value..end.min(tear), Role::Value);
    }

    /// The page boundary from which on `element` holds what another write has put there.
    ///
    /// A value may hold a bbolt file too. It is not torn if what should follow it does.
    fn tear_in(&self, element: Range<usize>) -> Option<usize> {
        let page_size = self.geometry.page_size;
        let first_boundary = (element.start + 1).next_multiple_of(page_size);
        if first_boundary >= element.end {
            return None;
        }
        let padding = &self.file[element.end..element.end.next_multiple_of(page_size).min(self.file.len())];
        let has_padding = padding.iter().all(|byte| *byte == 0) && !self.file[..element.end].ends_with(&[0; 8]);
        let ends_well = has_padding || self.begins_element(element.end);
        (first_boundary..element.end).step_by(page_size).find(|at| {
            let has_rows = || self.find_row_key(*at..element.end.min(at + page_size)).is_some();
            self.page_begins_in(*at..at + 1) || (!ends_well && (self.header(*at).is_some() || has_rows()))
        })
    }

    /// Whether a page that names its own place begins in `range`.
    fn page_begins_in(&self, range: Range<usize>) -> bool {
        let page_size = self.geometry.page_size;
        let mut boundaries = (range.start.next_multiple_of(page_size)..range.end).step_by(page_size);
        boundaries.any(|at| self.header(at).is_some_and(|header| self.geometry.offset(header.id) == at as u64))
    }

    fn number(&self, at: usize, width: usize) -> Option<u64> {
        let bytes = self.file.get(at..)?.get(..width)?.iter();
        let shift_in = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        Some(if self.geometry.big_endian { bytes.fold(0, shift_in) } else { bytes.rev().fold(0, shift_in) })
    }
}

fn is_bucket_name(key: &[u8]) -> bool {
    bucket::ALL.iter().any(|name| *name == key || differ_by_one_bit(name, key))
}

/// Whether it ends in another sector than the byte before it lies in.
fn crosses_sector(range: &Range<usize>) -> bool {
    range.start.next_multiple_of(SECTOR) < range.end
}

fn has_inner_sector(range: &Range<usize>) -> bool {
    range.start.next_multiple_of(SECTOR) + SECTOR <= range.end
}
