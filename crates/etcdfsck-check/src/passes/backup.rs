//! A backup's length and its SHA-256: truncated, without a trailer and corrupt are three different things.

use std::thread::{Scope, ScopedJoinHandle};

use aws_lc_rs::digest::{Context, Digest, SHA256};
use etcdfsck_format::bolt::Metas;
use etcdfsck_source::{Files, Kind, progress};

use crate::Finding;
use crate::catalogue::backend as codes;
use crate::words::size;

const TRAILER: usize = 32;

/// [`check`] on a thread of its own, since SHA-256 is serial and slower than all the rest.
pub struct Aside<'scope>(ScopedJoinHandle<'scope, Option<Finding>>);

impl<'scope> Aside<'scope> {
    /// `None` for anything but a backup.
    pub fn start(scope: &'scope Scope<'scope, '_>, files: &'scope Files) -> Option<Self> {
        // Reading the file in needs the thread pool, all of which may be waiting in `finish`.
        files.db.as_ref().filter(|_| files.kind == Kind::Backup)?.bytes();
        Some(Self(scope.spawn(|| check(files))))
    }

    pub fn finish(self) -> Option<Finding> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub fn check(files: &Files) -> Option<Finding> {
    let blob = files.db.as_ref()?;
    let (file, length) = (blob.bytes(), blob.len() as u64);
    let pages = Metas::decode(file).current().map_or(0, |meta| meta.geometry.offset(meta.high_water));
    let finding = if length < pages {
        let message = format!("The file has {} of the {} that its pages take", size(length), size(pages));
        Finding::new(&codes::BACKUP_TRUNCATED, message).at(length)
    } else if file.len() % 512 == TRAILER {
        let (body, stored) = file.split_last_chunk::<TRAILER>()?;
        let computed = digest(body);
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let finding =
            Finding::new(&codes::BACKUP_CHECKSUM, "The content does not match the SHA-256 at the end of the file");
        (computed.as_ref() != stored)
            .then(|| finding.at(body.len() as u64).expected(hex(stored), hex(computed.as_ref())))?
    } else if file.len() % 512 == 0 {
        Finding::new(&codes::BACKUP_NO_CHECKSUM, "The file ends without a SHA-256")
    } else if length - pages < TRAILER as u64 {
        Finding::new(&codes::BACKUP_TRUNCATED, "The file ends inside its SHA-256; all pages are there").at(length)
    } else {
        Finding::new(
            &codes::BACKUP_CHECKSUM,
            "The file's length fits neither a backup nor a backend: bytes were added or cut",
        )
        .at(length)
    };
    Some(finding.in_file(files.relative(blob.path())))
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
