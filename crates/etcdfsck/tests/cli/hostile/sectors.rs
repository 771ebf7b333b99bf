//! Sectors that a real file system cannot read.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{BadDisk, Result, Series, files, for_each_case, sweep_size};

use super::{READERS, or_left_out, run, run_under};
use crate::mutations::{Traceless, require_original_or_named_loss};
use crate::run::Run;

/// A copy of a member on a disk of its own.
struct OnDisk {
    disk: BadDisk,
    data: PathBuf,
}

impl OnDisk {
    fn new(member: &Path, name: &str) -> Result<Self> {
        let at = member.with_file_name(name);
        let content = at.with_extension("content");
        files::sparse_copy(member, &content.join("data"))?;
        Ok(Self { disk: BadDisk::new(&content, &at)?, data: at.join("data") })
    }

    #[track_caller]
    fn run(&self, line: &str) -> Run {
        run_under(self.disk.mounts.command("timeout"), line, &self.data)
    }
}

#[test]
fn a_bad_sector_anywhere_is_found_and_repaired_onto_another_disk() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_5)?;
    if or_left_out(OnDisk::new(&fixture.data_dir, "trial")).is_none() {
        return Ok(());
    }
    let (dir, mut places) = (&fixture.data_dir, Vec::new());
    let stride = if sweep_size("ETCDFSCK_ALL_FAULTS", 0) == 0 { 6 } else { 1 };
    for file in [vec![files::db(dir)], files::segments(dir)?, files::snaps(dir)?].concat() {
        let bytes = files::read_written(&file)?;
        // The disk finds a block by its content, and `.snap` files begin alike.
        let blocks = bytes.chunks(4096).enumerate().filter(|(_, block)| block.iter().any(|byte| *byte != 0));
        let blocks = blocks.map(|(number, _)| 4096 * number as u64).step_by(stride);
        places.extend(blocks.map(|offset| (file.strip_prefix(dir).unwrap().to_owned(), offset)));
    }
    println!("{} places", places.len());
    for_each_case(&places, |(file, offset)| {
        let name = format!("{}-{offset}", file.file_stem().unwrap().display());
        let member = OnDisk::new(dir, &name)?;
        member.disk.break_sector(&member.data.join(file), *offset)?;
        let check = member.run("check DIR --format json");
        let mut unreadable = check.findings();
        unreadable.retain(|finding| finding["code"] == "unreadable");
        let is_exact =
            matches!(&unreadable[..], [only] if only["offset"] == *offset && only["file"].as_str() == file.to_str());
        ensure!(check.code == 1 && is_exact, "{check}");

        let repair = member.run(&format!("repair DIR --out DIR/../../{name}.new --accept-loss --format json"));
        ensure!(repair.code == 0, "{repair}");
        let new = fixture.beside(&format!("{name}.new"));
        require_original_or_named_loss(&new, &fixture.served, &repair, &Traceless::default())
            .map_err(|error| error.context(repair.to_string()))
    })
}

/// A sector in the middle of a long value, which decodes just as well with zeros there.
fn with_a_hole_in_a_value(fixture: &Fixture) -> Result<Option<OnDisk>> {
    // Without its log, the member has the only copy.
    let lone = fixture.beside("lone");
    run(&format!("restore DIR --out {}", lone.display()), &fixture.backup).exits(0);
    let rows = survey_backend(&files::db(&lone))?.rows;
    let value = &rows.iter().rfind(|row| row.key == b"/large").unwrap().value_bytes;
    let Some(member) = or_left_out(OnDisk::new(&lone, "disk")) else { return Ok(None) };
    member.disk.break_sector(&files::db(&member.data), value.start.midpoint(value.end))?;
    Ok(Some(member))
}

#[test]
fn zeros_for_a_bad_sector_never_pass_for_a_value() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_5)?;
    let Some(member) = with_a_hole_in_a_value(&fixture)? else { return Ok(()) };
    for line in READERS {
        let read = member.run(line);
        assert!(read.code < 2, "{read}");
    }
    member.run("check DIR").exits(1).says("4.0 KiB cannot be read");
    assert!(!member.run("get DIR /large").exits(1).stdout.contains('\0'));
    for line in ["keys DIR", "diff DIR DIR", "audit DIR", "shrink DIR", "backup DIR --out DIR/../../copy.db"] {
        member.run(line).exits(1);
    }

    // As a source for another member that has lost its backend, it lacks that value too.
    std::fs::remove_file(files::db(&fixture.beside("lone")))?;
    let repair = member.run("repair DIR/../../lone --from DIR --format json").exits(1);
    assert_eq!(repair.json()["refusal"], "needs-accept-loss");
    Ok(())
}

#[test]
fn in_place_it_needs_no_undo_since_the_old_files_cannot_be_saved() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_5)?;
    let Some(member) = with_a_hole_in_a_value(&fixture)? else { return Ok(()) };
    let before = member.run("check DIR").stdout;
    member.run("repair DIR --apply").exits(1).says("/large");
    member.run("repair DIR --apply --accept-loss").exits(2).says("Input/output error").says("--out");
    assert_eq!(member.run("check DIR").stdout, before);

    member.run("repair DIR --apply --no-undo --from DIR/../../lone").exits(0);
    member.run("check DIR").exits(0);
    assert!(member.run("get DIR /large").stdout_bytes.starts_with(&fixture.served.key("/large").unwrap().value));
    Ok(())
}
