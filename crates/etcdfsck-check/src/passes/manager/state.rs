//! The `state` file, or before adoption the legacy manifest, against the data.

use etcdfsck_model::{Member, Version};
use etcdfsck_source::config::{Config, Url};
use etcdfsck_source::manager::{Cluster, STATE, StateFile, Volume};

use crate::catalogue::Code;
use crate::catalogue::migration::{MANAGER_DISAGREES, MANAGER_UNFINISHED, MANAGER_V2};
use crate::words::{count, quote};
use crate::{Finding, Findings};

/// The peer ports of the main and the events cluster, which are all that adoption accepts.
const LEGACY_PEER_PORTS: [u16; 2] = [2380, 2381];

/// The release that `state` has the manager run.
pub fn declared_version(volume: &Volume) -> Option<Version> {
    volume.readable_state()?.etcd_version.parse().ok()
}

pub(super) fn check_unfinished(volume: &Volume, findings: &mut Findings) {
    if volume.is_quarantined() {
        findings
            .push(in_state(&MANAGER_UNFINISHED, "The member is quarantined, so the API server cannot reach it".into()));
    }
    if volume.asks_for_new_cluster {
        let finding = Finding::new(&MANAGER_UNFINISHED, "This file asks the manager for a new, empty cluster");
        findings
            .push(finding.in_file("please-create-new-cluster").next_step("Remove it, unless that is what you want."));
    }
}

pub(super) fn check(volume: &Volume, live: &Member<'_>, findings: &mut Findings) {
    match volume.cluster() {
        Some(cluster) => state_against_data(volume, cluster, live, findings),
        None => manifest_against_data(volume, live, findings),
    }
    let v2_keys = live.cluster.store.keys().count();
    if v2_keys > 0 && live.version.has_backend() && live.backend.history.rows().is_empty() {
        findings
            .push(Finding::new(&MANAGER_V2, format!("etcd 3 holds {} here and no v3 key", count(v2_keys, "v2 key"))));
    }
}

pub(super) fn in_state(code: &'static Code, message: String) -> Finding {
    Finding::new(code, message).in_file(STATE)
}

pub(super) fn why_no_live_directory(volume: &Volume) -> String {
    match (&volume.state, volume.cluster()) {
        (_, Some(cluster)) => {
            format!("It names the cluster {}, which has no directory in `data`", quote(cluster.token.as_bytes()))
        }
        (StateFile::Damaged(why), _) => format!("It does not decode: {why}"),
        (StateFile::Read(_), _) => {
            "It names no cluster: the old one was stopped and no new one was formed, or a write was incomplete".into()
        }
        (StateFile::Absent, _) if volume.legacy_manifest.is_some() => {
            "It is missing, and so is the legacy data directory, so each start fails to adopt it".into()
        }
        (StateFile::Absent, _) if volume.data.is_empty() && volume.trashcan.is_empty() => {
            "It is missing, and there is no data: the manager treats this as a new disk".into()
        }
        (StateFile::Absent, _) => "It is missing".into(),
    }
}

fn state_against_data(volume: &Volume, cluster: &Cluster, live: &Member<'_>, findings: &mut Findings) {
    if declared_version(volume).is_none_or(|version| !version.has_backend()) {
        findings.push(in_state(
            &MANAGER_DISAGREES,
            "It names no etcd 3 release, and the manager includes only etcd 3 releases".into(),
        ));
    }
    let members = live.membership().members;
    // Only the local entry is kept up to date.
    let Some(own) = live.id().and_then(|id| members.get(&id)).filter(|own| !own.name.is_empty()) else { return };
    let (name, stored) = (quote(own.name.as_bytes()), own.peer_urls.join(", "));
    let problem = match cluster.nodes.iter().find(|node| node.name == own.name) {
        None => format!("It has no node named {name}, but the data directory belongs to that member"),
        Some(node) if !node.peer_urls.iter().any(|url| own.peer_urls.contains(url)) => {
            format!("It gives {name} the peer URL {}, but etcd has {stored}", node.peer_urls.join(", "))
        }
        Some(node) if !node.tls_enabled && stored.contains("https://") => {
            format!("It has TLS off for {name}, whose peer URL is {stored}")
        }
        Some(_) => return,
    };
    findings.push(in_state(&MANAGER_DISAGREES, problem));
}

/// What would stop the adoption of a legacy directory.
fn manifest_against_data(volume: &Volume, live: &Member<'_>, findings: &mut Findings) {
    let Some(manifest) = &volume.legacy_manifest else { return };
    let mut report =
        |message| findings.push(Finding::new(&MANAGER_DISAGREES, message).in_file(volume.relative(manifest)));
    let config = match Config::load(manifest, Some(&volume.root)) {
        Ok(config) => config,
        Err(error) => return report(format!("The legacy manifest cannot be read: {error}")),
    };
    let members = live.membership().members;
    let own = live.id().and_then(|id| members.get(&id));
    if let Some((name, own)) = config.known("name").zip(own).filter(|(name, own)| name.value != own.name) {
        report(format!(
            "It names the member {}, but the data belongs to {}",
            quote(name.value.as_bytes()),
            quote(own.name.as_bytes())
        ));
    }
    let peers = config.known("initial-cluster").into_iter().flat_map(|setting| setting.items());
    let urls = peers.filter_map(|peer| peer.split_once('=')?.1.parse::<Url>().ok());
    for url in urls.filter(|url| !LEGACY_PEER_PORTS.contains(&url.port)) {
        report(format!("The manager adopts only peers on port 2380 or 2381, not {url}"));
    }
}
