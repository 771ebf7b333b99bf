//! Every `PATH` and `--from` of every command is opened here.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use etcdfsck_check::words::{count, shell_path};
use etcdfsck_check::{Command, config, pick_backups};
use etcdfsck_remote::live::{Connection, is_endpoint};
use etcdfsck_remote::ssh;
use etcdfsck_source::config::Config;
use etcdfsck_source::store::manager::ManagerStore;
use etcdfsck_source::{Files, Kind, Lookalike, SourceError};

use crate::failure::{Cause, Failure};
use crate::live::{self, Flags, LiveFlag, LiveSide};
use crate::output::with_progress;

const MOST_HINTED: usize = 5;

/// A directory, file, archive, object, configuration or running member, as the command line names it.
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
            Some(urls) => live::snapshot(live::connect(urls, &flags.connection()?)?, flags),
            None => self.open_files(flags.files),
        })
    }

    /// For a command that needs files, and has `--live`.
    pub fn open_files(self, flag: LiveFlag) -> anyhow::Result<Files> {
        if flag.live {
            return self.open_with(Files::open_live);
        }
        self.open_stored().map_err(hint_at_live)
    }

    /// For a command that cannot work on a running member.
    pub fn open_stored(self) -> anyhow::Result<Files> {
        self.open_with(Files::open)
    }

    fn open_with(self, open: fn(&Path, Option<&Path>) -> Result<Files, SourceError>) -> anyhow::Result<Files> {
        let Some(config) = self.config(None) else { return open(self.path, self.wal_dir).map_err(explain) };
        let found = config::directories(&config, None, self.wal_dir)?;
        let Some(data) = &found.data else {
            let problem =
                found.findings.first().map_or("It does not point to a data directory", |finding| &finding.message);
            bail!(Failure::new(Cause::NotFound, format!("{}: {problem}", self.path.display())));
        };
        open(data, found.wal.as_deref()).map_err(explain)
    }

    /// The configuration of etcd, if that is what the path is.
    pub fn config(self, root: Option<&Path>) -> Option<Config> {
        Config::load(self.path, root).ok()
    }

    /// For a command that reads a running member key by key. `None` if this is not one.
    pub fn connect(self, connection: impl FnOnce() -> anyhow::Result<Connection>) -> anyhow::Result<Option<LiveSide>> {
        self.urls().map(|urls| LiveSide::connect(urls, &connection()?)).transpose()
    }

    /// Whether there is nothing at this path.
    pub fn is_absent(self) -> bool {
        self.urls().is_none() && !ssh::is_url(self.path) && self.path.try_exists().is_ok_and(|exists| !exists)
    }

    /// Several are separated by commas, as for etcdctl.
    pub fn urls(self) -> Option<&'a str> {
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
    /// Those that were named, then those that were picked.
    pub copies: Vec<Files>,
    pub store: Option<ManagerStore>,
    named: usize,
    /// What may be folders or buckets of backups, each with why it is no copy itself.
    folders: Vec<(PathBuf, Failure)>,
}

impl Sources {
    /// For a command that has no use for a folder of backups.
    pub fn copies(paths: &[PathBuf], flags: &Flags) -> anyhow::Result<Vec<Files>> {
        let mut sources = Self::default();
        for path in one_by_one(paths) {
            sources.add(Input::new(&path, None).open(flags)?, flags)?;
        }
        Ok(sources.copies)
    }

    /// Follow it with [`Self::pick_for`].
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
                ensure!(
                    sources.store.replace(store).is_none(),
                    Failure::usage("a volume has only one backup store; give only one with --from")
                );
                continue;
            }
            match opened {
                Err(error) if holds_no_member => sources.folders.push((path, Failure::of(&error))),
                opened => sources.add(opened?, flags)?,
            }
        }
        Ok(Self { named: sources.copies.len(), ..sources })
    }

    /// A WAL directory that follows a data directory without a log, on the same host, is that member's.
    fn add(&mut self, files: Files, flags: &Flags) -> anyhow::Result<()> {
        let login = |files: &Files| files.host.as_ref().map(|host| host.login.clone());
        let is_wal_dir = files.kind == Kind::Wal && files.wal_dir == files.root && files.unpacked.is_none();
        let lacks_it =
            |last: &mut Files| last.kind == Kind::DataDir && last.segments.is_empty() && login(last) == login(&files);
        match self.copies.pop_if(|last| is_wal_dir && lacks_it(last)) {
            Some(member) => self.copies.push(Input::new(&member.name, Some(&files.name)).open(flags)?),
            None => self.copies.push(files),
        }
        Ok(())
    }

    /// Takes from each folder the backups that can help `target`, in place of those for an earlier target.
    pub fn pick_for(&mut self, target: &Files) -> anyhow::Result<()> {
        self.copies.truncate(self.named);
        for (folder, no_copy) in &self.folders {
            let picked = with_progress(|| pick_backups(target, folder))?;
            ensure!(picked.opened > 0, no_copy.clone());
            let problem = format!(
                "it has {}. Of the {} checked, none is healthy and proven to have the same history as {}. To use \
                 one anyway, give its own path with --from, or use `etcdfsck restore`",
                count(picked.listed, "file"),
                count(picked.opened, "backup"),
                target.name.display()
            );
            ensure!(!picked.copies.is_empty(), Failure::unsuitable(folder, problem));
            self.copies.extend(picked.copies);
        }
        Ok(())
    }
}

/// For a command that has that flag.
pub fn hint_at_live(error: anyhow::Error) -> anyhow::Error {
    let source = match error.downcast_ref() {
        Some(etcdfsck_repair::Error::Source(source)) => Some(source),
        _ => error.downcast_ref(),
    };
    match source {
        Some(SourceError::InUse(_)) => Failure::new(Cause::InUse, format!("{error}, or add --live")).into(),
        _ => error,
    }
}

/// Says what a path is instead, where that is known.
fn explain(error: SourceError) -> anyhow::Error {
    let SourceError::NotEtcd(path) = &error else { return error.into() };
    let hint = match Lookalike::of(path) {
        None => return error.into(),
        Some(Lookalike::Etcd04) => {
            "It is a data directory of etcd 0.4. etcdfsck reads only those of etcd 2.0 and later".into()
        }
        Some(Lookalike::Parent(members)) => {
            let names: Vec<String> = members.iter().take(MOST_HINTED).map(|member| shell_path(member)).collect();
            format!("Use one of the data directories in it: {}", names.join(" "))
        }
        Some(Lookalike::Backups) => format!("It contains backups. Try:  {}", Command::new(["audit"]).with_path(path)),
    };
    Failure::new(Cause::NotEtcdData, format!("{error}. {hint}")).into()
}
