//! Each kind of damage to each series, backups, and what the command refuses.

use std::fs;

use anyhow::ensure;
use etcdfsck_format::wal::Frame;
use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Member, Result, Series, files, for_each_case, scratch, sweep_size};
use serde_json::{Value, json};

use super::{Made, all_bytes, errors, holds};
use crate::quick::cases::Case;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn check_finds_the_same_errors_after_every_kind_of_damage() -> Result<()> {
    // Coprime to the number of cases for each recording, so that every kind of damage has its turn.
    let stride: usize = sweep_size("ETCDFSCK_BUNDLE_STRIDE", 11).try_into()?;
    let all = Case::all()?;
    let cases =
        all.iter().enumerate().filter(|(position, case)| case.recording.is_none() || position.is_multiple_of(stride));
    for_each_case(&Vec::from_iter(cases), |(position, case)| {
        let scene = case.make()?;
        // A flipped bit in a key makes another key, and two hidden keys are no longer one bit apart.
        let hides_names = position % 2 == 1 && case.variant != "DbFlipKey";
        let room = scratch()?;
        let made =
            Made::of(&scene.data_dir, &room.path().join("b"), if hides_names { &["--hide-names"] } else { &[] })?;
        let (expected, found) = (errors(&scene.data_dir), errors(&made.archive));
        ensure!(expected == found && made.says_all_was_kept(), "{}", made.document["not_kept"]);

        let bytes = all_bytes(&made.top)?;
        let values = scene.recorded.iter().flat_map(|fixture| &fixture.served.keys).map(|key| &key.value);
        for value in values.filter(|value| value.len() >= 12).take(20) {
            ensure!(!holds(&bytes, &value[..12]), "it holds {}", value.escape_ascii());
        }
        Ok(())
    })
}

#[test]
fn the_checksum_of_a_backup_stays_right_wrong_or_blank() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let length = fs::metadata(&fixture.backup)?.len();
    for (name, seal, has_error) in
        [("right", None, false), ("wrong", Some([7; 32]), true), ("blank", Some([0; 32]), true)]
    {
        let backup = fixture.beside(&format!("{name}.db"));
        fs::copy(&fixture.backup, &backup)?;
        seal.map_or(Ok(()), |seal| files::overwrite(&backup, length - 32, &seal))?;
        let made = Made::of(&backup, &fixture.beside(name), &[])?;
        let run = etcdfsck_json!("check", made.archive).exits(has_error.into());
        assert_eq!(run.target()["kind"], "backup");
        assert_eq!(errors(&made.archive), errors(&backup));
        let copy = fs::read(made.top.join(format!("files/{name}.db")))?;
        assert_eq!(copy.ends_with(&[0; 32]), name == "blank");
        assert!(!holds(&copy, files::read_range(&fixture.backup, length - 32, 32)?));
    }
    Ok(())
}

#[test]
fn a_lone_file_stays_what_it_is() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_6)?;
    let dir = &fixture.data_dir;
    for (kind, path) in
        [("db", files::db(dir)), ("wal", dir.join("member/wal")), ("snap", files::snaps(dir)?.remove(0))]
    {
        let made = Made::of(&path, &fixture.beside(kind), &["--hide-names"])?;
        assert_eq!(etcdfsck_json!("check", made.archive).exits(0).target()["kind"], kind);
    }
    Ok(())
}

#[test]
fn the_name_chooses_the_compression() -> Result<()> {
    let (room, damaged) = (scratch()?, testdata("damaged"));
    let magics: [(&str, &[u8]); 5] = [
        ("tar.gz", b"\x1f\x8b"),
        ("tgz", b"\x1f\x8b"),
        ("tar.zst", b"\x28\xb5"),
        ("tar.xz", b"\xfd7z"),
        ("zip", b"PK"),
    ];
    for (ending, magic) in magics {
        let out = room.path().join(format!("bug.{ending}"));
        etcdfsck!("bundle", damaged, "--out", out).exits(0).says("The damage is kept");
        assert!(fs::read(&out)?.starts_with(magic), "{ending}");
        assert_eq!(etcdfsck_json!("check", out).exits(1).codes("error"), ["wal-checksum"]);
    }
    assert_eq!(fs::read_dir(room.path())?.count(), magics.len());
    Ok(())
}

#[test]
fn it_changes_no_input_and_overwrites_nothing() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let before = files::strict_fingerprint(&fixture.data_dir)?;
    fs::write(fixture.beside("taken.tar"), "mine")?;
    for (out, code) in [("taken.tar", "unsuitable"), ("data/member/bug.tar", "unsuitable"), ("bug.rar", "usage")] {
        let run = etcdfsck_json!("bundle", fixture.data_dir, "--out", fixture.beside(out)).exits(2);
        assert_eq!(run.json()["error"]["code"], code);
    }
    etcdfsck!("bundle", fixture.data_dir, "--out", fixture.beside("bug.tar")).exits(0);
    assert_eq!(fs::read(fixture.beside("taken.tar"))?, b"mine");
    assert_eq!(files::strict_fingerprint(&fixture.data_dir)?, before);
    Ok(())
}

#[test]
fn it_says_what_it_could_not_keep() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let cut = fixture.beside("cut.db.gz");
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, &fs::read(&fixture.backup)?)?;
    fs::write(&cut, packed.finish()?.split_last_chunk::<4>().unwrap().0)?;

    let made = Made::of(&cut, &fixture.beside("bundle"), &[])?;
    let lost = &made.document["not_kept"][0];
    assert_eq!(json!([lost["kind"], lost["code"]]), json!(["lost", "container-truncated"]));
    let findings: Value = serde_json::from_slice(&fs::read(made.top.join("findings.json"))?)?;
    assert_eq!(findings["etcdfsck_bundle"], 1);
    assert_eq!(findings["original"]["findings"][0]["code"], "container-truncated");
    etcdfsck!("bundle", cut, "--out", fixture.beside("b.zip")).exits(0).says("Only the original has error[container-");
    Ok(())
}

/// The one kind of garbage makes etcd stop, and the other makes it cut its log and run on.
#[test]
fn garbage_in_a_record_keeps_its_verdict() -> Result<()> {
    for (garbage, verdict) in [(b"Z\xff\x7fZq81x", "wrong-data"), (b"oops-oop", "refuses")] {
        let fixture = Fixture::whole_log(Series::V3_5)?;
        let segment = files::segments(&fixture.data_dir)?.remove(0);
        let (bytes, mut offset) = (files::read_written(&segment)?, 0);
        for _ in 0..20 {
            offset += Frame::decode(&bytes[offset..]).unwrap().size;
        }
        files::overwrite(&segment, offset as u64 + 8, garbage)?;
        let made = Made::of(&fixture.data_dir, &fixture.beside("bundle"), &[])?;
        assert_eq!(errors(&fixture.data_dir)["restart"], verdict);
        assert_eq!(errors(&made.archive), errors(&fixture.data_dir));
    }
    Ok(())
}

#[test]
fn the_checksum_runs_on_across_segments_from_a_separate_wal_dir() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let room = scratch()?;
    let wal_dir = room.path().join("wal").display().to_string();
    let member = Member::new(Series::V3_5, room.path().join("data"))?;
    let server = member.start()?;
    server.client().put("first", "in the first segment")?;
    server.client().fill_segment()?;
    let revision = server.client().put("second", "in the second segment")?;
    server.stop()?;
    assert_eq!(files::segments(&member.data_dir)?.len(), 2);
    fs::rename(member.data_dir.join("member/wal"), &wal_dir)?;

    let made = Made::of(&member.data_dir, &room.path().join("bundle"), &["--wal-dir", &wal_dir])?;
    assert!(made.says_all_was_kept(), "{}", made.document);
    assert_eq!(member.in_dir(made.data_dir()).start()?.client().revision()?, revision);
    Ok(())
}
