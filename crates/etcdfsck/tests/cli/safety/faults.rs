//! Stops a write and its undo at every file operation: by a kill, a full disk and an I/O error.
//!
//! By default each call that writes meets a kill and one of the two errors, and one in 16 of the calls that read meets
//! an I/O error. With `ETCDFSCK_ALL_FAULTS=1` every call meets all three.

use std::path::{Path, PathBuf};

use etcdfsck_testkit::files::{self, Fingerprint};
use etcdfsck_testkit::{Damage, Result, fixtures, scratch, sweep_size};

use super::tracer::{Step, Tracer};
use super::{FENCE, applying, reset, undo_dir};
use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

const KILL: &str = "signal=KILL";
const FULL_DISK: &str = "error=ENOSPC";
const IO_ERROR: &str = "error=EIO";

fn faults_for(position: usize, step: &Step) -> Vec<&'static str> {
    if sweep_size("ETCDFSCK_ALL_FAULTS", 0) != 0 {
        return vec![KILL, FULL_DISK, IO_ERROR];
    }
    let error = if position.is_multiple_of(2) { FULL_DISK } else { IO_ERROR };
    match (step.is_visible(), step.writes()) {
        (true, _) => vec![KILL, error],
        (_, true) => vec![error],
        _ => position.is_multiple_of(16).then_some(IO_ERROR).into_iter().collect(),
    }
}

/// The directory without the staging files, which etcd ignores and the next run removes.
fn as_etcd_sees_it(data_dir: &Path) -> Result<Fingerprint> {
    let mut tree = files::fingerprint(data_dir)?;
    tree.retain(|path, _| {
        !path.starts_with("member/etcdfsck.work") && !path.to_string_lossy().contains("etcdfsck-staged")
    });
    Ok(tree)
}

/// `template` holds `data` and, for an undo, `data.undo`.
fn sweep(template: &Path, work: &Path, command: &str) -> Result<()> {
    let data = work.join("data");
    let Some(tracer) = Tracer::new(applying(command, &data), template.with_extension("trace")) else { return Ok(()) };
    reset(work, template)?;
    let old = files::fingerprint(&data)?;
    let steps = tracer.steps(work)?;
    let new = files::fingerprint(&data)?;
    assert_ne!(old, new);
    let first_write = steps.iter().position(Step::writes).unwrap();

    let (mut left_old, mut left_new, mut left_fenced) = (0, 0, 0);
    for (position, step) in steps.iter().enumerate() {
        for fault in faults_for(position, step) {
            reset(work, template)?;
            let (status, said) = tracer.run_with(step, fault)?;
            let case = format!("{fault} at {}\n{said}{status}", step.line);
            assert!(fault == KILL || matches!(status.code(), Some(0..=2)), "{case}");
            let left = as_etcd_sees_it(&data)?;
            if data.join(FENCE).exists() {
                left_fenced += 1;
                assert!(fault == KILL || (status.code() == Some(2) && said.contains("unfinished")), "{case}");
                let check = etcdfsck_json!("check", data).exits(1);
                assert!(
                    check.codes("error") == ["write-unfinished"] && check.target()["restart"] == "refuses",
                    "{case}\n{check}"
                );
            } else if left == old {
                left_old += 1;
                assert!(!status.success(), "{case}");
            } else if left == new {
                left_new += 1;
                assert_ne!(status.code(), Some(1), "a refusal changed the directory: {case}");
            } else {
                // A read that fails while the plan is made is one more fault to mend, and so gives another plan.
                assert!(position < first_write && status.success(), "a mixture: {case}\n{left:#?}");
                etcdfsck!("check", data).exits(0);
                continue;
            }

            etcdfsck!(command, data, "--apply").exits(0);
            assert_eq!(files::fingerprint(&data)?, new, "after the second run: {case}");
            if command != "undo" {
                etcdfsck!("undo", data, "--apply").exits(0);
                assert_eq!(files::fingerprint(&data)?, old, "after undo: {case}");
            }
            let records = undo_dir(&data).read_dir().map_or(0, Iterator::count);
            assert_eq!(records, 0, "{case}");
        }
    }
    println!("{command}: {} calls; {left_old} runs left it old, {left_new} new, {left_fenced} fenced", steps.len());
    assert!(left_old > 0 && left_new > 0 && left_fenced > 0);
    Ok(())
}

/// A small member whose repair replaces both the log and the backend.
fn damaged_in(root: &Path) -> Result<PathBuf> {
    let data = root.join("data");
    files::sparse_copy(&fixtures::testdata("damaged"), &data)?;
    Damage::DbFlipValue.apply(&data, 1)?;
    Ok(data)
}

#[test]
fn repair_survives_a_fault_at_every_file_operation() -> Result<()> {
    let scratch = scratch()?;
    let template = scratch.path().join("template");
    damaged_in(&template)?;
    sweep(&template, &scratch.path().join("work"), "repair")
}

#[test]
fn undo_survives_a_fault_at_every_file_operation() -> Result<()> {
    let scratch = scratch()?;
    let (template, work) = (scratch.path().join("template"), scratch.path().join("work"));
    etcdfsck!("repair", damaged_in(&work)?, "--apply").exits(0);
    std::fs::rename(&work, &template)?;
    sweep(&template, &work, "undo")
}

#[test]
fn a_lossy_write_that_is_killed_names_its_loss_before_and_when_it_is_finished() -> Result<()> {
    const KEY: &str = "/shop/orders/0042";
    let scratch = scratch()?;
    let (template, work) = (scratch.path().join("template"), scratch.path().join("work"));
    etcdfsck!("repair", damaged_in(&template)?, "--apply", "--no-undo").exits(0);
    for further in [None, Some("--no-undo")] {
        let mut words = applying("edit", &work.join("data"));
        words.extend(["--delete", KEY, "--accept-loss"].into_iter().chain(further).map(Into::into));
        let Some(tracer) = Tracer::new(words.clone(), template.with_extension("trace")) else { return Ok(()) };
        reset(&work, &template)?;
        let steps = tracer.steps(&work)?;
        let swap = steps.iter().rfind(|step| step.line.starts_with("rename") && step.line.contains("snap/db\""));
        reset(&work, &template)?;
        let (_, said) = tracer.run_with(swap.unwrap(), KILL)?;
        assert!(said.contains(KEY) && !said.contains("done"), "{said}");

        let finished = Run::of(command().args(&words)).exits(0).says("edit done, WITH LOSSES");
        let list = finished.stdout.lines().find_map(|line| line.strip_prefix("The list of losses is in "));
        let list: serde_json::Value = serde_json::from_slice(&std::fs::read(list.unwrap())?)?;
        assert!(list["format"] == 1 && list["losses"][0]["keys"][0]["key"] == KEY, "{list}");
    }
    Ok(())
}
