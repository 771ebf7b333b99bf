//! A backup's length and its SHA-256: truncated, without a trailer and corrupt are three different things.

use std::thread::{Scope, ScopedJoinHandle};

use aws_lc_rs::digest::{Context, Digest, SHA256};
use etcdfsck_format::bolt::{Metas, TRAILER, has_trailer};
use etcdfsck_source::{Files, Kind, progress};

use crate::Finding;
use crate::catalogue::backend as codes;
use crate::words::size;

/// What the SHA-256 at the end of a backup says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seal {
    /// A plain copy of a backend, or no backup at all.
    Absent,
    Valid,
    /// The file ends before it does.
    Cut,
    /// It is all zeros.
    Blank,
    Wrong,
    /// The file has a length that no backup has.
    Misplaced,
}

/// SHA-256 is serial and slower than all the rest, so it gets a thread of its own.
pub(crate) struct BackgroundHash<'scope>(Option<ScopedJoinHandle<'scope, (Seal, Option<Finding>)>>);

impl<'scope> BackgroundHash<'scope> {
    pub fn start(scope: &'scope Scope<'scope, '_>, files: &'scope Files) -> Self {
        let (Kind::Backup, Some(blob)) = (files.kind, &files.db) else { return Self(None) };
        // Reading the file in needs the thread pool, all of which may be waiting in `finish`.
        let file = blob.bytes();
        Self(Some(scope.spawn(move || {
            let (seal, finding) = check(file);
            (seal, finding.map(|finding| finding.in_file(files.relative(blob.path()))))
        })))
    }

    /// `is_damaged`: the other passes have found damage.
    pub fn finish(self, is_damaged: bool) -> (Seal, Option<Finding>) {
        let Some(thread) = self.0 else { return (Seal::Absent, None) };
        match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            (Seal::Blank, Some(finding)) if !is_damaged => {
                let finding = finding.detail("Every page and record is intact, but the values cannot be verified.");
                let step = "Use another backup, or restore this one with `etcdfsck restore --skip-hash-check`.";
                (Seal::Blank, Some(finding.next_step(step)))
            }
            checked => checked,
        }
    }
}

fn check(file: &[u8]) -> (Seal, Option<Finding>) {
    let length = file.len() as u64;
    let pages = Metas::decode(file).current().map_or(0, |meta| meta.geometry.offset(meta.high_water));
    let at_end = |code, message: &str| Some(Finding::new(code, message).at(length));
    if length < pages {
        let message = format!("The file has {} of the {} that its pages need", size(length), size(pages));
        (Seal::Cut, at_end(&codes::BACKUP_TRUNCATED, &message))
    } else if let Some((body, stored)) = file.split_last_chunk().filter(|_| has_trailer(file.len())) {
        compare(body, stored)
    } else if file.len().is_multiple_of(512) {
        (Seal::Absent, Some(Finding::new(&codes::BACKUP_NO_CHECKSUM, "The file ends without a SHA-256")))
    } else if length - pages < TRAILER as u64 {
        (Seal::Cut, at_end(&codes::BACKUP_TRUNCATED, "The file ends inside its SHA-256; all pages are there"))
    } else {
        let message = "The file's length is wrong for both a backup and a db file: bytes were added or removed";
        (Seal::Misplaced, at_end(&codes::BACKUP_CHECKSUM, message))
    }
}

fn compare(body: &[u8], stored: &[u8; TRAILER]) -> (Seal, Option<Finding>) {
    let computed = digest(body);
    let (seal, message) = match stored {
        _ if computed.as_ref() == stored => return (Seal::Valid, None),
        _ if *stored == [0; TRAILER] => {
            (Seal::Blank, "The SHA-256 at the end of the file is all zeros: it was never written")
        }
        _ => (Seal::Wrong, "The content does not match the SHA-256 at the end of the file"),
    };
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let finding = Finding::new(&codes::BACKUP_CHECKSUM, message).at(body.len() as u64);
    (seal, Some(finding.expected(hex(stored), hex(computed.as_ref()))))
}

/// Not `sha2`: on a processor without SHA instructions it takes twice as long, and this is most of a backup's check.
fn digest(body: &[u8]) -> Digest {
    let mut hasher = Context::new(&SHA256);
    progress::expect(body.len() as u64);
    for chunk in body.chunks(4 << 20) {
        hasher.update(chunk);
        progress::advance(chunk.len() as u64);
    }
    hasher.finish()
}
