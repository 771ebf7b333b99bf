//! A backup as etcd-manager would have written it, so that its own restore takes it.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use etcdfsck_check::version_in_state;
use etcdfsck_check::words::{shell_path, shell_word};
use etcdfsck_model::Member;
use etcdfsck_source::Files;
use etcdfsck_source::scratch::Scratch;
use etcdfsck_source::store::manager::{DATA_FILE, META_FILE, ManagerStore, Spec};
use etcdfsck_source::store::{connect, join_key};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use super::{require_absent, require_sound, write_sealed};
use crate::build::Contents;
use crate::error::{During, Error, Result};
use crate::files;
use crate::plan::Plan;
use crate::write::require_room_at;

/// `None` if `out` is not meant as a store. An empty directory is one only for the backup of a volume.
pub(super) fn open(out: &Path, source: &Files) -> Result<Option<ManagerStore>> {
    let is_bucket = out.to_str().and_then(connect).is_some();
    if !is_bucket && !out.is_dir() {
        return Ok(None);
    }
    let store = ManagerStore::open(out).during("list", out)?;
    match store.filter(|store| !store.is_empty() || source.volume.is_some()) {
        None if is_bucket => Err(Error::unusable(
            out,
            "not an etcd-manager backup store; write the backup to a file, and upload that file",
        )),
        store => Ok(store),
    }
}

/// Gives the path of the backup.
pub(super) fn add(
    store: &ManagerStore,
    contents: &Contents<'_>,
    member: &Member<'_>,
    account: &mut Plan<'_>,
) -> Result<PathBuf> {
    let (now, is_local) = (Timestamp::now(), store.name.is_dir());
    // The manager counts its own from 1.
    let name = format!("{now:.0}-000000");
    let (home, data_key) = (store.locate(&name), join_key(&name, DATA_FILE));
    let scratch =
        if is_local { Scratch::inside(&store.name) } else { Scratch::new() }.during("write in", &store.name)?;
    require_room_at(scratch.path(), contents.size().saturating_mul(2))?;

    // No file has its final name before it is in its final place, where the manager would take it for a backup.
    let [plain, packed, meta] = ["plain", "packed", "meta"].map(|name| scratch.path().join(name));
    let (mut plain_file, packed_file) = (files::create(&plain)?, files::create(&packed)?);
    write_sealed(contents, &mut plain_file).and_then(|()| pack(plain_file, packed_file)).during("write", &home)?;
    require_sound(&packed, &store.locate(&data_key))?;
    files::create_with(&meta, describe(store, member, now).as_bytes())?;

    // The meta file goes last: the manager lists a backup by that.
    if is_local {
        require_absent(&home)?;
        files::create_private_dirs(&files::resolve(&home)?)?;
        files::rename(&packed, &home.join(DATA_FILE))?;
        files::rename(&meta, &home.join(META_FILE))?;
    } else {
        store.upload(&data_key, &packed).during("upload", &home)?;
        store.upload(&join_key(&name, META_FILE), &meta).during("upload", &home)?;
    }
    account.step(format!("Packed the backup as etcd-manager does, with its {META_FILE}."));
    account.note(format!(
        "To restore it with etcd-manager, which does not keep leases and revisions:  etcd-manager-ctl \
         --backup-store={} restore-backup {}",
        shell_path(&store.name),
        shell_word(name.as_bytes())
    ));
    Ok(store.locate(&data_key))
}

fn pack(mut plain: File, packed: File) -> io::Result<()> {
    let mut encoder = GzEncoder::new(packed, Compression::fast());
    plain.rewind()?;
    io::copy(&mut plain, &mut encoder)?;
    encoder.finish()?.sync_all()
}

fn describe(store: &ManagerStore, member: &Member<'_>, now: Timestamp) -> String {
    let declared = member.files.volume.as_ref().and_then(version_in_state);
    let version = declared.unwrap_or(member.version.bundled_by_manager()).to_string();
    let own = Spec { member_count: member.membership().members.len(), etcd_version: version.clone() };
    let spec = store.spec.as_ref().unwrap_or(&own);
    let timestamp = now.as_second().to_string();
    format!("{:#}", serde_json::json!({"etcdVersion": version, "timestamp": timestamp, "clusterSpec": spec}))
}
