//! `explain`, and the findings page that it writes.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Boot, Damage, Member, Result, Series, scratch};

use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn the_findings_page_is_the_catalogue() -> Result<()> {
    let page = fs::read_to_string(testdata("../docs/findings.md"))?;
    assert!(
        etcdfsck!("explain", "--markdown").exits(0).stdout == page,
        "run `etcdfsck explain --markdown > docs/findings.md`"
    );
    etcdfsck!("explain", "wal-checksum").exits(0).says("CRC-32C");
    etcdfsck!("explain", "no-such-code").exits(2);
    Ok(())
}

fn explain(log: impl AsRef<[u8]>) -> Result<Run> {
    let folder = scratch()?;
    let file = folder.path().join("etcd.log");
    fs::write(&file, log)?;
    Ok(etcdfsck_json!("explain", "--log", file))
}

/// Asserts that the one fatal line stands first and is known, and returns its code.
#[track_caller]
fn cause(log: &str) -> Result<String> {
    let run = explain(log)?.exits(1);
    let matches = &run.json()["matches"];
    assert!(matches[0]["fatal"] == true && matches[0]["known"] == true && matches[1]["fatal"] != true, "{run}\n{log}");
    Ok(matches[0]["code"].as_str().unwrap_or_default().to_owned())
}

fn said_by(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

#[test]
fn a_healthy_first_start_restart_and_stop_give_nothing() -> Result<()> {
    for series in Series::all_available() {
        let root = scratch()?;
        let member = Member::new(series, root.path().join("data"))?;
        for _ in 0..2 {
            let mut server = member.start()?;
            server.client().put("/NOSPACE", "panic: invalid database")?;
            server.process().terminate()?;
            let run = explain(server.log())?.exits(0);
            assert_eq!(run.json()["matches"], serde_json::json!([]), "{series}: {}", server.log());
            fs::create_dir_all(member.data_dir.join("lost+found"))?;
        }
    }
    Ok(())
}

#[test]
fn the_last_words_of_real_servers_lead_to_the_right_finding() -> Result<()> {
    for series in [Series::V3_3, Series::V3_4, Series::V3_5, Series::V3_7].into_iter().filter(|one| one.available()) {
        for (damage, code) in [(Damage::WalFlipEntry, "wal-checksum"), (Damage::DbMissing, "db-behind-snapshot")] {
            let fixture = Fixture::whole_log(series)?;
            damage.apply(&fixture.data_dir, 1)?;
            fs::write(fixture.data_dir.join("stray"), "")?;
            let Boot::Refuses(refusal) = Member::new(series, &fixture.data_dir)?.boot()? else {
                panic!("{series} starts")
            };
            assert_eq!(cause(&refusal.log)?, code, "{series}: {}", refusal.log);
        }
    }
    Ok(())
}

#[test]
fn refused_settings_are_told_from_damage() -> Result<()> {
    for series in Series::all_available() {
        for flag in ["--no-such-flag", "--snapshot-count=many", "--election-timeout=1", "stray"] {
            let log = said_by(Command::new(series.program("etcd")?).env_clear().arg(flag))?;
            assert_eq!(cause(&log)?, "config-invalid", "{series} {flag}");
        }
    }
    Ok(())
}

#[test]
fn the_last_words_of_a_restore_lead_to_the_right_finding() -> Result<()> {
    for series in Series::all_available().filter(|series| *series >= Series::V3_4) {
        let root = scratch()?;
        let backup = root.path().join("backup");
        Member::new(series, root.path().join("data"))?.start()?.client().save_backup(&backup)?;
        let sound = fs::read(&backup)?;
        let restore = |bytes: &[u8], into: &str| {
            fs::write(&backup, bytes)?;
            said_by(series.etcdutl()?.current_dir(root.path()).args([
                "snapshot",
                "restore",
                "backup",
                "--data-dir",
                into,
            ]))
        };
        assert_eq!(explain(restore(&sound, "sound")?)?.exits(0).json()["matches"], serde_json::json!([]));
        assert_eq!(cause(&restore(&sound, "sound")?)?, "", "the directory exists");
        assert_eq!(cause(&restore(&sound[..sound.len() - 32], "cut")?)?, "backup-truncated");
        let mut changed = sound.clone();
        changed[sound.len() - 40] ^= 1;
        assert_eq!(cause(&restore(&changed, "changed")?)?, "backup-checksum");
    }
    Ok(())
}

#[test]
fn an_unknown_panic_is_shown_harmlessly() -> Result<()> {
    let folder = scratch()?;
    let file = folder.path().join("etcd.log");
    fs::write(&file, "starting\npanic: something \x1b[2J new\n")?;
    let run = etcdfsck!("explain", "--log", file).exits(1).says("panic: something").says("on line 2");
    assert!(!run.stdout.contains('\x1b'));
    Ok(())
}
