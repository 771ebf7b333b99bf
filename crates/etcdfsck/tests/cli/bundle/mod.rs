//! `bundle`: no secret is in it, and the damage still is. `docs/bundle.md` has the method and the long runs.

mod damage;
mod secrets;
mod simulated;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use etcdfsck_testkit::{Result, files, output};
use serde_json::{Value, json};

use crate::run::{Run, command};

/// A bundle, unpacked by `tar`.
struct Made {
    archive: PathBuf,
    top: PathBuf,
    /// What the command printed.
    document: Value,
}

impl Made {
    /// `room` must not exist.
    fn of(path: &Path, room: &Path, flags: &[&str]) -> Result<Self> {
        fs::create_dir(room)?;
        let archive = room.join("bundle.tar");
        let run =
            Run::of(command().arg("bundle").arg(path).arg("--out").arg(&archive).args(flags).args(["-w", "json"]));
        let document = run.exits(0).json();
        output(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(room))?;
        Ok(Self { archive, top: room.join("etcdfsck-bundle"), document })
    }

    fn data_dir(&self) -> PathBuf {
        self.top.join("data")
    }

    fn says_all_was_kept(&self) -> bool {
        self.document["not_kept"] == json!([])
    }
}

/// The names and the bytes of all files under `path`.
fn all_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::from(path.file_name().unwrap_or_default().as_encoded_bytes());
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            bytes.append(&mut all_bytes(&entry?.path())?);
        }
    } else {
        bytes.append(&mut files::read_written(path)?);
    }
    Ok(bytes)
}

fn holds(bytes: &[u8], text: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(bytes, text.as_ref()).is_some()
}

/// The bcrypt hashes in `bytes`, bare or in base64, each without its cost.
fn password_hashes(bytes: &[u8]) -> BTreeSet<Vec<u8>> {
    let starts = ["$2a$", "JDJhJD"].into_iter().flat_map(|mark| memchr::memmem::find_iter(bytes, mark));
    starts.filter_map(|start| Some(bytes.get(start + 12..start + 28)?.to_vec())).collect()
}

/// The verdict of `check`, and each error with its code and place.
fn errors(path: &Path) -> Value {
    let target = crate::etcdfsck_json!("check", path).target();
    let place = |finding: &Value| {
        let evidence = ["raft_index", "revision", "last_revision", "page"].map(|field| &finding["evidence"][field]);
        json!([finding["code"], finding["file"], finding["offset"], evidence, finding["repeats"]]).to_string()
    };
    let findings = target["findings"].as_array().into_iter().flatten();
    let errors: BTreeSet<_> = findings.filter(|finding| finding["severity"] == "error").map(place).collect();
    json!({"restart": target["restart"], "errors": errors})
}
