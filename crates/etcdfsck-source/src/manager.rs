//! The volume that kops' etcd-manager keeps for one member: a `state` file that names the live data directory,
//! retired directories in `data-trashcan`, and whatever the pod before etcd-manager left.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use prost::Message;

pub const STATE: &str = "state";
pub const DATA: &str = "data";
const NODE_NAME: &str = "myid";
const TRASHCAN: &str = "data-trashcan";
const NEW_CLUSTER_MARKER: &str = "please-create-new-cluster";
/// The manifest and data directory of the main and of the events cluster before etcd-manager.
const LEGACY: [(&str, &str); 2] = [
    ("k8s.io/manifests/etcd.manifest", "var/etcd/data"),
    ("k8s.io/manifests/etcd-events.manifest", "var/etcd/data-events"),
];
/// A real `state` takes a few hundred bytes.
const MAX_STATE_BYTES: u64 = 1 << 20;

/// The `state` file. It has no magic and no checksum, and an empty one is valid: it means "in no cluster".
#[derive(Clone, PartialEq, Message)]
pub struct State {
    #[prost(bool, tag = "1")]
    pub new_cluster: bool,
    #[prost(message, optional, tag = "2")]
    pub cluster: Option<Cluster>,
    #[prost(string, tag = "3")]
    pub etcd_version: String,
    #[prost(bool, tag = "4")]
    pub quarantined: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Cluster {
    #[prost(int32, tag = "1")]
    pub desired_size: i32,
    #[prost(string, tag = "5")]
    pub token: String,
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub client_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub quarantined_client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub tls_enabled: bool,
}

#[derive(Debug)]
pub enum StateFile {
    Absent,
    Damaged(String),
    Read(State),
}

/// A data directory on the volume, named after its cluster's token.
#[derive(Debug, Clone)]
pub struct TokenDir {
    pub token: String,
    pub path: PathBuf,
}

#[derive(Debug)]
pub struct Volume {
    pub root: PathBuf,
    pub state: StateFile,
    /// The directories in `data`, the live one included.
    pub data: Vec<TokenDir>,
    pub trashcan: Vec<TokenDir>,
    pub legacy_manifest: Option<PathBuf>,
    pub legacy_dir: Option<PathBuf>,
    pub asks_for_new_cluster: bool,
    /// From `myid`. In a cloud the name is a tag of the volume, and not on it.
    pub node_name: Option<String>,
}

impl Volume {
    /// `None` unless `root` is laid out as such a volume.
    pub fn open(root: &Path) -> io::Result<Option<Self>> {
        if !root.is_dir() || root.join("member").is_dir() {
            return Ok(None);
        }
        let is_filled = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
        let volume = Self {
            root: root.to_owned(),
            state: read_state(&root.join(STATE))?,
            data: token_dirs(&root.join(DATA))?,
            trashcan: token_dirs(&root.join(TRASHCAN))?,
            legacy_manifest: LEGACY.iter().map(|(manifest, _)| root.join(manifest)).find(is_filled),
            legacy_dir: LEGACY.iter().map(|(_, dir)| root.join(dir)).find(|dir| dir.join("member").is_dir()),
            asks_for_new_cluster: root.join(NEW_CLUSTER_MARKER).exists(),
            node_name: read_small(&root.join(NODE_NAME))?.map(|name| String::from_utf8_lossy(&name).trim().to_owned()),
        };
        let has_state = !matches!(volume.state, StateFile::Absent);
        let is_volume = (has_state && root.join(DATA).is_dir())
            || volume.cluster().is_some_and(|cluster| !cluster.nodes.is_empty())
            || root.join(TRASHCAN).is_dir()
            || volume.legacy_manifest.is_some()
            || (volume.node_name.is_some() && has_only(root, &[NODE_NAME, STATE, DATA, "pki", "lost+found"])?)
            || volume.data.iter().any(|dir| root.join("pki").join(&dir.token).is_dir());
        Ok(is_volume.then_some(volume))
    }

    /// The volume whose live directory this is.
    pub fn around(data_dir: &Path) -> Option<Self> {
        let data_dir = data_dir.canonicalize().ok()?;
        let volume = Self::open(data_dir.ancestors().nth(2)?).ok()??;
        (volume.live_dir() == Some(&data_dir)).then_some(volume)
    }

    pub fn readable_state(&self) -> Option<&State> {
        match &self.state {
            StateFile::Read(state) => Some(state),
            _ => None,
        }
    }

    /// The cluster that `state` puts this member in.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.readable_state()?.cluster.as_ref().filter(|cluster| !cluster.token.is_empty())
    }

    pub fn is_quarantined(&self) -> bool {
        self.readable_state().is_some_and(|state| state.quarantined)
    }

    /// Whether etcd still runs from the directory of the pod before etcd-manager.
    pub fn awaits_adoption(&self) -> bool {
        matches!(self.state, StateFile::Absent) && self.legacy_dir.is_some()
    }

    /// `path` as a finding names it.
    pub fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.root).unwrap_or(path).to_owned()
    }

    /// The directory that etcd runs on: the one that `state` names or, before adoption, the legacy one.
    pub fn live_dir(&self) -> Option<&Path> {
        match (&self.state, self.cluster()) {
            // Matched against the listing, so that a token cannot name a path outside the volume.
            (_, Some(cluster)) => self.data.iter().find(|dir| dir.token == cluster.token).map(|dir| dir.path.as_path()),
            (StateFile::Absent, _) => self.legacy_dir.as_deref(),
            _ => None,
        }
    }
}

fn read_state(path: &Path) -> io::Result<StateFile> {
    let Some(bytes) = read_small(path)? else { return Ok(StateFile::Absent) };
    Ok(State::decode(bytes.as_slice()).map_or_else(|error| StateFile::Damaged(error.to_string()), StateFile::Read))
}

fn read_small(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !path.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_STATE_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

fn has_only(dir: &Path, names: &[&str]) -> io::Result<bool> {
    for entry in dir.read_dir()? {
        let found = entry?.file_name();
        if names.iter().all(|name| found != *name) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn token_dirs(parent: &Path) -> io::Result<Vec<TokenDir>> {
    let mut dirs = Vec::new();
    if parent.is_dir() {
        for entry in parent.read_dir()? {
            let entry = entry?;
            // Our own undo records lie beside the directory that they are of.
            if entry.path().is_dir() && entry.path().extension().is_none_or(|extension| extension != "undo") {
                dirs.push(TokenDir { token: entry.file_name().to_string_lossy().into_owned(), path: entry.path() });
            }
        }
    }
    dirs.sort_by(|a, b| a.token.cmp(&b.token));
    Ok(dirs)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn volume(state: Option<&[u8]>, dirs: &[&str]) -> (tempfile::TempDir, Option<Volume>) {
        let root = tempfile::tempdir().unwrap();
        dirs.iter().for_each(|dir| fs::create_dir_all(root.path().join(dir)).unwrap());
        if let Some(state) = state {
            fs::write(root.path().join(STATE), state).unwrap();
        }
        let volume = Volume::open(root.path()).unwrap();
        (root, volume)
    }

    /// Token `-tok`, node `a` with TLS, version 3.5.16, quarantined.
    const STATE_BYTES: &[u8] = b"\x12\x0d\x2a\x04-tok\x3a\x05\x0a\x01a\x28\x01\x1a\x063.5.16\x20\x01";

    #[test]
    fn the_state_picks_the_live_directory() {
        let (root, volume) = volume(
            Some(STATE_BYTES),
            &["data/-tok/member", "data/-tok.undo", "data/old/member", "data-trashcan/older"],
        );
        let volume = volume.unwrap();
        assert_eq!(volume.live_dir(), Some(root.path().join("data/-tok").as_path()));
        assert!(matches!(&volume.state, StateFile::Read(state) if state.quarantined && state.etcd_version == "3.5.16"));
        assert!(matches!(volume.cluster().unwrap().nodes.as_slice(), [node] if node.name == "a" && node.tls_enabled));
        assert_eq!((volume.data.len(), volume.trashcan.len()), (2, 1));
    }

    #[test]
    fn an_empty_or_torn_state_names_no_directory() {
        let (_root, empty) = volume(Some(b""), &["data/-tok/member"]);
        assert!(
            matches!(&empty, Some(volume @ Volume { state: StateFile::Read(_), .. }) if volume.live_dir().is_none())
        );
        let (_root, torn) = volume(Some(&STATE_BYTES[..9]), &["data/-tok/member"]);
        assert!(matches!(torn, Some(Volume { state: StateFile::Damaged(_), .. })));
    }

    #[test]
    fn other_directories_are_not_volumes() {
        assert!(volume(None, &["data/member/wal"]).1.is_none());
        assert!(volume(Some(b"running\n"), &["logs"]).1.is_none());
        assert!(volume(Some(STATE_BYTES), &["member", "data"]).1.is_none());
    }
}
