//! The directory that `export` and `undelete --out` write. File names are made up here, so no key can choose one.

use std::fmt::Write as _;
use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use etcdfsck_check::words::{count, defuse, escape, shell_path, shell_word};
use etcdfsck_kube::{Keyring, Object, Prefixes};
use etcdfsck_model::past::Api;
use etcdfsck_source::{Files, Kind};
use schemars::JsonSchema;
use serde::Serialize;

use super::values::{decode, shortfall};
use crate::failure::Failure;

/// Objects without a manifest beyond this many are only counted.
const FAILURES_NAMED: usize = 10;

const SCRIPT: &str = "put-back.sh";
const MANIFESTS: &str = "kubernetes";
const GENERATED: &str = "kubernetes-generated";

const PREAMBLE: &str = r#"#!/usr/bin/env bash
# Puts back what etcdfsck found. Delete the lines that you do not want.
# etcdctl takes its endpoint and credentials from ETCDCTL_* variables, kubectl from its current context.
set -euo pipefail
cd "$(dirname "$0")"
# etcdctl before 3.4 needs this variable, and from 3.6 on it warns about it.
etcdctl version >/dev/null 2>&1 || export ETCDCTL_API=3

# put KEY FILE: does not change a key that already exists. KEY has Go's \xNN escapes.
put() {
    local value outcome
    value=$(od -An -v -tx1 "$2" | tr -d ' \n' | sed 's/../\\x&/g')
    outcome=$(printf 'version("%s") = "0"\n\nput -- "%s" "%s"\n\n\n' "$1" "$1" "$value" | etcdctl txn)
    case $outcome in
    SUCCESS*) echo "put back: $1" ;;
    *) echo "already exists, not changed: $1" ;;
    esac
}
"#;

pub struct Export<'k> {
    root: PathBuf,
    keyring: &'k Keyring,
    values: u64,
    manifests: u64,
    generated: u64,
    /// Custom resource definitions, which must be established before their resources are applied.
    definitions: String,
    puts: String,
    /// Of the objects that have no manifest: why, for the first few, and how many there are.
    failures: Vec<String>,
    failed: usize,
}

/// What was written in all.
pub struct Finished {
    summary: String,
    pub script: PathBuf,
    /// The objects that have no manifest.
    pub missing: Vec<String>,
}

impl Finished {
    pub fn write_text(&self, out: &mut impl Write) -> std::io::Result<()> {
        writeln!(
            out,
            "\n{}\nNext, read the script and then run it:  bash {}",
            defuse(&self.summary),
            shell_path(&self.script)
        )
    }
}

/// The files written for one key, relative to the directory.
#[derive(Serialize, JsonSchema)]
pub struct Written {
    /// The file with the value, relative to `--out`.
    file: String,
    /// The Kubernetes manifest, relative to `--out`.
    #[serde(skip_serializing_if = "Option::is_none")]
    manifest: Option<String>,
    /// Why a Kubernetes object has no manifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_manifest: Option<String>,
}

impl<'k> Export<'k> {
    /// Refuses an unfit place. Nothing is created before the first value.
    pub fn plan(root: &Path, inputs: &[&Files], keyring: &'k Keyring) -> anyhow::Result<Self> {
        let name = || root.display().to_string();
        let is_unused = !root.exists() || root.read_dir().with_context(name)?.next().is_none();
        ensure!(is_unused, Failure::unsuitable(root, "--out must be a new or empty directory"));
        let absolute = std::path::absolute(root).with_context(name)?;
        let existing = absolute.ancestors().find_map(|ancestor| ancestor.canonicalize().ok()).unwrap_or_default();
        let holds_it =
            |directory: &PathBuf| directory.canonicalize().is_ok_and(|directory| existing.starts_with(directory));
        let is_inside = (inputs.iter())
            .any(|input| holds_it(&input.wal_dir) || (input.kind == Kind::DataDir && holds_it(&input.root)));
        ensure!(!is_inside, Failure::unsuitable(root, "--out must be outside the directory that is read"));
        let (root, (definitions, puts, failures)) = (root.to_owned(), Default::default());
        Ok(Self { root, keyring, values: 0, manifests: 0, generated: 0, definitions, puts, failures, failed: 0 })
    }

    pub fn add(&mut self, api: Api, key: &[u8], value: &[u8], prefixes: &Prefixes) -> anyhow::Result<Written> {
        if self.values == 0 {
            private_directory(&self.root)?;
            std::fs::set_permissions(&self.root, PermissionsExt::from_mode(0o700))?;
        }
        self.values += 1;
        let stem = format!("{:06}-{}", self.values, file_name(key));
        let mut written = Written { file: format!("values/{stem}.value"), manifest: None, no_manifest: None };
        self.write(&written.file, value)?;
        // JSON that merely looks like an object, under a key that no API server uses, is put back as it was.
        let is_object = prefixes.parse(key).is_some() || etcdfsck_kube::Encoding::of(value).is_distinctive();
        match decode(key, value, self.keyring, prefixes).filter(|_| is_object) {
            Some(Ok(object)) if shortfall(&object).is_none() => {
                written.manifest = Some(self.add_manifest(&object, &stem)?)
            }
            Some(Ok(object)) => written.no_manifest = shortfall(&object),
            Some(Err(error)) => written.no_manifest = Some(error.to_string()),
            None => {}
        }
        if let Some(why) = &written.no_manifest {
            self.failed += 1;
            self.failures
                .extend((self.failed <= FAILURES_NAMED).then(|| format!("no manifest for {}: {why}", escape(key))));
        }
        // Writing under a running API server skips its validation, so that is left to the operator to choose.
        let off = if written.no_manifest.is_some() { "# " } else { "" };
        match api {
            _ if written.manifest.is_some() => {}
            Api::V3 => writeln!(self.puts, "{off}put '{}' {}", go_escaped(key), written.file)?,
            Api::V2 if value.is_empty() => {
                writeln!(self.puts, "ETCDCTL_API=2 etcdctl mk {} '' || true", shell_word(key))?
            }
            Api::V2 => writeln!(
                self.puts,
                "{off}ETCDCTL_API=2 etcdctl mk {} <{} >/dev/null || true",
                shell_word(key),
                written.file
            )?,
        }
        Ok(written)
    }

    fn add_manifest(&mut self, object: &Object, stem: &str) -> anyhow::Result<String> {
        let (directory, counter) =
            if object.is_generated() { (GENERATED, &mut self.generated) } else { (MANIFESTS, &mut self.manifests) };
        *counter += 1;
        // kubectl applies a directory in the order of the file names.
        let file = format!("{directory}/{}-{stem}.yaml", object.creation_order());
        self.write(&file, etcdfsck_kube::to_yaml(&object.to_manifest())?.as_bytes())?;
        if object.kind() == "CustomResourceDefinition" && directory == MANIFESTS {
            writeln!(
                self.definitions,
                "kubectl apply --server-side -f {file}\nkubectl wait --for=condition=Established -f {file}"
            )?;
        }
        Ok(file)
    }

    /// Writes the script.
    pub fn finish(self) -> anyhow::Result<Finished> {
        let mut script = format!("{PREAMBLE}\n{}", self.definitions);
        let mut summary = format!("Wrote {} to {}", count(self.values, "value"), self.root.display());
        if self.manifests > 0 {
            writeln!(
                script,
                "# An object that exists keeps fields that were added to it; `kubectl replace` removes them."
            )?;
            writeln!(script, "# An object of more than 256 KiB needs --server-side.")?;
            writeln!(script, "kubectl apply -f {MANIFESTS} || kubectl apply --server-side -f {MANIFESTS}")?;
            write!(summary, ", with {} in {MANIFESTS}/", count(self.manifests, "manifest"))?;
        }
        if self.generated > 0 {
            writeln!(script, "# Controllers recreate the objects in {GENERATED}.")?;
            write!(summary, "; {GENERATED}/ has {} that controllers recreate", count(self.generated, "object"))?;
        }
        self.write(SCRIPT, (script + &self.puts).as_bytes())?;
        let further = self.failed - self.failures.len();
        let mut missing = self.failures;
        missing.extend((further > 0).then(|| format!("no manifest for {}", count(further, "more object"))));
        Ok(Finished { summary: summary + ".", script: self.root.join(SCRIPT), missing })
    }

    fn write(&self, relative: &str, content: &[u8]) -> anyhow::Result<()> {
        let path = self.root.join(relative);
        private_directory(path.parent().unwrap_or(&self.root))?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(content)).with_context(|| path.display().to_string())
    }
}

fn private_directory(path: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(|| path.display().to_string())
}

/// The end of the key in letters, digits, `-` and `_`: a hint for people, never needed to find the key.
fn file_name(key: &[u8]) -> String {
    const LONGEST: usize = 120;
    let end = key.get(key.len().saturating_sub(LONGEST)..).unwrap_or_default();
    let name: String = end
        .iter()
        .map(|byte| if byte.is_ascii_alphanumeric() || *byte == b'-' { char::from(*byte) } else { '_' })
        .collect();
    name.trim_start_matches('_').to_owned()
}

/// Safe inside a shell's single quotes and inside the double quotes of `etcdctl txn`.
fn go_escaped(key: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-:@+".contains(byte);
    key.iter()
        .map(|byte| if is_plain(byte) { char::from(*byte).to_string() } else { format!("\\x{byte:02x}") })
        .collect()
}
