//! Healthy histories that are easily taken for damage, and those for which replay has a short cut.

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_testkit::damage::edit_bucket;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Client, Member, Result, Series, Served, encode, files, scratch};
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

#[test]
fn a_queue_and_a_reused_lease_are_verified_in_full() -> Result<()> {
    for series in [Series::V3_5, Series::V3_7].into_iter().filter(|series| series.available()) {
        let root = scratch()?;
        let member = Member::new(series, root.path().join("data"))?;
        let server = member.start()?;
        let etcd = server.client();
        for round in 0..150 {
            etcd.call("lease/grant", &json!({"ID": "7", "TTL": "1000"}))?;
            etcd.put_leased(format!("/leased/{round}"), "goes with the lease", 7)?;
            etcd.put_all([(format!("/queue/{round}"), "a job"), (format!("/kept/{round}"), "stays")])?;
            etcd.revoke(7)?;
            if round % 3 > 0 {
                etcd.delete_range("/queue/", "/queue0")?;
            }
        }
        let served = Served::read(etcd)?;
        server.stop()?;
        let checked = etcdfsck_json!("check", member.data_dir, "--fail-on", "warning").exits(0).target();
        assert_eq!(checked["coverage"], json!({"live_values": 150, "verified": 150, "unverified": 0}));
        std::fs::remove_file(files::db(&member.data_dir))?;
        etcdfsck_json!("repair", member.data_dir, "--apply").exits(0);
        assert_eq!(Served::read(member.start()?.client())?.keys, served.keys);
    }
    Ok(())
}

/// Such transactions are compared on all cores, past the serial replay.
#[test]
fn any_change_to_a_row_of_a_bulk_load_is_found() -> Result<()> {
    let root = scratch()?;
    let member = Member::new(Series::V3_5, root.path().join("data"))?;
    let server = member.start()?;
    for batch in 0..40 {
        let pairs = (0..10).map(|number| (format!("/bulk/{}/{number}", batch % 25), format!("of batch {batch}")));
        server.client().put_all(pairs)?;
    }
    server.stop()?;
    assert_eq!(etcdfsck_json!("check", member.data_dir).exits(0).target()["coverage"]["verified"], 250);

    let changes: [fn(&mut Row<'_>); 5] = [
        |row| row.value = b"of another batch",
        |row| row.key = b"/bulk/renamed",
        |row| row.lease = 5,
        |row| row.version += 1,
        |row| row.create_revision -= 1,
    ];
    // One row creates its key, and one replaces a value.
    for (main, (number, change)) in
        [20, 35].into_iter().flat_map(|main| changes.iter().enumerate().map(move |it| (main, it)))
    {
        let (copy, revision) = (root.path().join(format!("{main}-{number}")), Revision { main, sub: 4 });
        files::sparse_copy(&member.data_dir, &copy)?;
        edit_bucket(&files::db(&copy), b"key", |rows| {
            let stored = rows.get_mut(&revision.encode()[..]).unwrap();
            let before = stored.clone();
            let mut row = Row::decode(revision, false, &before).unwrap();
            change(&mut row);
            row.encode_value(stored);
        })?;
        let run = etcdfsck_json!("check", copy).exits(1);
        assert!(run.codes("error").contains(&"db-row-differs".into()), "{run}");
        assert_eq!(run.target()["coverage"]["unverified"], 1, "{run}");
    }
    Ok(())
}
