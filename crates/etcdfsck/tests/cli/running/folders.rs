//! `--from` with a folder of backups, of which only some can help.

use std::fs;

use etcdfsck_testkit::{Damage, Member, Result, Series, Served, files, scratch};

use super::text;
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_6;

#[test]
fn repair_takes_the_newest_sound_backups_of_its_own_history() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let root = scratch()?;
    let (own, foreign) = (root.path().join("backups"), root.path().join("backups/other"));
    fs::create_dir_all(&foreign)?;
    let taken = |day: u32| own.join(format!("etcd-2026-03-{day:02}T00:00:00Z.db"));

    // Restored, so that only backups have a second copy of the first keys.
    let first = Member::new(SERIES, root.path().join("first"))?.start()?;
    first.client().put_all((0..100).map(|number| (format!("/old/{number}"), "old value ".repeat(20))))?;
    first.client().save_backup(&root.path().join("first.db"))?;
    let member = Member::new(SERIES, root.path().join("data"))?;
    member.restore(&root.path().join("first.db"), &[])?;
    let server = member.start()?;
    let stranger = Member::new(SERIES, root.path().join("stranger"))?.start()?;
    for day in 1..=6 {
        for number in 0..10 {
            server.client().put(format!("/new/{day}/{number}"), "new value")?;
            stranger.client().put(format!("/other/{day}/{number}"), "of another cluster")?;
        }
        if day < 6 {
            server.client().save_backup(&taken(day))?;
        }
    }
    stranger.client().save_backup(&taken(9))?;
    stranger.client().save_backup(&foreign.join("snapshot.db"))?;
    files::flip_bit(&taken(5), 20_000, 1)?;
    fs::write(own.join("notes.txt"), "not a backup")?;
    let served = Served::read(server.client())?;
    server.stop()?;

    let dir = &member.data_dir;
    assert_eq!(etcdfsck_json!("check", dir, "--from", own).exits(0).target()["coverage"]["unverified"], 0);
    Damage::DbMissing.apply(dir, 1)?;
    let next = etcdfsck_json!("check", dir, "--from", own).exits(1).json()["next"][0].take();
    let named = Vec::from_iter(next.as_array().unwrap().iter().filter_map(|word| word.as_str()?.strip_suffix(".db")));
    assert_eq!(named, [taken(4), taken(3)].map(|path| text(&path).replace(".db", "")));

    etcdfsck!("repair", dir, "--from", foreign).exits(2).says("give its own path with --from");
    etcdfsck!("repair", dir, "--from", own, "--apply").exits(0);
    let server = member.start()?;
    assert_eq!(Served::read(server.client())?.keys, served.keys);
    server.client().probe_write()
}
