//! `check` on what real servers left in good order.

use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{Member, Result, Series, files, scratch};

use crate::{etcdfsck, etcdfsck_json};

#[test]
fn every_sample_is_sound() -> Result<()> {
    let samples: [(&str, &[&str]); 4] = [
        ("openshift3", &["var/lib/etcd"]),
        ("bootstrap", &["master-0"]),
        ("migration", &["before", "in-place", "restored", "key-copy"]),
        ("etcd2", &["member-dir", "proxy-dir"]),
    ];
    for (name, directories) in samples {
        let sample = fixtures::sample(name)?;
        let before = files::strict_fingerprint(sample.path())?;
        for directory in directories {
            etcdfsck!("check", sample.path().join(name).join(directory)).exits(0);
        }
        assert_eq!(files::strict_fingerprint(sample.path())?, before, "check touched {name}");
    }
    Ok(())
}

#[test]
fn directories_and_backups_of_every_series_are_clean() -> Result<()> {
    for series in Series::ALL {
        for fixture in [Fixture::whole_log(series)?, Fixture::purged_log(series)?] {
            let run = etcdfsck_json!("check", fixture.data_dir, "--fail-on", "warning").exits(0);
            assert_eq!(run.target()["restart"], "starts", "{run}");
            assert!(run.target()["assumed_version"].as_str().is_some_and(|v| v.starts_with(series.name())), "{run}");
            etcdfsck!("check", fixture.backup, fixture.earlier_backup, files::db(&fixture.data_dir)).exits(0);
        }
    }
    Ok(())
}

#[test]
fn the_damaged_sample_shows_its_flipped_bit() {
    let run = etcdfsck_json!("check", fixtures::testdata("damaged")).exits(1);
    assert_eq!(run.target()["restart"], "refuses", "{run}");
    assert_eq!(run.codes("error"), ["wal-checksum"], "{run}");
}

/// etcd never lets go of its locks here, so a check that waited for them would never return.
#[test]
fn a_running_etcd_is_reported_and_left_alone() -> Result<()> {
    for series in Series::all_available() {
        let root = scratch()?;
        let member = Member::new(series, root.path().join("data"))?;
        let server = member.start()?;
        server.client().put("/held", "by etcd")?;
        for path in [member.data_dir.clone(), files::db(&member.data_dir), member.data_dir.join("member/wal")] {
            etcdfsck!("check", path).exits(2).says("running");
        }
        server.client().probe_write()?;
        server.stop()?;
        etcdfsck!("check", member.data_dir).exits(0);
    }
    Ok(())
}
