//! Mount points, full disks and separate WAL directories. `shrink` stands for any write.

use std::fs;
use std::path::Path;
use std::process::Command;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Member, Result, Series, Served, files, output};

use super::{tool_works, undo_dir};
use crate::{etcdfsck, etcdfsck_json};

/// Runs a script with a small file system of its own at `$M`, which holds a copy of `data`; `$E` is the binary.
/// Gives `None` where mounting is not allowed.
pub fn on_own_disk(data: &Path, script: &str) -> Result<Option<String>> {
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--map-root-user", "sh", "-euc"]);
        command
    };
    let mount_point = data.with_file_name("mount");
    fs::create_dir(&mount_point)?;
    let mount = r#"mount -t tmpfs -o size=8m,mode=700 none "$M""#;
    if !tool_works(unshare().arg(mount).env("M", &mount_point)) {
        return Ok(None);
    }
    let script = format!(
        r#"{mount}; cp -a --sparse=always "$D/." "$M"
        fill() {{ cat /dev/zero > "$1" 2>/dev/null || true; }}
        exits() {{ wanted=$1; shift; status=0; "$E" "$@" 2>&1 || status=$?; [ $status = $wanted ]; }}
        {script}"#
    );
    output(unshare().arg(script).env("M", mount_point).env("D", data).env("E", env!("CARGO_BIN_EXE_etcdfsck")))
        .map(Some)
}

#[test]
fn a_mount_point_needs_an_undo_dir() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let script = r#"
        exits 2 shrink "$M" --apply; diff -r "$D" "$M"
        exits 0 shrink "$M" --apply --undo-dir "$D.records"; exits 0 check "$M"
        if diff -rq "$D" "$M"; then exit 1; fi
        exits 0 undo "$M" --apply --undo-dir "$D.records"; diff -r "$D" "$M""#;
    let Some(said) = on_own_disk(&fixture.data_dir, script)? else { return Ok(()) };
    assert!(said.contains("Name a permanent directory with --undo-dir"), "{said}");
    Ok(())
}

#[test]
fn a_full_disk_is_refused_until_prune_has_made_room() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let script = r#"
        fill "$M/etcd_perf.0.0"
        exits 1 shrink "$M" --apply --no-undo --format json; diff -r "$D/member" "$M/member"
        exits 0 prune "$M" --apply --delete; diff -r "$D" "$M"
        mkdir "$M/member.bak"; fill "$M/member.bak/name"
        exits 0 prune "$M" --apply --delete --only member.bak --accept-loss; cat "$M"/member/etcdfsck-losses-*.json
        exits 0 shrink "$M" --apply --no-undo; exits 0 check "$M""#;
    let Some(said) = on_own_disk(&fixture.data_dir, script)? else { return Ok(()) };
    assert!(said.contains(r#""refusal": "no-space""#) && said.contains(r#""format": 1"#), "{said}");
    Ok(())
}

#[test]
fn a_separate_wal_dir_is_written_undone_and_taken_along_by_out() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_6)?;
    let (data, wal, out) = (&fixture.data_dir, fixture.beside("wal"), fixture.beside("out"));
    fs::rename(data.join("member/wal"), &wal)?;
    let state = || Ok::<_, anyhow::Error>((files::fingerprint(data)?, files::fingerprint(&wal)?));
    let before = state()?;

    let written = etcdfsck_json!("shrink", data, "--wal-dir", wal, "--out", out).exits(0).json();
    assert!(written["applied"] == true && written["undo"].is_null() && !undo_dir(data).exists());
    assert_eq!(state()?, before);
    etcdfsck!("shrink", data, "--wal-dir", wal, "--out", out).exits(2).says("already exists");

    etcdfsck!("shrink", data, "--wal-dir", wal, "--apply").exits(0);
    assert!(!data.join("member/wal").exists());
    assert_eq!(files::fingerprint(&wal)?, files::fingerprint(&out.join("member/wal"))?);
    assert_eq!(files::fingerprint(&data.join("member/snap"))?, files::fingerprint(&out.join("member/snap"))?);
    etcdfsck!("undo", data, "--apply").exits(0);
    assert_eq!(state()?, before);

    if fixture.series.available() {
        let server = Member::new(fixture.series, out)?.start()?;
        assert_eq!(Served::read(server.client())?.keys, fixture.served.keys);
    }
    Ok(())
}
