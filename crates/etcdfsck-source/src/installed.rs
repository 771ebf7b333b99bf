//! Finds the etcd members of a host, or of a tree that is mounted or copied from one.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::{Access, Config, ConfigError, UNIT_PATH};
use crate::manager::Volume;

/// What starts etcd wherever the file exists. The first that names a data directory speaks for it.
const STARTERS: [(&str, &str); 6] = [
    ("OpenShift's static pod", "etc/kubernetes/manifests/etcd-pod.yaml"),
    ("a static pod", "etc/kubernetes/manifests/*etcd*"),
    ("OpenShift's static pod", "etc/origin/node/pods/etcd.yaml"),
    ("RKE2's static pod", "var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml"),
    ("RKE2's configuration", "var/lib/rancher/rke2/server/db/etcd/config"),
    ("k3s's configuration", "var/lib/rancher/k3s/server/db/etcd/config"),
];
const VOLUMES: [&str; 2] = ["mnt/*", "mnt/disks/*"];
const UNITS: &str = "*etcd*.service";
const ENABLED: &str = "etc/systemd/system/multi-user.target.wants";
/// For a unit that cannot be followed, as when it runs a container.
const SETTINGS: [&str; 3] = ["etc/etcd/etcd.conf", "etc/etcd.env", "etc/etcd/etcd.conf.yml"];
/// A static pod is stopped by moving its manifest away, which leaves only these.
const DIRECTORIES: [&str; 4] =
    ["var/lib/etcd", "var/lib/etcd/default", "var/lib/etcd/*.etcd", "var/lib/rancher/*/server/db/etcd"];

pub struct Installation {
    /// Such as `a static pod`.
    pub what: &'static str,
    /// The file or directory by which it was found.
    pub place: PathBuf,
    pub setup: Setup,
    /// What the etcd that runs on it was given.
    process: Option<Config>,
}

pub enum Setup {
    Configured(Box<Config>),
    /// A data directory or an etcd-manager volume, at `place`.
    Bare,
    Unreadable(ConfigError),
}

impl Installation {
    fn new(what: &'static str, place: PathBuf, setup: Setup) -> Self {
        Self { what, place, setup, process: None }
    }

    /// `None` if the file is about something else.
    fn configured(what: &'static str, place: PathBuf, loaded: Result<Config, ConfigError>) -> Option<Self> {
        match loaded {
            Ok(config) => Some(Self::new(what, place, Setup::Configured(config.into()))),
            Err(ConfigError::NotEtcd { .. }) => None,
            Err(error) => Some(Self::new(what, place, Setup::Unreadable(error))),
        }
    }

    /// `None` if nothing says where it listens.
    pub fn access(&self) -> Option<Access> {
        let written = match &self.setup {
            Setup::Configured(config) => Some(&**config),
            _ => None,
        };
        written.into_iter().chain(&self.process).map(Config::access).find(|access| !access.urls.is_empty())
    }

    /// Such a unit without data may have lost its volume.
    fn is_enabled_unit(&self, root: &Path) -> bool {
        let link = root.join(ENABLED).join(self.place.file_name().unwrap_or_default());
        self.names_directory() && link.is_symlink()
    }

    fn names_directory(&self) -> bool {
        matches!(&self.setup, Setup::Configured(config) if config.data_dir().is_some())
    }

    /// Tells its `member` directory from any other, under whichever name.
    fn identity(&self) -> Option<(u64, u64)> {
        let data_dir = match (&self.setup, Volume::open(&self.place)) {
            (Setup::Configured(config), _) => config.data_dir()?,
            (Setup::Bare, Ok(Some(volume))) => volume.live_dir()?.to_owned(),
            (Setup::Bare, _) => self.place.clone(),
            (Setup::Unreadable(_), _) => return None,
        };
        data_dir.join("member").metadata().ok().map(|status| (status.dev(), status.ino()))
    }
}

#[derive(Default)]
pub struct Search {
    pub found: Vec<Installation>,
    /// Files that would start an etcd without data, beside one that has some.
    pub passed_over: Vec<Installation>,
    /// Where it looked, as patterns.
    pub places: Vec<PathBuf>,
}

impl Search {
    pub fn under(root: &Path) -> Self {
        let mut search = Self::default();
        let load = |what, file: PathBuf| Installation::configured(what, file.clone(), Config::load(&file, Some(root)));
        for (what, pattern) in STARTERS {
            // The kubelet reads every file but the hidden ones.
            for file in search.matches(root, pattern).into_iter().filter(|file| file.is_file()) {
                search.add(load(what, file));
            }
        }
        for pattern in VOLUMES {
            for dir in search.matches(root, pattern).into_iter().filter(|dir| matches!(Volume::open(dir), Ok(Some(_))))
            {
                search.add(Some(Installation::new("an etcd-manager volume", dir, Setup::Bare)));
            }
        }

        // A package installs these whether or not they are used, so they count only with data, if enabled, or as a last resort.
        let mut installed = Vec::from_iter(search.units(root).into_iter().filter_map(|it| load("a systemd unit", it)));
        for file in SETTINGS.iter().flat_map(|pattern| search.matches(root, pattern)) {
            installed.extend(load("a configuration file", file));
        }
        let (in_use, mut without_data): (Vec<_>, Vec<_>) =
            installed.into_iter().partition(|it| it.identity().is_some() || it.is_enabled_unit(root));
        for installation in in_use {
            search.add(Some(installation));
        }

        for process in search.matches(root, "proc/[0-9]*") {
            let loaded = Config::of_process(&process, root);
            match loaded.and_then(|loaded| Installation::configured("a running process", process, loaded)) {
                // Also one whose directory was deleted under it.
                Some(running) if running.names_directory() => search.add_process(running),
                unlocated => without_data.extend(unlocated),
            }
        }
        if search.found.is_empty() && !without_data.is_empty() {
            search.found.push(without_data.remove(0));
        }
        for dir in DIRECTORIES.iter().flat_map(|pattern| search.matches(root, pattern)).collect::<Vec<_>>() {
            search.add(
                Some(Installation::new("a data directory", dir, Setup::Bare)).filter(|it| it.identity().is_some()),
            );
        }
        Self { passed_over: without_data, ..search }
    }

    fn matches(&mut self, root: &Path, pattern: &str) -> Vec<PathBuf> {
        self.places.push(root.join(pattern));
        let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(pattern);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten().flatten().collect()
    }

    /// Without templates, masked units, and those that one of the same name overrides.
    fn units(&mut self, root: &Path) -> Vec<PathBuf> {
        let (mut units, mut names) = (Vec::new(), BTreeSet::new());
        for place in UNIT_PATH.iter().rev() {
            for unit in self.matches(root, &format!("{place}/{UNITS}")) {
                let name = unit.file_name().unwrap_or_default().to_string_lossy().into_owned();
                if !name.contains('@') && names.insert(name) && unit.is_file() {
                    units.push(unit);
                }
            }
        }
        units
    }

    fn known(&mut self, other: &Installation) -> Option<&mut Installation> {
        let identity = other.identity();
        self.found.iter_mut().find(|it| it.place == other.place || (identity.is_some() && it.identity() == identity))
    }

    fn add(&mut self, installation: Option<Installation>) {
        if let Some(installation) = installation.filter(|installation| self.known(installation).is_none()) {
            self.found.push(installation);
        }
    }

    fn add_process(&mut self, running: Installation) {
        match (self.known(&running), running.setup) {
            (Some(known), Setup::Configured(config)) => known.process = Some(*config),
            (_, setup) => self.found.push(Installation::new(running.what, running.place, setup)),
        }
    }
}
