//! What points at which page, among the pages in use and the freed ones.

use etcdfsck_format::bolt::{BucketValue, Page, PageKind};
use rayon::prelude::*;

use super::Backend;

#[derive(Clone, Copy, Debug)]
pub struct Link<'a> {
    pub from: u64,
    pub kind: LinkKind<'a>,
    /// Whether `from` is part of the commit that etcd would open.
    pub is_current: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind<'a> {
    /// A meta page names the root, which lists the buckets.
    Root,
    /// A meta page names the freelist.
    Freelist,
    /// A leaf holds the bucket of this name.
    Bucket(&'a [u8]),
    /// A branch lists it under this key.
    Child(&'a [u8]),
    /// It continues `from`, and has no header.
    Overflow,
    ListedFree,
}

impl<'a> Backend<'a> {
    /// Every link to page `id`, the current ones first.
    pub fn links_to(&self, id: u64) -> Vec<Link<'a>> {
        let geometry = self.geometry();
        let mut links: Vec<_> = (2..self.file.len() / geometry.page_size)
            .into_par_iter()
            .filter_map(|position| Page::at(geometry, self.file, position as u64).ok())
            .flat_map_iter(|page| {
                let (from, is_current) = (page.header.id, self.used.contains(page.header.id as usize));
                let overflows = id > from && id - from <= page.header.overflow.into();
                let kinds = self.pointers(&page, id).into_iter().chain(overflows.then_some(LinkKind::Overflow));
                kinds.map(move |kind| Link { from, kind, is_current })
            })
            .collect();
        for (from, meta) in (0..).zip(self.metas.0).filter_map(|(from, meta)| Some((from, meta.ok()?))) {
            let kinds = [(Some(meta.root), LinkKind::Root), (meta.freelist, LinkKind::Freelist)];
            let kinds = kinds.into_iter().filter(|(page, _)| *page == Some(id));
            links.extend(kinds.map(|(_, kind)| Link { from, kind, is_current: Some(meta) == self.meta }));
        }
        links.sort_by_key(|link| !link.is_current);
        links
    }

    /// The links from a meta page down to page `id`; empty if the current commit does not lead there.
    pub fn path_to(&self, id: u64) -> Vec<Link<'a>> {
        let mut path: Vec<Link<'a>> = Vec::new();
        loop {
            let below = path.last().map_or(id, |link| link.from);
            let is_new = |link: &Link<'_>| link.from != id && path.iter().all(|earlier| earlier.from != link.from);
            let mut links = self.links_to(below).into_iter().filter(|link| link.is_current && is_new(link));
            match links.find(|link| link.kind != LinkKind::ListedFree) {
                Some(link) if link.from < 2 => return [link].into_iter().chain(path.into_iter().rev()).collect(),
                Some(link) => path.push(link),
                None => return Vec::new(),
            }
        }
    }

    fn pointers(&self, page: &Page<'a>, id: u64) -> Vec<LinkKind<'a>> {
        let positions = 0..page.count();
        match page.kind {
            PageKind::Branch => {
                let children = positions.filter_map(|position| page.branch_element(position));
                children.filter(|(_, child)| *child == id).map(|(key, _)| LinkKind::Child(key)).collect()
            }
            PageKind::Leaf => {
                let buckets =
                    positions.map_while(|position| page.leaf_element(position).filter(|element| element.is_bucket));
                let has_root = |value| matches!(BucketValue::decode(self.geometry(), value), Ok(BucketValue::Root(root)) if root == id);
                buckets.filter(|bucket| has_root(bucket.value)).map(|bucket| LinkKind::Bucket(bucket.key)).collect()
            }
            PageKind::Freelist => page
                .free_pages()
                .into_iter()
                .flatten()
                .find(|free| *free == id)
                .map(|_| LinkKind::ListedFree)
                .into_iter()
                .collect(),
            PageKind::Meta => Vec::new(),
        }
    }
}
