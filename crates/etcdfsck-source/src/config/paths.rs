//! Maps a path as etcd sees it, perhaps inside a container, to a path on this machine.

use std::path::{Component, Path, PathBuf};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Located {
    Host(PathBuf),
    /// In the container's own file system, which is made anew at each start.
    Container,
    /// On a volume that is no host directory, such as a Secret or a claim.
    Volume,
    /// Relative to a working directory that is known only at start.
    Unknown,
}

impl Located {
    pub(super) fn on_host(self) -> Option<PathBuf> {
        match self {
            Self::Host(path) => Some(path),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum WorkingDir {
    /// For a script or a bare file, which do not say. Relative paths are sought beside that file.
    BesideConfig,
    At(PathBuf),
    Unknown,
}

#[derive(Debug, Clone)]
pub(super) struct Mount {
    pub at: PathBuf,
    /// `None` unless the volume is a hostPath.
    pub host: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub(super) struct PathMap {
    root: PathBuf,
    beside_config: PathBuf,
    pub working_dir: WorkingDir,
    /// `Some` when etcd runs in a container.
    pub mounts: Option<Vec<Mount>>,
}

impl PathMap {
    pub fn new(root: &Path, config: &Path) -> Self {
        let beside_config = config.parent().map(Path::to_owned).unwrap_or_default();
        Self { root: root.to_owned(), beside_config, working_dir: WorkingDir::BesideConfig, mounts: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn locate(&self, path: &Path) -> Located {
        let path = match &self.working_dir {
            _ if path.is_absolute() => path.to_owned(),
            WorkingDir::At(dir) => dir.join(path),
            WorkingDir::BesideConfig => return Located::Host(self.beside_config.join(path)),
            WorkingDir::Unknown => return Located::Unknown,
        };
        let Some(mounts) = &self.mounts else { return Located::Host(self.under_root(&path)) };
        let covering = mounts.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.at).ok()?)));
        match covering.max_by_key(|(mount, _)| mount.at.components().count()) {
            Some((Mount { host: Some(host), .. }, rest)) => Located::Host(self.under_root(&host.join(rest))),
            Some(_) => Located::Volume,
            None => Located::Container,
        }
    }

    /// As `cd` does.
    pub fn enter(&mut self, path: &Path) {
        match &mut self.working_dir {
            _ if path.is_absolute() => self.working_dir = WorkingDir::At(path.to_owned()),
            WorkingDir::At(dir) => dir.push(path),
            WorkingDir::BesideConfig => self.beside_config.push(path),
            WorkingDir::Unknown => {}
        }
    }

    pub fn under_root(&self, path: &Path) -> PathBuf {
        self.root.components().chain(path.components().filter(|part| *part != Component::RootDir)).collect()
    }

    /// Whether the top directory of `path`, such as `var`, exists under the root.
    pub fn tree_has_room_for(&self, path: &str) -> bool {
        let Located::Host(path) = self.locate(Path::new(path)) else { return true };
        let top = path.strip_prefix(&self.root).ok().and_then(|inside| inside.components().next());
        top.is_some_and(|top| self.root.join(top).is_dir())
    }
}

/// The directory that would be `/` if `config` is in one of its usual places.
pub(super) fn enclosing_tree(config: &Path) -> Option<PathBuf> {
    const PLACES: [&str; 5] = ["usr/lib/systemd", "lib/systemd", "run/systemd", "var/lib/rancher", "etc"];
    let config = std::path::absolute(config).ok()?;
    let tree = config.ancestors().find_map(|dir| {
        let place = PLACES.iter().find(|place| dir.ends_with(place))?;
        dir.ancestors().nth(place.split('/').count())
    })?;
    tree.parent().is_some().then(|| tree.to_owned())
}
