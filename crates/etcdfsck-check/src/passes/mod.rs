//! The passes of `check`. Each opens with what it tests.

pub(crate) mod backend;
pub(crate) mod backup;
pub(crate) mod container;
pub(crate) mod copies;
pub(crate) mod directory;
pub(crate) mod encryption;
pub(crate) mod kubernetes;
pub(crate) mod kubernetes_move;
pub(crate) mod log;
pub(crate) mod manager;
pub(crate) mod membership;
pub(crate) mod replay;
pub(crate) mod rows;
pub(crate) mod snaps;
pub(crate) mod split;
pub(crate) mod state;

use etcdfsck_model::Member;
use etcdfsck_source::Blob;

use crate::Finding;
use crate::catalogue::Code;

pub(crate) fn in_blob(member: &Member<'_>, blob: &Blob, code: &'static Code, message: impl Into<String>) -> Finding {
    Finding::new(code, message).in_file(member.files.relative(blob.path()))
}

pub(crate) fn in_backend(member: &Member<'_>, code: &'static Code, message: impl Into<String>) -> Finding {
    match member.backend_file {
        Some(blob) => in_blob(member, blob, code, message),
        None => Finding::new(code, message).in_file(member.files.relative(&member.files.snap_dir.join("db"))),
    }
}

/// A finding about one row of the backend's history.
fn at_row(member: &Member<'_>, position: usize, code: &'static Code, message: String) -> Finding {
    let stored = member.backend.history.rows()[position];
    let finding = in_backend(member, code, message).revision(stored.main()).key(stored.key());
    Finding { offset: member.backend.offset_of(stored.stored()), ..finding }
}

fn capitalise(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
