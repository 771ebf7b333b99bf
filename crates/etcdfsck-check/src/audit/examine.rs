//! Reading one item of a store. What comes out depends on that item and the keyring alone, so it can be cached.

use std::io::ErrorKind;
use std::path::Path;

use etcdfsck_format::bolt;
use etcdfsck_format::schema::bucket;
use etcdfsck_kube::Keyring;
use etcdfsck_model::Member;
use etcdfsck_source::container::{self, Format, Stop, Stream, Unpacked};
use etcdfsck_source::store::chain::read_delta;
use etcdfsck_source::store::manager::{MAX_RECORD_LEN, Record};
use etcdfsck_source::store::{Content, Item, Object, Role, Shape, Store};
use etcdfsck_source::{Files, Kind, SourceError};
use serde::{Deserialize, Serialize};

use super::report::{BackupKind, Summary};
use super::traits::Traits;
use crate::catalogue::backend::BACKUP_NO_CHECKSUM;
use crate::{Diagnosis, Finding, Findings, Options, passes};

/// Programs whose files are also called `.db`.
const OTHER_DATABASES: [(&[u8], &str); 2] =
    [(b"SQLite format 3\0", "an SQLite database"), (b"\xd0\xcf\x11\xe0", "a Windows compound file")];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Outcome {
    Checked(Box<Checked>),
    /// What it is instead, to follow "It is". Whether that is damage depends on its name.
    Unrecognised(String),
    /// Recognisably another program's.
    Foreign(String),
    /// A distribution's own file, in good order. For a command, the backup that it restores.
    Companion {
        restores: Option<String>,
    },
    Unreadable(String),
    /// Deleted since the listing.
    Gone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Checked {
    pub kind: BackupKind,
    pub containers: Vec<Format>,
    pub summary: Option<Summary>,
    pub findings: Findings,
    /// Not in what the first release cached.
    #[serde(default)]
    pub traits: Option<Traits>,
}

impl Outcome {
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::Unreadable(_) | Self::Gone)
    }
}

pub(super) fn examine(store: &dyn Store, item: &Item, keyring: Option<&Keyring>) -> Outcome {
    let attempt = || match (item.shape, &item.name.role, item.objects.first()) {
        (Shape::DataDir, ..) => Ok(of_files(Files::of_stored_directory(store, item), keyring)),
        (_, Role::Backup | Role::Unknown, Some(object)) => of_file(store, item, object, keyring),
        (_, Role::MetaOf(_) | Role::Control(_), Some(object)) => of_record(open(store, object)?),
        (_, Role::ResourcesOf(_), Some(object)) => of_resources(open(store, object)?),
        _ => Ok(Outcome::Companion { restores: None }),
    };
    // Should some input find a bug in a pass, the other backups still get their verdicts.
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt)) {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(container::Error::Read(error))) if error.kind() == ErrorKind::NotFound => Outcome::Gone,
        Ok(Err(error)) => Outcome::Unreadable(error.to_string()),
        Err(_) => Outcome::Unreadable("the check failed with an internal error".into()),
    }
}

fn open<'a>(store: &'a dyn Store, object: &Object) -> Result<Stream<'a>, container::Error> {
    Stream::new(store.read(object).map_err(container::Error::Read)?)
}

fn of_file(
    store: &dyn Store,
    item: &Item,
    object: &Object,
    keyring: Option<&Keyring>,
) -> Result<Outcome, container::Error> {
    let stream = open(store, object)?;
    let name = item.name.gardener.filter(|name| name.is_delta);
    let content = Content::of(stream.head());
    if content == Some(Content::Delta) || name.is_some() {
        let (containers, mut findings) = (stream.layers(), Findings::default());
        let mut summary = None;
        match read_delta(stream, name.as_ref())? {
            Ok(changes) => {
                passes::kubernetes::check_delta(&changes, keyring, &mut findings);
                summary = Some(Summary::of_delta(&changes));
            }
            Err(flaw) => findings.push(passes::container::delta_finding(&flaw)),
        }
        let checked = Checked { kind: BackupKind::Delta, containers, summary, findings, traits: None };
        return Ok(Outcome::Checked(checked.into()));
    }
    if content.is_none() && stream.archive().is_none() {
        return Ok(describe(&stream));
    }
    let opened = match &object.path {
        Some(path) if !stream.is_container() => Files::open_one(path, None),
        _ => Files::of_unpacked(Unpacked::new(stream)?, Path::new(&object.key), None),
    };
    Ok(of_files(opened, keyring))
}

fn describe(stream: &Stream<'_>) -> Outcome {
    let head = stream.head();
    if let Some((_, what)) = OTHER_DATABASES.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Outcome::Foreign((*what).into());
    }
    let is_text = head.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
    Outcome::Unrecognised(match stream.early_damage() {
        Some(damage) => format!("damaged {} data", damage.format),
        None if head.is_empty() => "empty".into(),
        None if is_text => "text".into(),
        None => "data of an unknown kind, perhaps encrypted".into(),
    })
}

fn of_files(opened: Result<Files, SourceError>, keyring: Option<&Keyring>) -> Outcome {
    let files = match opened {
        Ok(files) => files,
        Err(SourceError::NotEtcd(_)) => return Outcome::Unrecognised("an archive without etcd data".into()),
        Err(SourceError::Io { error, .. }) => return Outcome::Unreadable(error.to_string()),
        Err(error) => return Outcome::Unreadable(error.to_string()),
    };
    let damage = files.container_damage();
    let kind = match (files.kind, damage) {
        (Kind::DataDir, _) => BackupKind::DataDir,
        (Kind::Backup | Kind::Db, _) if files.db.is_some() => BackupKind::Backup,
        (_, Some(damage)) => return Outcome::Unrecognised(format!("damaged {} data", damage.format)),
        (_, None) => return Outcome::Unrecognised("only a part of a data directory".into()),
    };
    let diagnosis = Diagnosis::new(&files, &Options { keyring, ..Options::default() });
    let member = &diagnosis.member;
    if is_foreign(member) {
        return Outcome::Foreign("another program's bbolt file".into());
    }
    let summary = (member.backend.meta.is_some() || member.cluster_is_certain).then(|| Summary::of_member(member));
    let mut findings = diagnosis.as_backup();
    if files.kind == Kind::Db {
        findings.push(Finding::new(&BACKUP_NO_CHECKSUM, "It is a plain copy of `db`, without a SHA-256"));
    }
    let containers = files.unpacked.as_ref().map(|unpacked| unpacked.layers.clone()).unwrap_or_default();
    let traits = summary.as_ref().map(|_| Traits::of(member, &member.served().keys));
    Outcome::Checked(Checked { kind, containers, summary, findings, traits }.into())
}

fn is_foreign(member: &Member<'_>) -> bool {
    let backend = &member.backend;
    let has_trailer = bolt::has_trailer(backend.file.len());
    member.files.kind != Kind::DataDir
        && !has_trailer
        && backend.page_faults.is_empty()
        && !backend.buckets.is_empty()
        && !backend.buckets.contains_key(bucket::KEY)
        && !backend.buckets.contains_key(bucket::LEASE)
}

fn of_record(stream: Stream<'_>) -> Result<Outcome, container::Error> {
    let record = match stream.into_bytes(MAX_RECORD_LEN) {
        Err(Stop::Failed(error)) => return Err(error),
        bytes => bytes.ok().and_then(|bytes| Record::parse(&bytes)),
    };
    Ok(match record {
        Some(record) => Outcome::Companion { restores: record.restore_backup.map(|restore| restore.backup) },
        None => Outcome::Unrecognised("not the JSON that etcd-manager writes".into()),
    })
}

fn of_resources(stream: Stream<'_>) -> Result<Outcome, container::Error> {
    if stream.archive().is_none() {
        return Ok(Outcome::Unrecognised("not an archive".into()));
    }
    Ok(match Unpacked::new(stream)?.damage {
        Some(damage) => Outcome::Unrecognised(format!("damaged {} data", damage.format)),
        None => Outcome::Companion { restores: None },
    })
}
