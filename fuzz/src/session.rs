//! A write in place, with `--apply --accept-loss --no-undo`.

use std::path::Path;

use etcdfsck_check::{Command, Diagnosis, Options};
use etcdfsck_repair::repair::{Order, plan};
use etcdfsck_repair::{Begun, Call, Request, Session, Workspace, with_uncut_log};
use etcdfsck_source::Files;

/// `None` if `data` no longer passes for a data directory.
pub fn begin(data: &Path) -> Option<Box<Session>> {
    let call = Call {
        request: Request::new("fuzz", std::iter::empty()),
        command_line: Command::new(["fuzz"]),
        apply: true,
        accept_loss: true,
        out: None,
        undo_dir: None,
        no_undo: true,
        wal_dir: None,
    };
    match Session::begin(Files::open(data, None).ok()?, call).unwrap() {
        Begun::Ready(session) => Some(session),
        Begun::Ended(_) => None,
    }
}

/// `repair` must end in a result or a refusal.
pub fn repair(data: &Path, sources: &[Files]) {
    let Some(session) = begin(data) else { return };
    let files = with_uncut_log(session.open().unwrap());
    let diagnosis = Diagnosis::new(&files, &Options { sources, ..Options::default() });
    let workspace = Workspace::new(&files);
    let outcome = session.prepare(plan(&diagnosis, Order::default(), &workspace)).unwrap().run().unwrap();
    assert!(outcome.applied.is_some() || outcome.refusal.is_some() || !diagnosis.findings().has_errors());
}
