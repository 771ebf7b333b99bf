//! Healthy histories that are easily taken for damage.

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Client, Member, Result, Series, encode};
use serde_json::json;

use crate::etcdfsck_json;

/// Has a real server add `history` to a directory with a purged log, and expects a clean check.
fn stays_clean(series: Series, history: impl FnOnce(&Client) -> Result<()>) -> Result<()> {
    if !series.available() {
        return Ok(());
    }
    let fixture = Fixture::purged_log(series)?;
    let server = Member::new(series, &fixture.data_dir)?.start()?;
    history(server.client())?;
    server.stop()?;
    etcdfsck_json!("check", fixture.data_dir).exits(0);
    Ok(())
}

#[test]
fn a_key_that_joins_a_lease_without_a_new_value_may_vanish_with_it() -> Result<()> {
    stays_clean(Series::V3_6, |etcd| {
        let lease = etcd.grant(1000)?;
        etcd.put("/joins-later", "a value that was put without a lease")?;
        etcd.call("kv/put", &json!({"key": encode("/joins-later"), "ignore_value": true, "lease": lease.to_string()}))?;
        etcd.revoke(lease)?;
        etcd.compact(etcd.put("/after", "the revoke")?)
    })
}
