//! Putting a member into service on an etcd-manager volume: its directory, and the `state` file that names it.

mod comeback;

use std::path::{Component, Path, PathBuf};

use etcdfsck_check::words::shown_path;
use etcdfsck_format::Message;
use etcdfsck_model::Version;
use etcdfsck_model::cluster::Membership;
use etcdfsck_source::config::Config;
use etcdfsck_source::manager::{self, Cluster, Node, State, Volume};

pub use self::comeback::plan;
use crate::error::{Error, Result};
use crate::layout::{Layout, Place};
use crate::plan::Plan;
use crate::session::Session;

/// What kOps gave the pod before etcd-manager.
const LEGACY_TOKEN: &str = "etcd-cluster-token-etcd";

/// What `state` is to say.
pub(crate) struct Service {
    pub token: String,
    pub nodes: Vec<Node>,
    pub version: Version,
}

impl Service {
    /// Turns `session` to the token's directory and has the plan write `state`.
    ///
    /// That must be the plan's first change: once `state` names the directory, its fence keeps etcd from starting.
    pub fn begin(&self, session: &mut Session, volume: &Volume, plan: &mut Plan<'_>) -> Result<()> {
        session.directory.move_to(Layout::new(&self.dir_on(volume)?, None)?)?;
        let desired_size = volume.cluster().map_or(0, |cluster| cluster.desired_size);
        let cluster = Cluster { desired_size, token: self.token.clone(), nodes: self.nodes.clone() };
        let state = State { cluster: Some(cluster), etcd_version: self.version.to_string(), ..State::default() };
        if volume.readable_state() != Some(&state) {
            let (token, version) = (&self.token, self.version);
            let names = self.nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(", ");
            plan.step(format!("Write `state`: token {token}, etcd {version}, not quarantined, nodes {names}."));
            plan.put_bytes(Place::Other(volume.root.join(manager::STATE)), state.encode_to_vec());
        }
        Ok(())
    }

    pub fn dir_on(&self, volume: &Volume) -> Result<PathBuf> {
        let is_name = matches!(Path::new(&self.token).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
        if !is_name || self.token.contains('/') || self.token.ends_with(".undo") {
            return Err(Error::unusable(
                &volume.root,
                format!("the token {:?} is not a valid directory name", self.token),
            ));
        }
        Ok(volume.root.join(manager::DATA).join(&self.token))
    }
}

/// Has the plan take the files that etcd reads out of the session's directory, but for those that it puts there.
pub(crate) fn clear(session: &Session, plan: &mut Plan<'_>) -> Result<()> {
    let layout = session.layout();
    for path in layout.member_files()?.into_iter().filter(|path| layout.is_read_by_etcd(path)) {
        plan.remove(Place::Other(path));
    }
    Ok(())
}

/// Has the plan move another directory of the volume into the undo record.
pub(crate) fn retire(session: &mut Session, volume: &Volume, dir: &Path, plan: &mut Plan<'_>) -> Result<()> {
    if dir != session.layout().data() {
        session.directory.lock_directory_too(dir)?;
        plan.step(format!("Move {} into the undo record.", shown_path(&volume.relative(dir))));
        plan.remove(Place::Other(dir.to_owned()));
    }
    Ok(())
}

/// A directory is named after its token, unless it is from before the manager.
pub(crate) fn token_of(volume: &Volume, dir: &Path) -> String {
    if volume.legacy_dir.as_deref() != Some(dir) {
        return dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
    }
    let config = volume.legacy_manifest.as_ref().and_then(|manifest| Config::load(manifest, Some(&volume.root)).ok());
    let token = config.as_ref().and_then(|config| config.known("initial-cluster-token"));
    token.map_or(LEGACY_TOKEN, |token| &token.value).to_owned()
}

/// etcd's members as nodes. The client URLs in `known` are kept; the manager sets its own node's at each start.
pub(crate) fn nodes_of(membership: &Membership, known: &[Node]) -> Vec<Node> {
    let mut nodes = Vec::new();
    for member in membership.members.values() {
        // A member that has never started has no name in etcd.
        let is_it = |node: &&Node| node.name == member.name || node.peer_urls == member.peer_urls;
        let mut node = match known.iter().find(is_it) {
            Some(node) => node.clone(),
            None => Node { client_urls: member.client_urls.clone(), ..Node::default() },
        };
        if !member.name.is_empty() {
            node.name.clone_from(&member.name);
        }
        node.peer_urls.clone_from(&member.peer_urls);
        node.tls_enabled = member.peer_urls.iter().any(|url| url.starts_with("https:"));
        nodes.extend((!node.name.is_empty()).then_some(node));
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}

/// For a series whose release nothing names.
pub(crate) fn guess_release(series: Version, plan: &mut Plan<'_>) -> Version {
    let release = series.bundled_by_manager();
    plan.note(format!(
        "The files show only the major and minor version, so `state` asks for etcd {release}. etcd-manager must have \
         that release."
    ));
    release
}
