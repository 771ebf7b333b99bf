//! `backup`: what `snapshot save` would have sent, from a member that is not running.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::Path;

use etcdfsck_check::words::{count, span};
use etcdfsck_model::Member;
use etcdfsck_source::scratch::Scratch;
use etcdfsck_source::{Files, Kind};
use sha2::{Digest, Sha256};

use crate::build::Contents;
use crate::error::{During, Error, Result};
use crate::restore::{Made, uncommitted_note, verify_source};
use crate::write::require_room_at;
use crate::{Directory, Layout, files};

/// Writes `out`, which must not exist. It appears whole and checked, or not at all.
pub fn backup(path: &Path, wal_dir: Option<&Path>, out: &Path) -> Result<Made> {
    let out = files::resolve(out)?;
    require_absent(&out)?;
    let source = Files::open(path, wal_dir)?;
    let is_live_directory = source.kind == Kind::DataDir && source.unpacked.is_none();
    if is_live_directory && out.starts_with(files::resolve(&source.root)?) {
        return Err(Error::unusable(&out, "lies inside the data directory, where stray files do harm"));
    }
    // Keeps etcd from starting meanwhile.
    let _held = is_live_directory.then(|| Directory::hold(Layout::new(&source.root, wal_dir)?)).transpose()?;
    // Sealing a backup anew must not hide that it failed its old seal.
    let is_sealed = source.db.as_ref().is_some_and(|db| db.len() % 512 != 0);
    let mut steps = vec![verify_source(&source, path, !is_sealed)?];
    let member = Member::read(&source);
    if member.backend.meta.is_none() {
        return Err(Error::unusable(path, "holds only v2 data, which a backup cannot; archive the directory instead"));
    }

    let (state, applied) = (member.served(), member.backend.records.consistent_index);
    let (revision, keys) = (state.keys.revision(), state.keys.count());
    if revision > member.backend.revision() {
        let entries = span("entry", "entries", applied + 1, state.index);
        let revisions = span("revision", "revisions", member.backend.revision() + 1, revision);
        steps.push(format!("Applied {entries} from the log: {revisions}, which a copy of `db` would lack."));
    }
    let mut notes = Vec::from_iter(uncommitted_note(&member));
    if member.cluster.store.has_custom_content() {
        let keys = count(member.cluster.store.keys().count(), "v2 key");
        notes.push(format!("The member also has {keys}, which a backup cannot hold. Keep the directory for those."));
    }
    let mut contents = Contents::of(&member.backend);
    contents.advance_to(state, &member);
    publish(&contents, &out).map_err(Error::full_disk_as_refusal)?;
    steps.push("Wrote the backup with its SHA-256, and checked it.".into());
    Ok(Made { steps, notes, revision, keys })
}

fn publish(contents: &Contents<'_>, out: &Path) -> Result<()> {
    let directory = files::parent(out);
    require_room_at(directory, contents.size())?;
    let scratch = Scratch::inside(directory).during("write in", directory)?;
    let staged = scratch.path().join("backup");
    write_sealed(contents, &mut files::create(&staged)?).during("write", out)?;
    verify_source(&Files::open(&staged, None)?, out, false)?;
    require_absent(out)?;
    files::rename(&staged, out)
}

fn write_sealed(contents: &Contents<'_>, file: &mut File) -> io::Result<()> {
    contents.write(file)?;
    file.rewind()?;
    let (mut hasher, mut reader) = (Sha256::new(), BufReader::with_capacity(1 << 20, &*file));
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let len = bytes.len();
        hasher.update(bytes);
        reader.consume(len);
    }
    file.write_all(&hasher.finalize())?;
    file.sync_all()
}

fn require_absent(out: &Path) -> Result<()> {
    if files::exists(out)? { Err(Error::unusable(out, "already exists; name a new file")) } else { Ok(()) }
}
