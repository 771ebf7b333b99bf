//! The writer on made-up files: it never looks inside them.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use etcdfsck_testkit::files::{fingerprint, scratch};
use tempfile::TempDir;

use super::*;
use crate::layout::Place;
use crate::plan::Voters;

type Outcome = etcdfsck_testkit::Result<()>;

fn root_with(names: &[&str]) -> TempDir {
    let root = scratch().unwrap();
    for name in names {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("old {name}")).unwrap();
    }
    root
}

fn hold(root: &Path) -> Directory {
    Directory::hold(Layout::new(&root.join("data"), None).unwrap()).unwrap()
}

fn run(directory: Directory, mut plan: Plan, destination: &Destination, verify: Verify) -> Result<Applied> {
    let job = directory.prepare(&mut plan, Request::new("test", std::iter::empty()), destination)?;
    directory.run(job, true, verify)
}

fn in_place(root: &Path) -> Destination {
    Destination::InPlace { undo_dir: root.join("data.undo") }
}

fn undo(root: &Path) -> Result<Applied> {
    let mut directory = hold(root);
    let plan = crate::undo::plan(&mut directory, &root.join("data.undo"))?;
    assert!(plan.refusal.is_none() && plan.losses.is_empty());
    run(directory, plan, &in_place(root), &|_| Err("undo is not verified".into()))
}

const MEMBER: &[&str] =
    &["data/member/snap/db", "data/member/snap/1.snap", "data/member/wal/1.wal", "data/stray/a", "state"];

fn mixed_plan() -> Plan<'static> {
    let mut plan = Plan { voters: Voters::Sole, ..Plan::default() };
    plan.put_bytes(Place::db(), b"new db".to_vec());
    plan.remove(Place::db());
    plan.remove(Place::wal("1.wal"));
    plan.put_bytes(Place::wal("2.wal"), b"new log".to_vec());
    plan.put_bytes(Place::Other("../state".into()), b"new state".to_vec());
    plan.remove(Place::Other("stray".into()));
    plan
}

fn is_the_mixed_result(staged: &Layout) -> Result<(), String> {
    assert_eq!(fs::read(staged.db()).unwrap(), b"new db");
    assert_eq!(fs::read(staged.snap().join("1.snap")).unwrap(), b"old data/member/snap/1.snap");
    assert_eq!(files::children(staged.wal()).unwrap(), [staged.wal().join("2.wal")]);
    Ok(())
}

#[test]
fn a_write_keeps_attributes_and_undo_restores_everything() -> Outcome {
    let scratch = root_with(MEMBER);
    let root = scratch.path();
    let (old_log, new_log) = (root.join("data/member/wal/1.wal"), root.join("data/member/wal/2.wal"));
    fs::set_permissions(&old_log, fs::Permissions::from_mode(0o640))?;
    if rustix::process::geteuid().is_root() {
        chown(&old_log, Some(60), Some(61))?;
    }
    let has_xattrs = rustix::fs::setxattr(&old_log, "user.label", b"\xff", rustix::fs::XattrFlags::empty()).is_ok();
    let attributes = |path: &Path| {
        let (status, mut label) = (path.metadata().unwrap(), [0]);
        assert_eq!(rustix::fs::getxattr(path, "user.label", &mut label).is_ok(), has_xattrs);
        (status.uid(), status.gid(), status.mode(), label)
    };
    let (before, old_attributes, old_time) =
        (fingerprint(root)?, attributes(&old_log), old_log.metadata()?.modified()?);

    let record = run(hold(root), mixed_plan(), &in_place(root), &is_the_mixed_result)?.undo_record.unwrap();

    is_the_mixed_result(hold(root).layout()).unwrap();
    assert_eq!(fs::read(root.join("state"))?, b"new state");
    assert!(!root.join("data/stray").exists());
    assert_eq!(attributes(&new_log), old_attributes);
    assert_eq!(record.metadata()?.mode() & 0o777, 0o700);
    assert!(tree::walk(&record)?.iter().all(|(_, status)| status.is_dir() || status.nlink() == 1));

    undo(root)?;
    assert_eq!(fingerprint(root)?, before);
    assert_eq!((attributes(&old_log), old_log.metadata()?.modified()?), (old_attributes, old_time));
    Ok(())
}

#[test]
fn a_result_that_fails_the_check_leaves_no_trace() -> Outcome {
    let scratch = root_with(MEMBER);
    let root = scratch.path();
    let before = fingerprint(root)?;
    for destination in [in_place(root), Destination::Elsewhere(root.join("new/out"))] {
        let result = run(hold(root), mixed_plan(), &destination, &|_| Err("bad".into()));
        assert!(matches!(result, Err(Error::Refused(Refusal { kind: RefusalKind::Unrepairable, .. }))));
        assert_eq!(fingerprint(root)?, before);
    }
    Ok(())
}

#[test]
fn missing_directories_are_made_and_undone() -> Outcome {
    for survivor in ["data/member/snap/db", "data/member/wal/1.wal"] {
        let scratch = root_with(&[survivor]);
        let root = scratch.path();
        let before = fingerprint(root)?;
        run(hold(root), mixed_plan(), &in_place(root), &|_| Ok(()))?;
        assert_eq!(fs::read(root.join("data/member/snap/db"))?, b"new db");
        assert_eq!(fs::read(root.join("data/member/wal/2.wal"))?, b"new log");
        undo(root)?;
        assert_eq!(fingerprint(root)?, before);
    }
    Ok(())
}

#[test]
fn writing_elsewhere_leaves_the_old_directory_and_its_surroundings() -> Outcome {
    let scratch = root_with(&[MEMBER, &["data/name"]].concat());
    let root = scratch.path();
    let before = fingerprint(&root.join("data"))?;
    let mut plan = mixed_plan();
    plan.losses.push(Loss::new(crate::LossKind::Rows, "something"));

    let applied = run(hold(root), plan, &Destination::Elsewhere(root.join("out")), &is_the_mixed_result)?;

    assert_eq!(fingerprint(&root.join("data"))?, before);
    assert_eq!(files::children(&root.join("out"))?, [root.join("out/member"), root.join("out/name")]);
    assert_eq!([fs::read(root.join("state"))?, fs::read(root.join("out.state"))?], [b"old state", b"new state"]);
    assert!(fs::read_to_string(applied.losses_file.unwrap())?.contains("something"));
    Ok(())
}

#[test]
fn a_backend_with_a_second_name_is_not_destroyed() -> Outcome {
    let scratch = root_with(MEMBER);
    let root = scratch.path();
    fs::hard_link(root.join("data/member/snap/db"), root.join("backup"))?;
    let before = fingerprint(root)?;
    assert!(matches!(run(hold(root), mixed_plan(), &in_place(root), &|_| Ok(())), Err(Error::Unusable { .. })));
    assert_eq!(fingerprint(root)?, before);
    Ok(())
}

#[test]
fn a_member_that_changes_meanwhile_is_left_alone() -> Outcome {
    let scratch = root_with(MEMBER);
    let root = scratch.path();
    let intrude = |_: &Layout| fs::write(root.join("data/member/snap/9.snap"), "").map_err(|error| error.to_string());
    assert!(matches!(run(hold(root), mixed_plan(), &in_place(root), &intrude), Err(Error::Unusable { .. })));
    assert_eq!(fs::read(root.join("data/member/snap/db"))?, b"old data/member/snap/db");
    Ok(())
}

#[test]
fn a_second_run_is_locked_out() {
    let scratch = root_with(MEMBER);
    let first = hold(scratch.path());
    assert!(matches!(Directory::hold(first.layout().clone()), Err(Error::Busy(_))));
}

#[test]
fn a_lossy_job_runs_only_with_consent() -> Outcome {
    let scratch = root_with(MEMBER);
    let (root, mut plan) = (scratch.path(), mixed_plan());
    let (before, directory) = (fingerprint(root)?, hold(root));
    plan.losses.push(Loss::new(crate::LossKind::Rows, "something"));
    let job = directory.prepare(&mut plan, Request::new("test", std::iter::empty()), &in_place(root))?;
    let result = directory.run(job, false, &|_| Ok(()));
    assert!(matches!(result, Err(Error::Refused(Refusal { kind: RefusalKind::NeedsAcceptLoss, .. }))));
    assert_eq!(fingerprint(root)?, before);
    Ok(())
}
