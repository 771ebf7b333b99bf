//! Edits to a backend that know its structure.

use std::io::Cursor;

use etcdfsck_format::bolt::{Builder, Metas};
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::Backend;

use crate::{Input, message};

const PAGE: usize = 4096;

type Rows = Vec<(Vec<u8>, Vec<u8>)>;

/// Changes a number in a meta page, and sets the page's checksum.
pub fn edit_meta(file: &mut [u8], input: &mut Input) {
    let position = input.below(2);
    let Ok(mut meta) = Metas::decode(file).0[position] else { return };
    match input.byte() % 5 {
        0 => meta.root = input.number(meta.root),
        1 => meta.high_water = input.number(meta.high_water),
        2 => meta.transaction = input.number(meta.transaction),
        3 => meta.freelist = Some(input.number(meta.freelist.unwrap_or(2))),
        _ => meta.geometry.page_size = 1024 << input.below(8),
    }
    let page = meta.encode(position as u64);
    file.iter_mut().skip(position * PAGE).zip(&page[..PAGE.min(page.len())]).for_each(|(old, new)| *old = *new);
}

/// Changes a number in a page's header or elements, or misdirects a whole page.
pub fn edit_page(file: &mut [u8], input: &mut Input) {
    let pages = file.as_chunks_mut::<PAGE>().0;
    let other = input.pick(pages).map(|page| *page);
    let (Some(page), Some(other)) = (input.pick(pages), other) else { return };
    match input.byte() % 8 {
        0 => *page = other,
        1 => page[8..].copy_from_slice(&other[8..]),
        _ => {
            let (at, width) = (2 * input.below(256), 2 << input.below(3));
            let old = page[at..at + width].iter().rfold(0, |number, byte| number << 8 | u64::from(*byte));
            page[at..at + width].copy_from_slice(&input.number(old).to_le_bytes()[..width]);
        }
    }
}

/// Changes the rows of a bucket, and writes a sound tree around them.
pub fn edit_rows(file: &mut Vec<u8>, input: &mut Input) {
    let mut buckets = rows_of(file);
    // Half of the edits go to the keys.
    let key_bucket = buckets.iter().position(|(name, _)| name == bucket::KEY).filter(|_| input.byte() < 128);
    let position = key_bucket.unwrap_or_else(|| input.below(buckets.len()));
    let Some((_, rows)) = buckets.get_mut(position) else { return };
    match (input.byte() % 8, input.pick(rows)) {
        (0, _) => input.shuffle(rows),
        (1, _) | (_, None) => rows.push((input.bytes().to_vec(), input.bytes().to_vec())),
        (2, Some((key, _))) => edit_number(key, input),
        (3, Some((key, _))) if key.ends_with(b"t") => drop(key.pop()),
        (3, Some((key, _))) => key.push(b't'),
        (4, Some((_, value))) => edit_number(value, input),
        (_, Some((_, value))) => message::edit(value, input),
    }
    rows.retain(|(key, _)| !key.is_empty());
    rows.sort();
    rows.dedup_by(|next, last| next.0 == last.0);
    let mut builder = Builder::new(Cursor::new(Vec::new()), Default::default()).unwrap();
    for (name, rows) in &buckets {
        rows.iter().for_each(|(key, value)| builder.put(key, value).unwrap());
        builder.finish_bucket(name).unwrap();
    }
    *file = builder.finish().unwrap().into_inner();
}

/// Revisions and indexes are big-endian, at the start or after a separator.
fn edit_number(bytes: &mut [u8], input: &mut Input) {
    if let Some(number) = bytes.get_mut(9 * input.below(2)..).and_then(<[u8]>::first_chunk_mut) {
        *number = input.number(u64::from_be_bytes(*number)).to_be_bytes();
    }
}

fn rows_of(file: &[u8]) -> Vec<(Vec<u8>, Rows)> {
    let backend = Backend::read(file);
    let keys = backend.history.rows().iter().map(|stored| {
        let mut key = Vec::new();
        stored.row().encode_key(&mut key);
        (key, stored.stored().to_vec())
    });
    let mut buckets = Vec::new();
    for (name, rows) in &backend.buckets {
        let mut rows: Rows = match *name {
            bucket::KEY => keys.clone().collect(),
            _ => rows.iter().map(|(key, value)| (key.to_vec(), value.to_vec())).collect(),
        };
        rows.sort();
        rows.dedup_by(|next, last| next.0 == last.0);
        buckets.push((name.to_vec(), rows));
    }
    buckets
}
