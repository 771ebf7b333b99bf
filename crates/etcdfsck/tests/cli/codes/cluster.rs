//! Members side by side.

use std::path::{Path, PathBuf};

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Cluster, Damage, Member, Result, Series, scratch, wait_until};

use super::inputs::{Identity, SERIES, copy_beside, flip_an_old_value, members, suffer};
use super::{LeftOut, Row, row};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json, forge};

/// Member 0 of a recorded cluster has stopped before the other two.
pub const ROWS: &[Row] = &[
    row("cluster-differs", members_of_two_clusters),
    row("history-forked", || compare_after(|[behind, ..]| forge::commit_put(behind, "/only-here", "value"))),
    row("member-diverged", || compare_after(|[_, peer, _]| flip_an_old_value(peer))),
    row("member-lags", || compare_after(|_| Ok(()))),
    row("member-repeated", member_and_its_copy),
    row("member-uncompared", || compare_after(|[_, peer, _]| suffer(peer, Damage::DbZeroLeaf))),
    row("members-disagree", || compare_after(|[_, peer, _]| readdress(peer))),
    row("writes-may-be-missing", member_and_its_copy),
    row("entries-forgotten", || compare_after(|[_, peer, _]| forge::commit_put(peer, "/only-here", "value"))),
    row("endpoint-no-leader", || without_quorum(&[])),
    row("member-unreachable", || without_quorum(&["--cluster"])),
    row("quota-near", member_near_its_quota),
];

fn compare_after(change: fn(&[PathBuf; 3]) -> Result<()>) -> Result<Run> {
    let fixture = Fixture::one_of_three(SERIES)?;
    let dirs = members(&fixture)?;
    change(&dirs)?;
    Ok(etcdfsck_json!("compare", dirs[0], dirs[1], dirs[2]))
}

fn members_of_two_clusters() -> Result<Run> {
    let (one, other) = (Fixture::one_of_three(Series::V3_5)?, Fixture::one_of_three(Series::V3_6)?);
    Ok(etcdfsck_json!("compare", one.data_dir, other.data_dir))
}

fn member_and_its_copy() -> Result<Run> {
    let fixture = Fixture::one_of_three(SERIES)?;
    Ok(etcdfsck_json!("compare", fixture.data_dir, copy_beside(&fixture, "copy")?))
}

fn readdress(dir: &Path) -> Result<()> {
    let map = format!("{}=http://127.0.0.2:2380", Identity::of(dir)?.peer_url);
    etcdfsck!("member", "readdress", dir, "--map", map, "--apply").exits(0);
    Ok(())
}

fn without_quorum(flags: &[&str]) -> Result<Run> {
    if !SERIES.available() {
        return Err(LeftOut.into());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(SERIES, root.path(), 2, &[])?;
    cluster.start_all()?;
    cluster.settle()?;
    cluster.kill(1);
    let survivor = cluster.client(0);
    wait_until("the leader is lost", || Ok(survivor.status()?.leader == 0))?;
    Ok(Run::of(command().args(["check", survivor.url(), "--format", "json"]).args(flags)))
}

fn member_near_its_quota() -> Result<Run> {
    if !SERIES.available() {
        return Err(LeftOut.into());
    }
    let root = scratch()?;
    let server = Member::new(SERIES, root.path().join("data"))?.flag("--quota-backend-bytes=1000000").start()?;
    server.client().put("/big", vec![b'x'; 850_000])?;
    Ok(etcdfsck_json!("check", "--cluster", server.client().url()))
}
