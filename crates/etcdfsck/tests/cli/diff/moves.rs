//! Restores, copies and migrations that go right and wrong, and that are written to afterwards.

use std::fs;
use std::path::PathBuf;

use etcdfsck_testkit::{Alarm, Client, Member, Result, Series, output, scratch};
use tempfile::TempDir;

use super::{judges, listed};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

const SERIES: Series = Series::V3_5;

/// `/app/a` to `/app/f`, of which `a` was overwritten, with a backup from before `f` and `a`'s second value.
struct Old {
    scratch: TempDir,
    dir: PathBuf,
    backup: PathBuf,
    earlier_backup: PathBuf,
}

impl Old {
    fn new() -> Result<Self> {
        let scratch = scratch()?;
        let [dir, backup, earlier_backup] = ["old", "old.db", "earlier.db"].map(|name| scratch.path().join(name));
        let server = Member::new(SERIES, &dir)?.start()?;
        let client = server.client();
        for key in ["e", "d", "c", "b", "a", "gone"] {
            client.put(format!("/app/{key}"), format!("secret-{key}"))?;
        }
        client.save_backup(&earlier_backup)?;
        client.put("/app/a", "secret-a2")?;
        client.put("/app/f", "secret-f")?;
        client.delete("/app/gone")?;
        client.save_backup(&backup)?;
        server.stop()?;
        Ok(Self { scratch, dir, backup, earlier_backup })
    }

    /// Compares with a new member, restored from `backup` if there is one, after `life` has run against it.
    fn moved(&self, backup: Option<(&PathBuf, &[&str])>, life: impl FnOnce(&Client) -> Result<()>) -> Result<Run> {
        let member = Member::new(SERIES, self.new_dir())?;
        let _ = fs::remove_dir_all(&member.data_dir);
        backup.map(|(backup, flags)| member.restore(backup, flags)).transpose()?;
        let server = member.start()?;
        life(server.client())?;
        let live = etcdfsck_json!("diff", self.dir, member.client_url());
        server.stop()?;
        let stopped = etcdfsck_json!("diff", self.dir, member.data_dir);
        assert_eq!((listed(&live), &live.json()["totals"]), (listed(&stopped), &stopped.json()["totals"]));
        Ok(stopped)
    }

    fn new_dir(&self) -> PathBuf {
        self.scratch.path().join("new")
    }
}

fn copy(client: &Client, keys: &[&str]) -> Result<()> {
    keys.iter().try_for_each(|key| client.put(format!("/app/{}", &key[..1]), format!("secret-{key}")).map(drop))
}

fn live_on(client: &Client) -> Result<()> {
    client.delete("/app/f")?;
    client.delete("/app/b")?;
    client.put("/app/e", "newer")?;
    (0..5).try_for_each(|number| client.put(format!("/later/{number}"), "x").map(drop))
}

#[test]
fn later_writes_are_told_from_losses_after_a_restore() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let old = Old::new()?;
    let run = judges(old.moved(Some((&old.backup, &[])), live_on)?, "restore", &[]);
    assert!(run.codes("note").contains(&"diff-later-writes".into()) && run.codes("warning").is_empty(), "{run}");

    // The revisions that the older backup lacks are used again, so nothing but the comparison shows the loss.
    let write_on = |client: &Client| (0..5).try_for_each(|_| client.put("/app/c", "secret-c").map(drop));
    let run = old.moved(Some((&old.earlier_backup, &[])), write_on)?;
    let run = judges(run, "restore", &["diff-missing", "diff-changed", "diff-extra", "diff-renumbered"]);
    assert_eq!(listed(&run), ["changed /app/a", "renumbered /app/c", "missing /app/f", "extra /app/gone"]);
    assert!(!run.stdout.contains("secret-") && !etcdfsck!("diff", old.dir, old.new_dir()).stdout.contains("secret-"));
    etcdfsck!("diff", old.dir, old.new_dir(), "--values").exits(1).says("secret-a2").says("secret-gone");

    let bump = ["--bump-revision", "1000", "--mark-compacted"];
    judges(old.moved(Some((&old.backup, &bump)), live_on)?, "restore", &[]);
    let run = old.moved(Some((&old.earlier_backup, &bump)), |_| Ok(()))?;
    judges(run, "restore", &["diff-undecided", "diff-changed", "diff-extra"]);

    let compacted = |client: &Client| live_on(client).and_then(|()| client.compact(client.revision()?));
    let run = judges(old.moved(Some((&old.backup, &[])), compacted)?, "restore", &["diff-undecided"]);
    assert_eq!(listed(&run), ["undecided /app/b", "undecided /app/f"]);
    Ok(())
}

#[test]
fn writing_a_key_again_does_not_hide_what_a_restore_lost() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let old = Old::new()?;
    let write_all_anew = |client: &Client| {
        (0..3).try_for_each(|_| client.put("/app/c", "filler").map(drop))?;
        ["a", "f", "gone"].iter().try_for_each(|key| client.put(format!("/app/{key}"), "anew").map(drop))?;
        client.compact(client.put("/app/c", "anew")?)
    };
    let run = old.moved(Some((&old.earlier_backup, &[])), write_all_anew)?;
    let run = judges(run, "restore", &["diff-extra", "diff-renumbered", "diff-undecided"]);
    assert_eq!(listed(&run), ["renumbered /app/a", "undecided /app/f", "extra /app/gone"]);

    let overwrite =
        |client: &Client| client.put("/app/a", "anew").and_then(|_| client.compact(client.put("/new", "x")?));
    judges(old.moved(Some((&old.backup, &[])), overwrite)?, "restore", &[]);

    // The application makes up for the end of a copy with values of its own.
    let made_up = |client: &Client| {
        copy(client, &["a2", "b", "c", "d", "e"])?;
        (0..6).try_for_each(|_| client.put("/later", "x").map(drop))?;
        client.compact(client.put("/app/f", "default")?)
    };
    assert_eq!(listed(&judges(old.moved(None, made_up)?, "key-copy", &["diff-changed"])), ["changed /app/f"]);
    Ok(())
}

#[test]
fn a_restore_that_brings_back_an_old_password() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let [old, new, backup] = ["old", "new", "backup.db"].map(|name| scratch.path().join(name));
    let server = Member::new(SERIES, &old)?.start()?;
    server.client().put("/app/a", "x")?;
    server.client().add_user("app", "leaked", "/app/", "/app0")?;
    server.client().save_backup(&backup)?;
    server.client().call("auth/user/changepw", &serde_json::json!({"name": "app", "password": "made-up"}))?;
    server.stop()?;
    Member::new(SERIES, &new)?.restore(&backup, &[])?;
    let run = judges(etcdfsck_json!("diff", old, new), "restore", &["diff-auth"]).says("password");
    assert!(!run.stdout.contains("$2a$"), "{run}");
    etcdfsck!("diff", backup, old).exits(0);
    Ok(())
}

#[test]
fn a_copy_is_held_to_values_and_not_to_revisions() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let old = Old::new()?;
    let whole = |client: &Client| copy(client, &["a2", "b", "c", "d", "e", "f"]).and_then(|()| live_on(client));
    let run = judges(old.moved(None, whole)?, "key-copy", &[]);
    assert_eq!(run.json()["totals"], serde_json::json!({"kept": 3, "later": 8}));

    let run = old.moved(None, |client| copy(client, &["a2", "b", "c"]))?.says(r#"stopped before \"/app/d\""#);
    let run = judges(run, "key-copy", &["diff-missing", "diff-revision-back"]);
    assert_eq!(listed(&run), ["missing /app/d", "missing /app/e", "missing /app/f"]);

    let faulty = |client: &Client| copy(client, &["a", "b", "d", "e", "f"]).and_then(|()| live_on(client));
    let run = judges(old.moved(None, faulty)?, "key-copy", &["diff-changed", "diff-missing"]);
    assert_eq!(listed(&run), ["changed /app/a", "missing /app/c"]);

    let run = judges(old.moved(None, |_| Ok(()))?, "unrelated", &["diff-missing", "diff-revision-back"]);
    assert_eq!(run.json()["totals"]["missing"], 6);
    Ok(())
}

#[test]
fn auth_and_alarms_are_compared() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let [old, new] = ["old", "new"].map(|name| scratch.path().join(name));
    for dir in [&old, &new] {
        let server = Member::new(SERIES, dir)?.start()?;
        let client = server.client();
        client.put("/app/a", "x")?;
        client.add_user("app", "made-up", "/app/", if dir == &old { "/app0" } else { "/b" })?;
        if dir == &old { client.enable_auth().map(drop) } else { client.set_alarm(Alarm::NoSpace, true) }?;
        server.stop()?;
    }
    let run = etcdfsck!("diff", old, new).exits(1).says("Auth is on in OLD and off in NEW").says("NOSPACE");
    run.says("is missing the user \"root\"").says("role \"app\" has different permissions");
    etcdfsck!("diff", old, new, "--data-only").exits(0);
    Ok(())
}

#[test]
fn v2_keys_are_followed_into_v3_or_missed() -> Result<()> {
    let series = Series::V3_3;
    if !series.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let [old, migrated, backup] = ["old", "migrated", "backup.db"].map(|name| scratch.path().join(name));
    let server = Member::new(series, &old)?.start()?;
    for key in ["/dir/a", "/dir/b", "/c"] {
        server.client().put_v2(key, &format!("value of {key}"))?;
    }
    server.client().save_backup(&backup)?;
    server.stop()?;
    judges(etcdfsck_json!("diff", old, backup), "same-history", &["diff-v2"]).says("3 v2 keys");

    etcdfsck_testkit::files::sparse_copy(&old, &migrated)?;
    judges(etcdfsck_json!("diff", old, migrated), "same-history", &[]);
    output(series.etcdctl()?.args(["migrate", "--data-dir"]).arg(&migrated))?;
    let run = judges(etcdfsck_json!("diff", old, migrated), "v2-to-v3", &[]);
    assert_eq!(run.json()["totals"], serde_json::json!({"kept": 3}));
    Ok(())
}

#[test]
fn a_copy_that_was_run_twice_still_shows_its_lost_lease() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let old = Old::new()?;
    let server = Member::new(SERIES, &old.dir)?.start()?;
    server.client().put_leased("/app/a", "secret-a2", server.client().grant(7200)?)?;
    server.stop()?;
    let run = old.moved(None, |client| copy(client, &["a2", "b", "a2", "b", "c", "d", "e", "f"]))?.exits(1);
    assert_eq!(run.json()["totals"]["lease-lost"], 1, "{run}");
    Ok(())
}
