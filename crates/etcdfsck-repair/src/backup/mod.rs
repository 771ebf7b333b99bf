//! `backup`: what `snapshot save` would have sent, from a member that is not running.

mod store;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use etcdfsck_check::words::{count, span};
use etcdfsck_check::{Diagnosis, Seal};
use etcdfsck_source::Files;
use etcdfsck_source::scratch::Scratch;
use sha2::{Digest, Sha256};

use crate::build::Contents;
use crate::error::{During, Error, Result};
use crate::files;
use crate::layout::Layout;
use crate::outcome::{Made, Outcome};
use crate::plan::Plan;
use crate::restore::{uncommitted_note, verify_source};
use crate::write::{Directory, require_room_at};

/// Writes `out`, which must not exist or be etcd-manager's store. The backup appears whole and checked, or not at all.
pub fn backup(source: &Files, out: &Path) -> Result<Outcome> {
    let (mut account, mut written) = (Plan::default(), out.to_owned());
    let made = write(source, &mut written, &mut account);
    Outcome::of_new("backup", &source.name, &written, &mut account, made)
}

/// The steps and notes go into `account`. Where `written` names a store, it then names the backup in that.
fn write(source: &Files, written: &mut PathBuf, account: &mut Plan<'_>) -> Result<Made> {
    let (store, out) = (store::open(written, source)?, files::resolve(written)?);
    if store.is_none() {
        require_absent(&out)?;
    }
    let is_live_directory = source.is_writable_member();
    if is_live_directory && out.starts_with(files::resolve(&source.root)?) {
        return Err(Error::unusable(&out, "is inside the data directory, where extra files can cause problems"));
    }
    // Keeps etcd from starting meanwhile.
    let _held =
        is_live_directory.then(|| Directory::hold(Layout::new(&source.root, Some(&source.wal_dir))?)).transpose()?;
    let diagnosis = Diagnosis::of(source);
    // Sealing a backup anew must not hide that it failed its old seal.
    account.step(verify_source(&diagnosis, diagnosis.seal == Seal::Absent)?);
    let member = &diagnosis.member;
    if member.backend.meta.is_none() {
        return Err(Error::unusable(
            &source.name,
            "holds only v2 data, and a backup cannot hold v2 data; archive the directory instead",
        ));
    }

    let (state, applied) = (member.served(), member.backend.records.consistent_index);
    let (revision, keys) = (state.keys.revision(), state.keys.count());
    if revision > member.backend.revision() {
        let entries = span("entry", "entries", applied + 1, state.index);
        let revisions = span("revision", "revisions", member.backend.revision() + 1, revision);
        account
            .step(format!("Applied {entries} from the WAL: {revisions}, which would be missing from a copy of `db`."));
    }
    account.notes.extend(uncommitted_note(member));
    if member.cluster.store.has_custom_content() {
        let keys = count(member.cluster.store.keys().count(), "v2 key");
        account.note(format!(
            "The member also has {keys}, which a backup cannot hold. Keep the directory if you need its v2 data."
        ));
    }
    let mut contents = Contents::of(&member.backend);
    contents.advance_to(state, member);
    account.step("Wrote the backup with its SHA-256, and checked it.");
    match store {
        Some(store) => {
            *written = store::add(&store, &contents, member, account).map_err(Error::full_disk_as_refusal)?
        }
        None => publish(&contents, &out).map_err(Error::full_disk_as_refusal)?,
    }
    Ok(Made { revision, keys })
}

fn publish(contents: &Contents<'_>, out: &Path) -> Result<()> {
    let directory = files::parent(out);
    require_room_at(directory, contents.size())?;
    let scratch = Scratch::inside(directory).during("write in", directory)?;
    let staged = scratch.path().join("backup");
    write_sealed(contents, &mut files::create(&staged)?).during("write", out)?;
    require_sound(&staged, out)?;
    require_absent(out)?;
    files::rename(&staged, out)
}

fn require_sound(staged: &Path, name: &Path) -> Result<()> {
    verify_source(&Diagnosis::of(&Files { name: name.to_owned(), ..Files::open(staged, None)? }), false).map(drop)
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
