//! Every `PATH` and `--from` of every command is opened here.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use etcdfsck_remote::live::{Connection, is_endpoint};
use etcdfsck_source::scratch::Scratch;
use etcdfsck_source::{Endpoint, Files, SourceError};

use crate::live::{self, Flags, LiveSide};
use crate::output::with_progress;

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
            None => Ok(self.open_stored()?),
        })
    }

    /// For a command that cannot work on a running member.
    pub fn open_stored(self) -> Result<Files, SourceError> {
        Files::open(self.path, self.wal_dir)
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
pub fn open_sources(paths: &[PathBuf], flags: &Flags) -> anyhow::Result<Vec<Files>> {
    one_by_one(paths).iter().map(|path| Input::new(path, None).open(flags)).collect()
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
