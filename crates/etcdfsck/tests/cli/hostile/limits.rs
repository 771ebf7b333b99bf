//! Input at and past each limit in `docs/robustness.md`, under caps on memory and processor time.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;
use std::process::Command;

use etcdfsck_format::Message;
use etcdfsck_format::bolt::{Builder, Geometry, Meta, Metas};
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::raft::{Entry, EntryType};
use etcdfsck_format::request::MAX_TXN_DEPTH;
use etcdfsck_format::v2::V2Request;
use etcdfsck_format::wal::{Length, Record};
use etcdfsck_model::Member;
use etcdfsck_source::Files;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Result, Series, files, scratch, wait_until};

use super::{SEGMENT, run_under, sound_in};
use crate::forge::{append_entry, field, put};
use crate::run::Run;

/// The kernel ends a run that passes a cap with a signal, which fails the test.
#[track_caller]
fn capped(line: &str, dir: &Path) -> Run {
    let mut command = Command::new("prlimit");
    // Each thread's stack counts as data.
    command.args(["--data=268435456", "--cpu=30", "--core=0", "timeout"]).env("RAYON_NUM_THREADS", "2");
    run_under(command, line, dir)
}

/// Commits one more entry, which the backend has yet to apply. Gives the offset of its record.
fn log(data: &Path, request: &[u8]) -> Result<u64> {
    append_entry(data, EntryType::Normal, request, true)
}

#[test]
fn a_record_may_be_as_large_as_its_segment_and_is_mended_up_to_16_mib() -> Result<()> {
    for (size, is_mended) in [(15 << 20, true), (60 << 20, false)] {
        let root = scratch()?;
        let data = sound_in(root.path())?;
        let record = log(&data, &field(4, &put("/large", &vec![b'v'; size])))?;
        capped("check DIR", &data).exits(0).says("61 keys");
        files::flip_bit(&data.join(SEGMENT), record + 1000, 3)?;
        capped("check DIR", &data).exits(1).says("wal-checksum");
        capped("repair DIR", &data).exits(i32::from(!is_mended));
    }
    Ok(())
}

#[test]
fn a_lost_sector_in_a_long_record_is_not_taken_for_a_flipped_bit() -> Result<()> {
    let root = scratch()?;
    let data = sound_in(root.path())?;
    let sector = log(&data, &field(4, &put("/large", &[0; 4096])))?.next_multiple_of(512) + 512;
    // The checksum cannot tell this from a sector whose loss happens to fit one flip, as one in 500 does in 1 MiB.
    files::flip_bit(&data.join(SEGMENT), sector + 1024, 3)?;
    capped("repair DIR", &data).exits(1).says("--accept-loss");
    Ok(())
}

#[test]
fn a_segment_full_of_faults_is_given_up_on() -> Result<()> {
    for (claimed, most_faults) in [(None, 512), (Some(20 << 20), 52)] {
        let root = scratch()?;
        let data = sound_in(root.path())?;
        let mut tail = Vec::new();
        for index in 1000..100_000 {
            let entry = Entry { term: 9, index, ..Entry::default() }.encode();
            let mut frame = Record { kind: Record::ENTRY, crc: 7, data: &entry }.frame(true);
            if let Some(record) = claimed.filter(|_| index % 2 == 0) {
                frame[..8].copy_from_slice(&Length { record, padding: 0 }.encode().to_le_bytes());
            }
            tail.extend(frame);
        }
        files::overwrite(&data.join(SEGMENT), log(&data, &[])?, &tail)?;
        files::truncate(&data.join(SEGMENT), 64_000_000)?;
        capped("check DIR", &data).exits(1);
        assert!(capped("repair DIR", &data).code < 2);
        assert_eq!(Member::read(&Files::open(&data, None)?).log.faults().count(), most_faults);
    }
    Ok(())
}

#[test]
fn a_terabyte_of_hole_at_the_end_of_a_file_costs_nothing() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_5)?;
    let dir = &fixture.data_dir;
    for file in [vec![files::db(dir)], files::segments(dir)?, files::snaps(dir)?.split_off(3)].concat() {
        files::truncate(&file, 1 << 40)?;
    }
    capped("undelete DIR", dir).exits(0);
    // This sends `repair` through the freed pages.
    files::overwrite(&files::db(dir), 0, &[0; 8192])?;
    capped("check DIR", dir).exits(1);
    capped("repair DIR --out DIR.new --accept-loss", dir).exits(0);
    Ok(())
}

#[test]
fn there_may_be_more_snap_files_than_can_be_open() -> Result<()> {
    let root = scratch()?;
    let member = etcdfsck_testkit::Member::new(Series::V3_5, root.path().join("data"))?;
    let member = member.flag("--max-snapshots=0").flag("--snapshot-count=1");
    let (server, dir) = (member.start()?, &member.data_dir);
    while files::snaps(dir)?.len() < 150 {
        server.client().put("/key", "value")?;
    }
    server.stop()?;
    for line in ["check DIR", "undelete DIR", "backup DIR --out DIR.db", "shrink DIR --apply", "undo DIR --apply"] {
        let mut command = Command::new("prlimit");
        command.args(["--nofile=100", "timeout"]);
        run_under(command, line, dir).exits(i32::from(line.starts_with("undelete")));
    }
    member.start()?.client().probe_write()
}

#[test]
fn two_hundred_thousand_deleted_keys_are_listed() -> Result<()> {
    let root = scratch()?;
    let member = etcdfsck_testkit::Member::new(Series::V3_5, root.path().join("data"))?.flag("--max-txn-ops=2000");
    let server = member.start()?;
    for batch in 0..100 {
        server.client().put_all((0..2000).map(|number| (format!("/d/{batch}/{number}"), "v")))?;
    }
    // On a busy machine etcd answers "timed out", and goes on with the delete.
    let is_gone = || server.client().get("/d/0/0").is_ok_and(|key| key.is_none());
    if let Err(error) = server.client().delete_range("/d/", "/d0") {
        wait_until(&format!("the keys are gone after: {error:#}"), || Ok(is_gone()))?;
    }
    server.stop()?;
    let listed = capped("undelete DIR", &member.data_dir);
    assert!(listed.code == 0 && listed.stdout.contains("200000 deleted keys"), "{}", listed.stderr);
    Ok(())
}

#[test]
fn transactions_nest_256_deep() -> Result<()> {
    for depth in [MAX_TXN_DEPTH, MAX_TXN_DEPTH + 1, 20_000] {
        let root = scratch()?;
        let data = sound_in(root.path())?;
        let innermost = field(2, &field(2, &put("/deep", b"found")));
        log(&data, &field(6, &(0..depth).fold(innermost, |txn, _| field(2, &field(4, &txn)))))?;
        if depth == MAX_TXN_DEPTH {
            capped("check DIR", &data).exits(0);
            capped("get DIR /deep", &data).exits(0).says("found");
            capped("wal DIR --format json", &data).exits(0).says("/deep");
        } else {
            capped("check DIR", &data).exits(1).says("wal-entry-undecodable");
            capped("backup DIR --out DIR.db", &data).exits(1);
        }
    }
    Ok(())
}

#[test]
fn a_v2_path_past_60_elements_is_listed_and_never_dropped() -> Result<()> {
    for depth in [60, 64, 300_000] {
        let fixture = Fixture::whole_log(Series::V3_4)?;
        let (data, key) = (&fixture.data_dir, "/a".repeat(depth));
        let path = format!("/1{key}").into();
        log(
            data,
            &V2Request { method: "PUT".into(), path, value: "v".into(), ..V2Request::default() }.encode_to_vec(),
        )?;
        capped("keys DIR", data).exits(0).says(&key);
        // This writes a `.snap` file.
        let written = capped("repair DIR --bump-revision 9 --out DIR.new", data).exits(i32::from(depth > 60));
        if written.code == 0 {
            capped("keys DIR.new", data).exits(0).says(&key);
        }
    }
    Ok(())
}

#[test]
fn kubernetes_values_nest_100_deep() -> Result<()> {
    let json =
        |depth| format!(r#"{{"apiVersion":"v1","kind":"A","a":{}1{}}}"#, "[".repeat(depth), "]".repeat(depth)).into();
    let cbor =
        |depth| [b"\xd9\xd9\xf7\xa3\x4aapiVersion\x42v1\x44kind\x41A\x41a", &vec![0x81; depth][..], &[1]].concat();
    for encode in [&json as &dyn Fn(usize) -> Vec<u8>, &cbor] {
        for depth in [100, 1_000_000] {
            let root = scratch()?;
            let data = sound_in(root.path())?;
            log(&data, &field(4, &put("/registry/example.test/as/default/a", &encode(depth))))?;
            // An API server may well read what is too deep for us, so it is no damage.
            capped("check DIR", &data).exits(0);
            let decoded = capped("get DIR /registry/example.test/as/default/a --decode", &data);
            assert_eq!(decoded.stdout.contains("kind: A"), depth == 100, "{:.2000}", decoded.to_string());
            assert_eq!(decoded.stderr.contains("nested too deeply"), depth > 100, "{}", decoded.stderr);
        }
    }
    Ok(())
}

#[test]
fn configuration_is_bounded_in_size_depth_and_expansion() -> Result<()> {
    let root = scratch()?;
    let aliases: String = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let texts = [
        (format!("name: a\n{}", "# filler\n".repeat(120_000)), "larger than 1 MiB"),
        (format!("name: a\nx: {}", "[".repeat(500_000)), "recursion limit"),
        (format!("name: a\na0: &a0 x\n{aliases}"), "budget"),
        (format!("A=x\n{}", "A=$A$A\n".repeat(64)), "expand"),
        ("ETCD_NAME=a\n. ./config\n".into(), "too many included"),
    ];
    for (text, complaint) in texts {
        fs::write(root.path().join("config"), text)?;
        capped("check --config DIR/config", root.path()).exits(2).says(complaint);
    }
    Ok(())
}

/// A backend whose one leaf of rows lies under a chain of this many branches. With `is_loop`, the chain has no end.
fn chained_backend(branches: u64, is_loop: bool) -> Result<Vec<u8>> {
    let geometry = Geometry { page_size: 1024, ..Geometry::default() };
    let mut builder = Builder::new(Cursor::new(Vec::new()), geometry)?;
    let row = Row { key: b"k", value: &[7; 500], version: 1, ..Default::default() };
    let revision = Revision { main: 2, sub: 0 };
    let mut stored = Vec::new();
    Row { create_revision: 2, mod_revision: 2, ..row }.encode_value(&mut stored);
    builder.put(&revision.encode(), &stored)?;
    builder.finish_bucket(b"key")?;
    builder.finish_bucket(b"meta")?;
    let mut file = builder.finish()?.into_inner();
    let meta = Metas::decode(&file).current().unwrap();
    let (leaf, top) = (meta.root - 1, meta.high_water);
    for id in top..top + branches {
        let child = if id + 1 < top + branches { id + 1 } else { [leaf, top][usize::from(is_loop)] };
        let header = [&id.to_ne_bytes()[..], &1_u16.to_ne_bytes(), &1_u16.to_ne_bytes(), &[0; 4]];
        let element = [&16_u32.to_ne_bytes()[..], &17_u32.to_ne_bytes(), &child.to_ne_bytes(), &revision.encode()];
        file.extend([header.concat(), element.concat()].concat());
        file.resize(file.len().next_multiple_of(1024), 0);
    }
    let bucket = file.windows(11).position(|bytes| bytes == [b"key", &leaf.to_ne_bytes()[..]].concat()).unwrap();
    file[bucket + 3..][..8].copy_from_slice(&top.to_ne_bytes());
    let metas = [0, 1].map(|position| Meta { high_water: top + branches, ..meta }.encode(position));
    file[..2048].copy_from_slice(&metas.concat());
    Ok(file)
}

#[test]
fn a_tree_is_64_levels_deep_and_has_no_loop() -> Result<()> {
    let root = scratch()?;
    for (branches, is_loop) in [(64, false), (65, false), (20_000, false), (3, true)] {
        fs::write(root.path().join("db"), chained_backend(branches, is_loop)?)?;
        let is_sound = branches == 64;
        // The row is found by its own bytes, whatever becomes of the tree.
        assert_eq!(capped("keys DIR/db", root.path()).stdout, "k\n");
        assert_eq!(capped("check DIR/db", root.path()).stdout.contains("db-page"), !is_sound);
    }
    Ok(())
}

fn zipped(names: impl IntoIterator<Item = String>, content: &[u8]) -> Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in names {
        zip.start_file(
            name,
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
        )?;
        zip.write_all(content)?;
    }
    Ok(zip.finish()?.into_inner())
}

#[test]
fn archives_are_bounded_in_nesting_names_and_expansion() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (backup, file) = (fs::read(&fixture.backup)?, fixture.beside("archive"));
    let check = |bytes: Vec<u8>| fs::write(&file, bytes).map(|()| capped("check DIR", &file));
    let compressed = |times| (0..times).try_fold(backup.clone(), |inner, _| zstd::encode_all(&inner[..], 1));
    check(compressed(4)?)?.exits(0);
    check(compressed(5)?)?.exits(2).says("more than 4 layers of compression");

    let nested = |times| (0..times).try_fold(backup.clone(), |inner, _| zipped(["inner".into()], &inner));
    check(nested(4)?)?.exits(0);
    check(nested(5)?)?.exits(2).says("more than 4 deep");

    check(zipped([format!("{}db", "d/".repeat(31))], &backup)?)?.exits(0);
    check(zipped([format!("{}db", "d/".repeat(32))], &backup)?)?.exits(2);
    // Names that lead outside count too, and cost no inode.
    check(zipped((0..=200_000).map(|name| format!("../{name}")), &[])?)?.exits(2).says("more than 200000 files");

    // A terabyte of zeros, as frames of a gibibyte.
    let block = |is_last: u8| [2 | is_last, 0, 0x10, 0];
    let frame = [&b"\x28\xb5\x2f\xfd\x00\x38"[..], &block(0).repeat(8191), &block(1)].concat();
    check(frame.repeat(1024))?.exits(2).says("expands to more than 34359738368 bytes");
    Ok(())
}
