//! `check` of directories, files, endpoints and configurations, each on its own.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use etcdfsck_check::{Diagnosis, Options, Report, against_volume, config};
use etcdfsck_kube::Keyring;
use etcdfsck_source::Files;
use etcdfsck_source::config::Config;
use etcdfsck_source::installed::{Installation, Setup};
use etcdfsck_source::manager::Volume;

use super::{Args, Document, host};
use crate::failure::{Cause, Failure};
use crate::input::{self, Input, Sources};
use crate::live::LiveFlag;
use crate::output::{Output, with_progress};

pub(super) fn check(args: &Args, out: &mut Output, document: &mut Document) -> anyhow::Result<()> {
    let root = args.config.root.as_deref();
    let is_bare = args.paths.is_empty() && args.config.config.is_none();
    let installations = if is_bare { host::search(args, out, document)? } else { Vec::new() };
    let mut places = args.paths.iter().chain(installations.iter().map(|found| &found.place));
    let has_volume = places.any(|path| matches!(Volume::open(path), Ok(Some(_))));
    let sources = Sources::open(&args.from, &args.live, has_volume)?;
    let mut checker = Checker { args, is_bare, sources, keyring: args.encryption.given()?, volumes: Vec::new() };

    if let Some(file) = &args.config.config {
        ensure!(args.paths.len() <= 1, Failure::usage("--config describes one member, so it takes at most one PATH"));
        let config = Config::load(file, root).map_err(Into::into);
        return document.add(out, config.and_then(|config| checker.config(&config, args.paths.first())));
    }
    for Installation { place, setup, .. } in installations {
        // One host's volumes are of different clusters.
        checker.volumes.clear();
        let report = match setup {
            Setup::Configured(config) => checker.config(&config, None),
            Setup::Bare => checker.path(&place),
            Setup::Unreadable(error) => Err(error.into()),
        };
        document.add(out, report)?;
    }
    for path in input::one_by_one(&args.paths) {
        let report = match Input::new(&path, None).config(root) {
            Some(config) => checker.config(&config, None),
            None if root.is_some() => {
                Err(Failure::usage("--root works only with a configuration, or without any PATH").into())
            }
            None => checker.path(&path),
        };
        document.add(out, report)?;
    }
    Ok(())
}

struct Checker<'a> {
    args: &'a Args,
    /// No target was named, so one that is running is read as it runs.
    is_bare: bool,
    sources: Sources,
    keyring: Option<Keyring>,
    /// The etcd-manager volumes so far, since each is held against those before it.
    volumes: Vec<Files>,
}

impl Checker<'_> {
    fn path(&mut self, path: &Path) -> anyhow::Result<Report> {
        let input = Input::new(path, self.args.wal_dir.as_deref());
        let files = match self.open(input) {
            Err(_) if self.args.allow_empty && input.is_absent() => Files::absent(path),
            opened => opened?,
        };
        self.sources.pick_for(&files)?;
        let mut report = with_progress(|| Diagnosis::new(&files, &self.options()).into_full_report());
        if files.volume.is_some() {
            report.add(self.volumes.iter().flat_map(|other| against_volume(&files, other)));
            self.volumes.push(files);
        }
        Ok(report)
    }

    /// `data` and `--wal-dir` override what `config` says.
    fn config(&mut self, config: &Config, data: Option<&PathBuf>) -> anyhow::Result<Report> {
        let found = config::directories(config, data.map(PathBuf::as_path), self.args.wal_dir.as_deref())?;
        let files = match &found.data {
            Some(data) => self.open(Input::new(data, found.wal.as_deref()))?,
            None => Files::absent(&config.file),
        };
        self.sources.pick_for(&files)?;
        Ok(with_progress(|| config::check(config, found, &files, &self.options(), &self.args.config.client_url)))
    }

    fn open(&self, input: Input<'_>) -> anyhow::Result<Files> {
        match input.open(&self.args.live) {
            Err(error) if self.is_bare && Failure::of(&error).code() == Cause::InUse => {
                with_progress(|| input.open_files(LiveFlag { live: true }))
            }
            opened => opened,
        }
    }

    fn options(&self) -> Options<'_> {
        Options {
            version: self.args.etcd_version,
            allow_empty: self.args.allow_empty,
            sources: &self.sources.copies,
            store: self.sources.store.as_ref(),
            keyring: self.keyring.as_ref(),
            ..Options::default()
        }
    }
}
