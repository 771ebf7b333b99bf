//! A repair that would lose data first points to the member's own copies.

use std::fs;
use std::path::Path;

use etcdfsck_testkit::{Member, Result, Served, files, scratch};

use super::{SERIES, destroy_an_old_leaf, make_old, put_many};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

/// The command of the first advice, if it names a source.
fn offered(data: &Path) -> Option<Vec<String>> {
    let plan = etcdfsck_json!("repair", data, "--apply").exits(1).json();
    assert_eq!(plan["refusal"], "needs-accept-loss");
    let (_, line) = plan["safe_steps"][0].as_str().unwrap().split_once(":  ")?;
    let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
    words.iter().any(|word| word == "--from").then_some(words)
}

#[test]
fn a_copy_of_this_history_is_offered_wherever_it_lies_and_no_other() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let path = |name: &str| root.path().join(name);
    fs::create_dir_all(path("host/var/lib/snapshots"))?;
    let member = Member::new(SERIES, path("host/var/lib/etcd"))?;
    let data = &member.data_dir;
    make_old(&member, &path("start.db"))?;
    let server = member.start()?;
    put_many(server.client(), "new", 5, "v")?;
    server.client().save_backup(&path("own.db"))?;
    let served = Served::read(server.client())?;
    server.stop()?;
    files::sparse_copy(data, &path("own"))?;
    destroy_an_old_leaf(&member)?;
    files::sparse_copy(data, &path("damaged"))?;

    let stranger = Member::new(SERIES, path("stranger"))?.start()?;
    put_many(stranger.client(), "old", 100, "of another cluster")?;
    stranger.client().save_backup(&path("host/var/lib/snapshots/stranger.db"))?;
    stranger.stop()?;
    assert_eq!(offered(data), None);

    for (copy, place) in [
        ("own.db", "host/var/lib/snapshots/etcd-snapshot-1"),
        ("own.db", "host/etc/kubernetes/cluster-backup/snapshot_1.db"),
        ("own", "host/var/lib/etcd.bak"),
    ] {
        fs::create_dir_all(path(place).parent().unwrap())?;
        files::sparse_copy(&path(copy), &path(place))?;
        let words = offered(data).unwrap_or_else(|| panic!("{place} is not offered"));
        assert_eq!(words.iter().filter(|word| *word == "--from").count(), 1, "{words:?}");
        Run::of(command().args(&words[1..]).arg("--accept-loss")).exits(0);
        let server = member.start()?;
        assert_eq!(Served::read(server.client())?.differences(&served), [""; 0]);
        server.stop()?;

        fs::rename(path(place), path(&place.replace('/', "-")))?;
        fs::remove_dir_all(data)?;
        fs::remove_dir_all(data.with_extension("undo"))?;
        files::sparse_copy(&path("damaged"), data)?;
    }
    Ok(())
}

#[test]
fn an_undo_record_is_offered() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(SERIES, root.path().join("data"))?;
    make_old(&member, &root.path().join("start"))?;
    let server = member.start()?;
    put_many(server.client(), "new", 5, "v")?;
    server.stop()?;
    etcdfsck!("shrink", member.data_dir, "--apply").exits(0);
    destroy_an_old_leaf(&member)?;

    let words = offered(&member.data_dir).expect("the record is offered");
    Run::of(command().args(&words[1..]).arg("--accept-loss")).exits(0);
    assert_eq!(member.start()?.client().keys_at(0)?.len(), 105);
    Ok(())
}
