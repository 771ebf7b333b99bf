//! Volumes that are given together must be one cluster. The manager never compares them.

use etcdfsck_model::{Member, Tie};
use etcdfsck_source::Files;
use etcdfsck_source::config::Url;
use etcdfsck_source::manager::Cluster;

use super::state::in_state;
use crate::catalogue::Concern;
use crate::catalogue::migration::MANAGER_DISAGREES;
use crate::words::shown_path;
use crate::{Command, Finding, Severity};

/// Besides the main one, kOps runs these clusters on the same hosts: the word in their names, and their peer port.
const SIDE_CLUSTERS: [(&str, u16); 2] = [("events", 2381), ("cilium", 2382)];

/// How the volume of `files` differs from that of `other`.
pub fn against_volume(files: &Files, other: &Files) -> Vec<Finding> {
    let Some((volume, other_volume)) = files.volume.as_ref().zip(other.volume.as_ref()) else { return Vec::new() };
    let Some((cluster, other_cluster)) = volume.cluster().zip(other_volume.cluster()) else { return Vec::new() };
    if purpose(cluster) != purpose(other_cluster) {
        return Vec::new();
    }
    let name = shown_path(&other.name);
    let differs = |what: &str| in_state(&MANAGER_DISAGREES, format!("Its {what} differs from that of {name}"));
    let split = if cluster.token == other_cluster.token { split(files, other, &name) } else { None };
    let split = split.or_else(|| (cluster.token != other_cluster.token).then(|| differs("cluster token")));
    let compare = Command::new(["compare"]).with_path(&other.name).with_path(&files.name);
    let step = format!(
        "Do not start any manager until you have chosen one side and emptied the other volumes. See:  {compare}"
    );
    let mut findings =
        Vec::from_iter(split.map(|split| split.severity(Severity::Error).about(Concern::Cluster).next_step(step)));

    let uses_tls = |cluster: &Cluster| cluster.nodes.iter().any(|node| node.tls_enabled);
    if super::declared_version(volume) != super::declared_version(other_volume) {
        findings.push(differs("etcd version"));
    }
    if volume.is_quarantined() != other_volume.is_quarantined() {
        findings.push(differs("quarantine state"));
    }
    if uses_tls(cluster) != uses_tls(other_cluster) {
        findings.push(differs("use of TLS"));
    }
    findings
}

/// One token is no proof: it only names the directory once the cluster is founded.
fn split(files: &Files, other: &Files, name: &str) -> Option<Finding> {
    let (ours, theirs) = (Member::read(files), Member::read(other));
    let (own, their) = (ours.log.identity?.cluster_id, theirs.log.identity?.cluster_id);
    let message = if own != their {
        format!("It is a member of cluster {own:x}, and {name} of cluster {their:x}")
    } else if ours.tie_to(&theirs) == Tie::Broken {
        format!("It has the same cluster ID as {name}, but a different history")
    } else {
        return None;
    };
    Some(Finding::new(&MANAGER_DISAGREES, message).detail("Each side can accept writes that the other never sees."))
}

/// `None` for the main cluster.
fn purpose(cluster: &Cluster) -> Option<&'static str> {
    let node = cluster.nodes.first()?;
    let port = node.peer_urls.first().and_then(|url| url.parse::<Url>().ok()).map(|url| url.port);
    let is_it = |(word, own): &(&str, u16)| node.name.contains(word) || port == Some(*own);
    SIDE_CLUSTERS.into_iter().find(is_it).map(|(word, _)| word)
}
