//! Two copies are mixed only if they are shown to be one history.

mod learners;
mod mark;
mod nearby;
mod peers;
mod prune;
mod replay;
mod split;

use std::fs;
use std::path::Path;

use anyhow::Context;
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Client, Member, Result, Series, files};

const SERIES: Series = Series::V3_5;

/// Puts `/PREFIX/0` and so on, one revision each.
fn put_many(client: &Client, prefix: &str, keys: usize, value: &str) -> Result<()> {
    (0..keys).try_for_each(|key| client.put(format!("/{prefix}/{key}"), value).map(drop))
}

/// Gives a new member 100 keys under `/old` that no entry of its log holds, by way of a restore from `backup`.
fn make_old(member: &Member, backup: &Path) -> Result<()> {
    let server = member.start()?;
    for key in 0..100 {
        server.client().put(format!("/old/{key}"), format!("value {key:03} {}", "x".repeat(300)))?;
    }
    server.client().compact(server.client().revision()?)?;
    server.client().save_backup(backup)?;
    server.stop()?;
    fs::remove_dir_all(&member.data_dir)?;
    member.restore(backup, &[])
}

/// Zeroes every page that holds `/old/50`, freed ones too.
fn destroy_an_old_leaf(member: &Member) -> Result<()> {
    let db = files::db(&member.data_dir);
    let size = survey_backend(&db)?.meta.geometry.page_size;
    let mut bytes = fs::read(&db)?;
    let holds_it = |page: &&mut [u8]| page.windows(9).any(|window| window == b"value 050");
    let mut pages = bytes.chunks_mut(size).filter(holds_it).peekable();
    pages.peek().context("no page holds the key")?;
    pages.for_each(|page| page.fill(0));
    Ok(fs::write(&db, bytes)?)
}
