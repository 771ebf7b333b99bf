//! Every `PATH` and `--from` of every command is opened here.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use etcdfsck_check::Command;
use etcdfsck_check::words::shell_path;
use etcdfsck_remote::live::{Connection, is_endpoint};
use etcdfsck_source::scratch::Scratch;
use etcdfsck_source::store::manager::ManagerStore;
use etcdfsck_source::{Endpoint, Files, Kind, Lookalike, SourceError};

use crate::failure::{Cause, Failure};
use crate::live::{self, Flags, LiveSide};
use crate::output::with_progress;

const MOST_HINTED: usize = 5;

/// A directory, file, archive, object or running member, as the command line names it.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    path: &'a Path,
    wal_dir: Option<&'a Path>,
}

impl<'a> Input<'a> {
    pub fn new(path: &'a Path, wal_dir: Option<&'a Path>) -> Self {
        Self { path, wal_dir }
    }

    /// Its files. A running member sends them as `etcdctl snapshot save` would get them.
    pub fn open(self, flags: &Flags) -> anyhow::Result<Files> {
        with_progress(|| match self.urls() {
            Some(urls) => snapshot(urls, flags),
            None => self.open_stored(),
        })
    }

    /// For a command that cannot work on a running member.
    pub fn open_stored(self) -> anyhow::Result<Files> {
        Files::open(self.path, self.wal_dir).map_err(explain)
    }

    /// For a command that reads a running member key by key. `None` if this is not one.
    pub fn connect(self, connection: impl FnOnce() -> anyhow::Result<Connection>) -> anyhow::Result<Option<LiveSide>> {
        self.urls().map(|urls| LiveSide::connect(urls, &connection()?)).transpose()
    }

    /// Whether there is nothing at this path.
    pub fn is_absent(self) -> bool {
        self.urls().is_none() && self.path.try_exists().is_ok_and(|exists| !exists)
    }

    /// Several are separated by commas, as for etcdctl.
    fn urls(self) -> Option<&'a str> {
        self.path.to_str().filter(|text| is_endpoint(text))
    }
}

/// For a command that takes several targets: a list of endpoints is one target for each.
pub fn one_by_one(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut targets = Vec::new();
    for path in paths {
        match Input::new(path, None).urls() {
            // A password may hold a comma, and is refused whole.
            Some(urls) if !urls.contains('@') => {
                targets.extend(urls.split_terminator(',').map(str::trim).map(PathBuf::from))
            }
            _ => targets.push(path.clone()),
        }
    }
    targets
}

/// What `--from` names.
#[derive(Default)]
pub struct Sources {
    pub copies: Vec<Files>,
    pub store: Option<ManagerStore>,
}

impl Sources {
    /// For a target that is no etcd-manager volume, or for a command that has no use for its store.
    pub fn copies(paths: &[PathBuf], flags: &Flags) -> anyhow::Result<Vec<Files>> {
        Ok(Self::open(paths, flags, false)?.copies)
    }

    pub fn open(paths: &[PathBuf], flags: &Flags, is_for_volume: bool) -> anyhow::Result<Self> {
        let mut sources = Self::default();
        for path in one_by_one(paths) {
            let opened = Input::new(&path, None).open(flags);
            let holds_no_member = match &opened {
                Ok(files) => files.kind == Kind::Empty && files.volume.is_none(),
                Err(error) => Failure::of(error).code() == Cause::NotEtcdData && !path.is_file(),
            };
            if is_for_volume
                && holds_no_member
                && let Some(store) = ManagerStore::open(&path).map_err(|error| SourceError::io(&path, error))?
            {
                ensure!(sources.store.replace(store).is_none(), Failure::usage("a volume has only one store"));
            } else {
                sources.copies.push(opened?);
            }
        }
        Ok(sources)
    }
}

/// Says what a path is instead, where that is known.
fn explain(error: SourceError) -> anyhow::Error {
    let SourceError::NotEtcd(path) = &error else { return error.into() };
    let hint = match Lookalike::of(path) {
        None => return error.into(),
        Some(Lookalike::Etcd04) => {
            "It is a data directory of etcd 0.4, and only those of 2.0 and later can be read".into()
        }
        Some(Lookalike::Parent(members)) => {
            let names: Vec<String> = members.iter().take(MOST_HINTED).map(|member| shell_path(member)).collect();
            format!("Name a data directory in it: {}", names.join(" "))
        }
        Some(Lookalike::Backups) => format!("It holds backups: try  {}", Command::new(["audit"]).with_path(path)),
    };
    Failure::new(Cause::NotEtcdData, format!("{error}. {hint}")).into()
}

fn snapshot(urls: &str, flags: &Flags) -> anyhow::Result<Files> {
    let live::Answer { url, endpoint, status } = live::connect(urls, &flags.connection()?)?;
    let scratch = Scratch::new().context("cannot make room for the snapshot")?;
    let path = scratch.path().join("snapshot");
    let mut file = BufWriter::new(File::create(&path)?);
    endpoint.snapshot(&mut file).with_context(|| url.to_owned())?;
    file.flush()?;
    let files = Files::open(&path, None)?;
    let endpoint = Endpoint {
        member_id: status.member_id,
        cluster_id: status.cluster_id,
        version: status.version,
        has_leader: status.leader.is_some(),
        members: live::members(&endpoint, &files).with_context(|| url.to_owned())?,
        flags: flags.words(),
        scratch,
    };
    Ok(Files { name: url.into(), endpoint: Some(endpoint), ..files })
}
