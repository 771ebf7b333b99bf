//! Writes a new, densely packed bbolt file in one pass.

use std::io::{self, Seek, SeekFrom, Write};

use super::page::{BUCKET_HEADER, ELEMENT, HEADER, Header, PageKind};
use super::{Geometry, Meta};

const FREELIST_PAGE: u64 = 2;
/// bbolt's rebalancing assumes that no branch has fewer, and it never splits a leaf below this either.
const MIN_ELEMENTS: usize = 2;

/// Takes buckets in name order, and each bucket's rows in key order. Memory is one leaf and a key per leaf.
pub struct Builder<W> {
    out: W,
    geometry: Geometry,
    next_page: u64,
    buckets: Vec<(Vec<u8>, Vec<u8>)>,
    leaf: Node,
    /// The first key and the page of each leaf written for the open bucket.
    leaves: Vec<(Vec<u8>, u64)>,
    last_key: Vec<u8>,
    scratch: Vec<u8>,
}

/// A page under construction: the keys and values end to end, and each element's (key size, value size or child).
#[derive(Default)]
struct Node {
    data: Vec<u8>,
    elements: Vec<(usize, u64)>,
}

impl<W: Write + Seek> Builder<W> {
    pub fn new(mut out: W, geometry: Geometry) -> io::Result<Self> {
        // etcd up to 3.2 needs a stored freelist; later ones drop it at their first commit.
        let mut head = vec![0; 2 * geometry.page_size];
        Header { id: FREELIST_PAGE, flags: PageKind::Freelist as u16, count: 0, overflow: 0 }
            .encode(geometry, &mut head);
        head.resize(3 * geometry.page_size, 0);
        out.write_all(&head)?;
        let (buckets, leaves, last_key, scratch) = Default::default();
        Ok(Self {
            out,
            geometry,
            next_page: FREELIST_PAGE + 1,
            buckets,
            leaf: Node::default(),
            leaves,
            last_key,
            scratch,
        })
    }

    /// Adds a row to the bucket that the next [`Self::finish_bucket`] names.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.add(key, value, false)
    }

    pub fn finish_bucket(&mut self, name: &[u8]) -> io::Result<()> {
        let mut value = Vec::new();
        if self.leaves.is_empty() && self.leaf.size() <= self.geometry.page_size / 4 {
            value.resize(BUCKET_HEADER, 0);
            std::mem::take(&mut self.leaf).encode(
                self.geometry,
                Header::default(),
                PageKind::Leaf,
                false,
                &mut value,
            )?;
        } else {
            let root = self.finish_tree(false)?;
            self.geometry.write::<8>(&mut value, root);
            value.resize(BUCKET_HEADER, 0);
        }
        self.last_key.clear();
        self.buckets.push((name.to_vec(), value));
        Ok(())
    }

    /// Writes the root bucket and the meta pages, and leaves the output at its end.
    pub fn finish(mut self) -> io::Result<W> {
        for (name, value) in std::mem::take(&mut self.buckets) {
            self.add(&name, &value, true)?;
        }
        let root = self.finish_tree(true)?;
        self.out.rewind()?;
        for position in [0, 1] {
            let (geometry, high_water) = (self.geometry, self.next_page);
            let meta = Meta { geometry, root, freelist: Some(FREELIST_PAGE), high_water, transaction: 2 + position };
            self.out.write_all(&meta.encode(position))?;
        }
        self.out.seek(SeekFrom::End(0))?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn add(&mut self, key: &[u8], value: &[u8], buckets: bool) -> io::Result<()> {
        if key <= &self.last_key[..] {
            return Err(io::Error::other("the keys for a new db are not in ascending order"));
        }
        key.clone_into(&mut self.last_key);
        if self.leaf.is_full(key.len() + value.len(), self.geometry.page_size) {
            self.flush_leaf(buckets)?;
        }
        self.leaf.data.extend_from_slice(key);
        self.leaf.data.extend_from_slice(value);
        self.leaf.elements.push((key.len(), value.len() as u64));
        Ok(())
    }

    fn flush_leaf(&mut self, buckets: bool) -> io::Result<()> {
        let mut leaf = std::mem::take(&mut self.leaf);
        let written = self.write_node(&mut leaf, PageKind::Leaf, buckets)?;
        self.leaves.push(written);
        self.leaf = leaf;
        Ok(())
    }

    /// Builds branch levels over the leaves until one page is left.
    fn finish_tree(&mut self, buckets: bool) -> io::Result<u64> {
        self.flush_leaf(buckets)?;
        let mut level = std::mem::take(&mut self.leaves);
        loop {
            if let [(_, root)] = level[..] {
                return Ok(root);
            }
            let (mut parents, mut branch) = (Vec::new(), Node::default());
            for (position, (key, child)) in level.iter().enumerate() {
                if level.len() - position >= MIN_ELEMENTS && branch.is_full(key.len(), self.geometry.page_size) {
                    parents.push(self.write_node(&mut branch, PageKind::Branch, false)?);
                }
                branch.data.extend_from_slice(key);
                branch.elements.push((key.len(), *child));
            }
            parents.push(self.write_node(&mut branch, PageKind::Branch, false)?);
            level = parents;
        }
    }

    /// Writes and empties `node`; returns its first key and its page.
    fn write_node(&mut self, node: &mut Node, kind: PageKind, buckets: bool) -> io::Result<(Vec<u8>, u64)> {
        let (id, pages) = (self.next_page, node.size().div_ceil(self.geometry.page_size));
        let header = Header { id, overflow: narrow(pages - 1)?, ..Header::default() };
        self.scratch.clear();
        node.encode(self.geometry, header, kind, buckets, &mut self.scratch)?;
        self.scratch.resize(pages * self.geometry.page_size, 0);
        self.out.write_all(&self.scratch)?;
        self.next_page += pages as u64;
        let first_key = node.data[..node.elements.first().map_or(0, |element| element.0)].to_vec();
        node.data.clear();
        node.elements.clear();
        Ok((first_key, id))
    }
}

impl Node {
    fn size(&self) -> usize {
        HEADER + ELEMENT * self.elements.len() + self.data.len()
    }

    /// Whether one more element would need a further page.
    fn is_full(&self, more: usize, page_size: usize) -> bool {
        let grows = self.size() + ELEMENT + more > self.size().next_multiple_of(page_size);
        (self.elements.len() >= MIN_ELEMENTS && grows) || self.elements.len() >= usize::from(u16::MAX) - MIN_ELEMENTS
    }

    fn encode(
        &self,
        geometry: Geometry,
        header: Header,
        kind: PageKind,
        buckets: bool,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        narrow::<u32>(self.size())?;
        Header { flags: kind as u16, count: narrow(self.elements.len())?, ..header }.encode(geometry, out);
        let mut distance = (ELEMENT * self.elements.len()) as u64;
        for &(key_size, last) in &self.elements {
            if kind == PageKind::Leaf {
                for word in [buckets.into(), distance, key_size as u64, last] {
                    geometry.write::<4>(out, word);
                }
                distance += last;
            } else {
                geometry.write::<4>(out, distance);
                geometry.write::<4>(out, key_size as u64);
                geometry.write::<8>(out, last);
            }
            distance = distance + key_size as u64 - ELEMENT as u64;
        }
        out.extend_from_slice(&self.data);
        Ok(())
    }
}

fn narrow<T: TryFrom<usize>>(number: usize) -> io::Result<T> {
    T::try_from(number).map_err(|_| io::Error::other("a key or value is too large for a bbolt page"))
}

#[cfg(test)]
mod tests {
    use super::super::{BucketValue, Metas, Page};
    use super::*;

    type Rows = Vec<(Vec<u8>, Vec<u8>)>;

    fn collect(geometry: Geometry, file: &[u8], page: Page<'_>, rows: &mut Rows) {
        assert!(page.kind == PageKind::Leaf || page.count() >= MIN_ELEMENTS);
        for position in 0..page.count() {
            if page.kind == PageKind::Leaf {
                let element = page.leaf_element(position).unwrap();
                rows.push((element.key.to_vec(), element.value.to_vec()));
            } else {
                let ((key, child), start) = (page.branch_element(position).unwrap(), rows.len());
                collect(geometry, file, Page::at(geometry, file, child).unwrap(), rows);
                assert_eq!(rows[start].0, key);
            }
        }
    }

    #[test]
    fn round_trips_in_every_geometry() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in (0..40).map(|step: u32| step * step) {
            let geometry = Geometry { page_size: 1024 << random.usize(..4), big_endian: random.bool() };
            let value = |random: &mut fastrand::Rng| vec![random.u8(..); random.usize(..9000) >> random.u32(..12)];
            let rows: Rows = (0..count).map(|n| (n.to_be_bytes().to_vec(), value(&mut random))).collect();
            let mut builder = Builder::new(io::Cursor::new(Vec::new()), geometry).unwrap();
            rows.iter().for_each(|(key, value)| builder.put(key, value).unwrap());
            builder.finish_bucket(b"only").unwrap();
            let file = builder.finish().unwrap().into_inner();

            let meta = Metas::decode(&file).current().unwrap();
            assert_eq!((meta.geometry, geometry.offset(meta.high_water)), (geometry, file.len() as u64));
            let bucket = Page::at(geometry, &file, meta.root).unwrap().leaf_element(0).unwrap();
            let root = match BucketValue::decode(geometry, bucket.value).unwrap() {
                BucketValue::Root(id) => Page::at(geometry, &file, id).unwrap(),
                BucketValue::Inline(page) => page,
            };
            let mut read = Rows::new();
            collect(geometry, &file, root, &mut read);
            assert_eq!(read, rows);
        }
    }
}
