//! A member that is its whole cluster.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Context;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Alarm, Member, Result, Series, Served, files, for_each_case, scratch, wait_until};

use super::{append_put, deleted_keys, lost_keys, some_series};
use crate::forge::{commit_alarm, commit_put};
use crate::{etcdfsck, etcdfsck_json};

/// The judge is a copy on which etcd itself gets the same requests.
#[test]
fn an_old_member_ends_as_if_etcd_had_made_the_edit() -> Result<()> {
    for_each_case(&Vec::from_iter(Series::all_available()), |&series| {
        let fixture = Fixture::purged_log(series)?;
        let (data, online, value) = (&fixture.data_dir, fixture.beside("online"), fixture.beside("value"));
        for key in ["/flood/applied-late", "/flood0"] {
            append_put(data, key, true)?;
        }
        append_put(data, "/flood/uncommitted", false)?;
        files::sparse_copy(data, &online)?;
        let leased = fixture
            .served
            .keys
            .iter()
            .find(|row| row.lease != 0 && row.key.iter().all(u8::is_ascii_graphic))
            .context("no key has a lease")?;
        let key = String::from_utf8(leased.key.clone())?;
        fs::write(&value, b"any \0 bytes \xff\n")?;

        let server = Member::new(series, &online)?.start()?;
        server.client().delete_range("/flood/", "/flood0")?;
        server.client().put_leased(&key, fs::read(&value)?, leased.lease)?;
        let expected = Served::read(server.client())?;
        drop(server);

        let (untouched, old) = (files::fingerprint(data)?, etcdfsck_json!("member", "list", data).json());
        let edit = |flag: &str| {
            etcdfsck_json!(
                "edit",
                data,
                "--delete-prefix=/flood/",
                "--put",
                key,
                "--value-file",
                value,
                "--apply",
                flag
            )
        };
        let refused = edit("--no-undo").exits(1).json();
        assert_eq!(refused["refusal"], "needs-accept-loss");
        assert_eq!(deleted_keys(&refused), ["/flood/applied-late", "/flood/uncommitted"].map(Vec::from).into());
        assert_eq!(files::fingerprint(data)?, untouched);
        edit("--accept-loss").exits(0);
        etcdfsck!("undo", data, "--apply").exits(0);
        assert_eq!(files::fingerprint(data)?, untouched);

        assert_eq!(edit("--accept-loss").exits(0).json()["edit"]["revision"], expected.revision);
        assert_eq!(edit("--accept-loss").exits(0).json()["applied"], false);
        assert_eq!(etcdfsck_json!("member", "list", data).json()["cluster_id"], old["cluster_id"]);
        etcdfsck!("check", data, "--from", fixture.backup).exits(0);
        etcdfsck!("undelete", data, "/flood/").exits(0).says("/flood/uncommitted");

        let server = Member::new(series, data)?.start()?;
        assert_eq!(Served::read(server.client())?.differences(&expected), [""; 0]);
        server.client().revoke(leased.lease)?;
        assert!(server.client().get(&key)?.is_none());
        server.client().probe_write()?;
        server.stop()?;
        etcdfsck!("check", data).exits(0);
        Ok(())
    })
}

#[test]
fn keys_are_put_back_from_a_backup() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(Series::V3_6, root.path().join("data"))?;
    let (data, backup, later) = (&member.data_dir, root.path().join("backup.db"), root.path().join("later.db"));
    let server = member.start()?;
    let client = server.client();
    let (lasting, revoked) = (client.grant(3600)?, client.grant(3600)?);
    for (key, lease) in [("/overwritten", 0), ("/deleted", lasting), ("/expired", revoked), ("/same", 0)] {
        client.put_leased(key, format!("the good value of {key}"), lease)?;
    }
    client.save_backup(&backup)?;
    client.put("/overwritten", "rubbish")?;
    client.delete("/deleted")?;
    client.revoke(revoked)?;
    client.compact(client.revision()?)?;
    client.save_backup(&later)?;
    server.stop()?;

    etcdfsck!("edit", data, "--put=/nowhere", "--from", backup).exits(1).says("has no key");
    etcdfsck!("edit", data, "--put=/overwritten", "--from", backup, "--from", later).exits(1).says("different values");
    files::flip_bit(&later, later.metadata()?.len() - 1, 0)?;
    etcdfsck!("edit", data, "--put=/same", "--from", later).exits(1).says("cannot be trusted");

    let keys = ["/overwritten", "/deleted", "/expired", "/same"].map(|key| format!("--put={key}"));
    let refused = etcdfsck_json!("edit", data, keys[0], keys[1], keys[3], "--from", backup, "--compact", "--apply")
        .exits(1)
        .json();
    assert_eq!(refused["refusal"], "needs-accept-loss");
    assert_eq!(lost_keys(&refused, "overwritten-keys"), [Vec::from("/overwritten")].into());
    // A key that is only created loses nothing.
    etcdfsck!("edit", data, keys[1], "--from", backup, "--compact").exits(0);
    let run = etcdfsck!("edit", data, keys[0], keys[1], keys[2], keys[3], "--from", backup, "--apply").exits(0);
    assert!(run.stdout.contains("/overwritten") && !run.stdout.contains("good value"), "{run}");
    run.says("\"/expired\" had a lease").says("\"/same\" has this value already");
    let served = Served::read(member.start()?.client())?;
    for (key, lease, version) in [("/overwritten", 0, 3), ("/deleted", lasting, 1), ("/expired", 0, 1), ("/same", 0, 1)]
    {
        let row = served.key(key).context(key)?;
        assert_eq!(row.value, format!("the good value of {key}").into_bytes());
        assert_eq!((row.lease, row.version), (lease, version), "{key}");
    }
    Ok(())
}

#[test]
fn under_nospace_a_delete_compacts_and_no_watch_can_miss_it() -> Result<()> {
    for_each_case(&Vec::from_iter(Series::all_available()), |&series| {
        let fixture = Fixture::purged_log(series)?;
        let data = &fixture.data_dir;
        commit_put(data, "/flood/1", "x")?;
        commit_alarm(data)?;
        commit_put(data, "/refused", "x")?;
        let run = etcdfsck_json!("edit", data, "--delete=/flood/1", "--apply", "--accept-loss").exits(0);
        let document = run.json();
        let kinds = document["losses"].as_array().into_iter().flatten().filter_map(|loss| loss["kind"].as_str());
        assert_eq!(BTreeSet::from_iter(kinds), ["deleted-keys", "history", "refused-requests"].into(), "{run}");
        etcdfsck!("check", data, "--from", fixture.earlier_backup).exits(0);

        let server = Member::new(series, data)?.start()?;
        let served = Served::read(server.client())?;
        assert_eq!(served.keys, fixture.served.keys);
        assert!(served.alarms.iter().all(|(_, alarm)| *alarm != Alarm::NoSpace));
        // A client that saw the put goes on with the revision of the delete.
        let of_the_delete = fixture.served.revision + 2;
        assert_eq!(served.revision, of_the_delete + 1);
        let error = server.client().keys_at(of_the_delete).err().context("the revision can still be read")?;
        assert!(format!("{error:#}").contains("compacted"), "{error:#}");
        server.client().probe_write()
    })
}

/// Up to 3.4 these entries are past the consistent index, and their outcome is in the backend.
#[test]
fn auth_that_was_switched_on_last_is_switched_off_without_loss() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_3, Series::V3_4], Series::V3_2), |&series| {
        let root = scratch()?;
        let member = Member::new(series, root.path().join("data"))?;
        let server = member.start()?;
        server.client().put("/kept", "x")?;
        server.client().enable_auth()?;
        server.stop()?;
        etcdfsck!("edit", member.data_dir, "--disable-auth", "--apply").exits(0).says("Switch authentication off");
        let server = member.start()?;
        server.client().probe_write()?;
        server.client().enable_auth()?.probe_write()
    })
}

#[test]
fn space_takes_no_history_for_a_flood() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5], Series::V3_7), |&series| {
        let root = scratch()?;
        let mut member = Member::new(series, root.path().join("data"))?;
        member.flags.push("--quota-backend-bytes=1048576".into());
        let server = member.start()?;
        server.client().put("/other", "x")?;
        wait_until("etcd raises NOSPACE", || {
            let _ = server.client().put("/app/settings", "x".repeat(50_000));
            Ok(!server.client().alarms()?.is_empty())
        })?;
        server.stop()?;
        let report = etcdfsck_json!("space", member.data_dir).exits(0).json();
        assert!(report["nospace"] == true && report["flood"].is_null(), "{report}");
        Ok(())
    })
}
