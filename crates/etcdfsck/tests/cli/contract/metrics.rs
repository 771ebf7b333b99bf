//! The metrics that `audit` and `check` print.

use std::collections::BTreeSet;
use std::fs;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, files};

use crate::etcdfsck;

/// Of a store with a sound and a corrupt backup, and of a damaged member, which have a sample of every metric.
pub fn printed() -> Result<String> {
    let fixture = Fixture::whole_log(Series::V3_6)?;
    let store = fixture.beside("store");
    fs::create_dir(&store)?;
    fs::copy(&fixture.backup, store.join("sound.db"))?;
    fs::copy(&fixture.backup, store.join("corrupt.db"))?;
    files::flip_bit(&store.join("corrupt.db"), 20_000, 0)?;
    Damage::WalFlipEntry.apply(&fixture.data_dir, 1)?;
    let checked = etcdfsck!("check", fixture.data_dir, "--format=prometheus").exits(1).stdout;
    Ok(etcdfsck!("audit", store, "--shard=0/1", "--format=prometheus").exits(1).stdout + &checked)
}

/// Each series without its values, as `name{label=,label=}`.
pub fn shapes(lines: &str) -> BTreeSet<String> {
    let series =
        lines.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_inclusive('}').next());
    series.map(|series| series.split('"').step_by(2).collect()).collect()
}
