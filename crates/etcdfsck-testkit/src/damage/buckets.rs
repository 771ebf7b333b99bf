//! Changes to what a backend holds that leave its pages well formed, as a bug or an edit by hand does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use etcdfsck_format::bolt::{BucketValue, Builder, Geometry, Metas, Page, PageKind};

pub type Bucket = BTreeMap<Vec<u8>, Vec<u8>>;

/// Writes a sound backend anew, with one bucket changed by `edit`.
pub fn edit_bucket(db: &Path, edited: &[u8], edit: impl FnOnce(&mut Bucket)) -> Result<()> {
    let (geometry, mut buckets) = read_buckets(db)?;
    edit(buckets.get_mut(edited).context("no such bucket")?);
    write_buckets(db, geometry, buckets)
}

/// Writes a sound backend anew, as a machine of the other byte order would have. A backup loses its SHA-256.
pub fn swap_byte_order(db: &Path) -> Result<()> {
    let (geometry, buckets) = read_buckets(db)?;
    write_buckets(db, Geometry { big_endian: !geometry.big_endian, ..geometry }, buckets)
}

fn read_buckets(db: &Path) -> Result<(Geometry, BTreeMap<Vec<u8>, Bucket>)> {
    let file = fs::read(db)?;
    let meta = Metas::decode(&file).current().context("no valid meta page")?;
    let geometry = meta.geometry;

    let mut buckets = BTreeMap::new();
    for (name, value) in read_tree(&file, geometry, Page::at(geometry, &file, meta.root)?)? {
        let root = match BucketValue::decode(geometry, &value)? {
            BucketValue::Root(id) => Page::at(geometry, &file, id)?,
            BucketValue::Inline(page) => page,
        };
        buckets.insert(name, read_tree(&file, geometry, root)?);
    }
    Ok((geometry, buckets))
}

fn write_buckets(db: &Path, geometry: Geometry, buckets: BTreeMap<Vec<u8>, Bucket>) -> Result<()> {
    let mut builder = Builder::new(File::create(db)?, geometry)?;
    for (name, bucket) in buckets {
        for (key, value) in bucket {
            builder.put(&key, &value)?;
        }
        builder.finish_bucket(&name)?;
    }
    builder.finish()?;
    Ok(())
}

fn read_tree(file: &[u8], geometry: Geometry, page: Page<'_>) -> Result<Bucket> {
    let mut records = Bucket::new();
    for position in 0..page.count() {
        if page.kind == PageKind::Branch {
            let (_, child) = page.branch_element(position).context("a bad branch element")?;
            records.extend(read_tree(file, geometry, Page::at(geometry, file, child)?)?);
        } else {
            let element = page.leaf_element(position).context("a bad leaf element")?;
            records.insert(element.key.to_vec(), element.value.to_vec());
        }
    }
    Ok(records)
}
