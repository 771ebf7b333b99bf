//! An edited real member, through `repair --apply --accept-loss`. It must end in a result or a refusal.

#![no_main]

use etcdfsck_check::{Command, Diagnosis};
use etcdfsck_fuzz::{Image, Input};
use etcdfsck_repair::{Begun, Call, Request, Session, Workspace, repair, with_uncut_log};
use etcdfsck_source::Files;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let data = Image::chosen_by(&mut Input(bytes)).write();
    let Ok(target) = Files::open(&data, None) else { return };
    let call = Call {
        request: Request::new("repair", std::iter::empty()),
        command_line: Command::new(["repair"]),
        apply: true,
        accept_loss: true,
        out: None,
        undo_dir: None,
        no_undo: true,
        wal_dir: None,
    };
    let Begun::Ready(session) = Session::begin(target, call).unwrap() else { return };
    let files = with_uncut_log(session.open().unwrap());
    let (diagnosis, workspace) = (Diagnosis::of(&files), Workspace::new(&files));
    let plan = repair::plan(&diagnosis, repair::Order::default(), &workspace);
    let outcome = session.prepare(plan).unwrap().run().unwrap();
    assert!(outcome.applied.is_some() || outcome.refusal.is_some() || !diagnosis.findings().has_errors());
});
