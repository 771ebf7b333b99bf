//! An etcd-manager volume: `state` against the data, the live directory against those it replaced, and several
//! volumes against each other.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use etcdfsck_model::{Member, Version};
use etcdfsck_source::Files;
use etcdfsck_source::config::{Config, Url};
use etcdfsck_source::manager::{Cluster, STATE, StateFile, Volume};

use crate::catalogue::migration::{
    MANAGER_DISAGREES, MANAGER_LEFTOVER, MANAGER_LOSS, MANAGER_STATE, MANAGER_UNFINISHED, MANAGER_V2, UNDECIDED,
};
use crate::catalogue::{Code, Concern};
use crate::diff::{self, Fate, Side};
use crate::words::{count, quote};
use crate::{Command, Diagnosis, Finding, Findings, Severity};

/// The peer ports of the main and the events cluster, which are all that adoption accepts.
const LEGACY_PEER_PORTS: [u16; 2] = [2380, 2381];

/// The release that `state` has the manager run.
pub(crate) fn declared_version(volume: &Volume) -> Option<Version> {
    match &volume.state {
        StateFile::Read(state) => state.etcd_version.parse().ok(),
        _ => None,
    }
}

pub(crate) fn check(volume: &Volume, live: &Member<'_>, allow_empty: bool, findings: &mut Findings) {
    let has_live = volume.live_dir().is_some();
    let retired = retired(volume, findings);
    let is_first_start = allow_empty && retired.is_empty();
    if !has_live && !is_first_start {
        findings.push(in_state(&MANAGER_STATE, why_no_live_directory(volume)));
    }
    if matches!(&volume.state, StateFile::Read(state) if state.quarantined) {
        findings
            .push(in_state(&MANAGER_UNFINISHED, "The member is quarantined, so the API server cannot reach it".into()));
    }
    if volume.asks_for_new_cluster {
        let finding = Finding::new(&MANAGER_UNFINISHED, "This file asks the manager for a new, empty cluster");
        findings
            .push(finding.in_file("please-create-new-cluster").next_step("Remove it, unless that is what you want."));
    }
    if !has_live {
        return;
    }
    match volume.cluster() {
        Some(cluster) => state_against_data(volume, cluster, live, findings),
        None => manifest_against_data(volume, live, findings),
    }
    let v2_keys = live.cluster.store.keys().count();
    if v2_keys > 0 && live.version.has_backend() && live.backend.history.rows().is_empty() {
        findings
            .push(Finding::new(&MANAGER_V2, format!("etcd 3 holds {} here and no v3 key", count(v2_keys, "v2 key"))));
    }
    if let Some(predecessor) = predecessor(&retired) {
        against_predecessor(volume, predecessor, live, findings);
    }
}

fn in_state(code: &'static Code, message: String) -> Finding {
    Finding::new(code, message).in_file(STATE)
}

fn why_no_live_directory(volume: &Volume) -> String {
    match (&volume.state, volume.cluster()) {
        (_, Some(cluster)) => {
            format!("It names the cluster {}, which has no directory in `data`", quote(cluster.token.as_bytes()))
        }
        (StateFile::Damaged(why), _) => format!("It does not decode: {why}"),
        (StateFile::Read(_), _) => {
            "It names no cluster: the old one was stopped and none formed, or a write was torn".into()
        }
        (StateFile::Absent, _) if volume.legacy_manifest.is_some() => {
            "It is missing, and so is the legacy data directory, so each start fails to adopt it".into()
        }
        (StateFile::Absent, _) => "It is missing".into(),
    }
}

fn state_against_data(volume: &Volume, cluster: &Cluster, live: &Member<'_>, findings: &mut Findings) {
    if declared_version(volume).is_none_or(|version| !version.has_backend()) {
        findings
            .push(in_state(&MANAGER_DISAGREES, "It names no etcd 3 release, and the manager bundles no other".into()));
    }
    let members = live.membership().members;
    // Only the local entry is kept up to date.
    let Some(own) = live.id().and_then(|id| members.get(&id)).filter(|own| !own.name.is_empty()) else { return };
    let (name, stored) = (quote(own.name.as_bytes()), own.peer_urls.join(", "));
    let problem = match cluster.nodes.iter().find(|node| node.name == own.name) {
        None => format!("It has no node named {name}, whose directory this is"),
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
        |message| findings.push(Finding::new(&MANAGER_DISAGREES, message).in_file(inside(volume, manifest)));
    let config = match Config::load(manifest, Some(&volume.root)) {
        Ok(config) => config,
        Err(error) => return report(format!("The legacy manifest cannot be read: {error}")),
    };
    let members = live.membership().members;
    let own = live.id().and_then(|id| members.get(&id));
    if let Some((name, own)) = config.known("name").zip(own).filter(|(name, own)| name.value != own.name) {
        report(format!(
            "It names the member {}, but the data is {}'s",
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

/// A data directory on the volume that etcd no longer runs on.
struct Retired {
    files: Files,
    keys: usize,
    written: Option<SystemTime>,
}

fn retired(volume: &Volume, findings: &mut Findings) -> Vec<Retired> {
    let stuck = |token: &str| volume.data.iter().any(|dir| dir.token == token && Some(&*dir.path) != volume.live_dir());
    let left = volume.data.iter().map(|dir| (&dir.path, Some("It should have been moved to the trashcan."), true));
    let legacy =
        volume.legacy_dir.iter().map(|dir| (dir, Some("The legacy pod has run again since the adoption."), true));
    // Where a token is in both places, the one in the trashcan is from the adoption, and older.
    let trashcan = volume.trashcan.iter().map(|dir| (&dir.path, None, !stuck(&dir.token)));

    let mut all = Vec::new();
    for (path, oddity, may_be_source) in
        left.chain(legacy).chain(trashcan).filter(|(path, ..)| Some(path.as_path()) != volume.live_dir())
    {
        let leftover = |message| Finding::new(&MANAGER_LEFTOVER, message).in_file(inside(volume, path));
        let Ok(files) = Files::open(path, None) else {
            findings.push(leftover("It cannot be opened as a data directory".into()));
            continue;
        };
        let member = Member::read(&files);
        let served = member.served();
        let keys = served.keys.count() + member.cluster.store.keys().count();
        let finding = leftover(format!("It holds {} at revision {}", count(keys, "key"), served.keys.revision()));
        findings.push(match oddity.filter(|_| volume.live_dir().is_some()) {
            Some(oddity) => finding.severity(Severity::Warning).detail(oddity),
            None => finding,
        });
        let written = files.segments.last().and_then(|segment| segment.blob.path().metadata().ok()?.modified().ok());
        drop(served);
        drop(member);
        all.extend(may_be_source.then_some(Retired { files, keys, written }));
    }
    all
}

/// The newest of those that are anywhere near full: each retry of a failed copy retires a partial one.
fn predecessor(retired: &[Retired]) -> Option<&Retired> {
    let most = retired.iter().map(|dir| dir.keys).max().filter(|most| *most > 0)?;
    retired.iter().filter(|dir| dir.keys >= most - most / 10).max_by_key(|dir| (dir.written, dir.keys))
}

fn against_predecessor(volume: &Volume, Retired { files, .. }: &Retired, live: &Member<'_>, findings: &mut Findings) {
    let diagnosis = Diagnosis::of(files);
    let old = &diagnosis.member;
    let (old_state, live_state) = (old.served(), live.served());
    let (old_side, live_side) = (Side::diagnosed(&diagnosis, &old_state), Side::stored(live, &live_state));
    let options = diff::Options { data_only: false, limit: 10 };
    let Ok(diff) = diff::diff(&old_side, &live_side, options) else { return };

    let name = inside(volume, &files.root);
    let next = Command::new(["diff"]).with_path(&files.root).with_path(&volume.root).to_string();
    let loss = |message| Finding::new(&MANAGER_LOSS, message).in_file(&name).next_step(&next);
    let undecided = diff.tally.count(Fate::Undecided);
    for found in diff.findings.into_iter().filter(|finding| finding.severity == Severity::Error) {
        let severity = match found.concern() {
            // The ordinary check reports the live directory's alarms.
            Concern::Content => continue,
            Concern::Loss => Severity::Error,
            // Years of life delete many keys, but not most of them.
            _ if found.code == &UNDECIDED && undecided <= old_side.key_count / 2 => Severity::Note,
            _ => Severity::Warning,
        };
        let message = format!("With this as OLD and the live directory as NEW: {}", found.message);
        findings.push(Finding { details: found.details, evidence: found.evidence, ..loss(message).severity(severity) });
    }

    // Adoption copies the log file by file, with no lock.
    let is_adopted = volume.cluster().is_some_and(|cluster| name.ends_with(&cluster.token));
    if is_adopted && old.log.identity == live.log.identity {
        let mut committed = old.log.entries(0..=old.committed().min(live.committed()));
        if let Some(other) =
            committed.find(|theirs| live.log.entry(theirs.index).is_some_and(|ours| ours.entry() != theirs.entry()))
        {
            let message =
                format!("Entry {} differs from the live directory's, which was copied from here", other.index);
            findings.push(loss(message).raft_index(other.index));
        }
    }
}

fn inside(volume: &Volume, path: &Path) -> PathBuf {
    path.strip_prefix(&volume.root).unwrap_or(path).to_owned()
}

/// How `volume` differs from another of the same cluster, which is one that shares a peer URL with it.
pub fn against_volume(volume: &Volume, other: &Volume) -> Vec<Finding> {
    let (StateFile::Read(ours), StateFile::Read(theirs)) = (&volume.state, &other.state) else { return Vec::new() };
    let Some((cluster, other_cluster)) = volume.cluster().zip(other.cluster()) else { return Vec::new() };
    let addresses = |cluster: &Cluster| -> Vec<String> {
        let urls = cluster.nodes.iter().flat_map(|node| &node.peer_urls);
        urls.map(|url| url.replace("https://", "http://")).collect()
    };
    let known = addresses(other_cluster);
    if !addresses(cluster).iter().any(|address| known.contains(address)) {
        return Vec::new();
    }
    let uses_tls = |cluster: &Cluster| cluster.nodes.iter().any(|node| node.tls_enabled);
    let differences = [
        ("cluster token", cluster.token != other_cluster.token, Severity::Error),
        ("etcd version", ours.etcd_version != theirs.etcd_version, Severity::Warning),
        ("quarantine", ours.quarantined != theirs.quarantined, Severity::Warning),
        ("use of TLS", uses_tls(cluster) != uses_tls(other_cluster), Severity::Warning),
    ];
    let finding = |(what, _, severity)| {
        in_state(&MANAGER_DISAGREES, format!("Its {what} differs from that of {}", other.root.display()))
            .severity(severity)
    };
    differences.into_iter().filter(|(_, differs, _)| *differs).map(finding).collect()
}
