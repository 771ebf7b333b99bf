//! The directory itself: readable, holding a member, with fitting owners and modes, and free of strays.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use etcdfsck_format::wal::SPARE_SEGMENTS;
use etcdfsck_model::{Member, Version};
use etcdfsck_source::{Blob, Files, Kind};

use super::in_blob;
use crate::catalogue::{Remedy, directory as codes};
use crate::words::size;
use crate::{Finding, Findings, Severity, Split};

/// What distributions and etcd's self-made certificates keep in the data directory.
const EXPECTED_AT_THE_TOP: [&str; 14] = [
    "lost+found",
    "proxy",
    "fixtures",
    "name",
    "config",
    "tombstone",
    "revision.json",
    "config.yaml",
    "pod.yaml",
    "certs.hash",
    "config-previous.tar.gz",
    "member_id",
    "new_member_envs",
    "etcd.etcd",
];

pub(crate) fn check(
    member: &Member<'_>,
    version: Version,
    allow_empty: bool,
    split: Option<Split>,
    findings: &mut Findings,
) {
    let files = member.files;
    let received = member.backend_file.filter(|blob| files.snap_dbs.iter().any(|own| own.is_same_file(blob)));
    for (blob, range) in
        blobs(files).chain(received).flat_map(|blob| blob.unreadable().iter().map(move |range| (blob, range)))
    {
        findings.push(
            in_blob(member, blob, &codes::UNREADABLE, format!("{} cannot be read", size(range.len() as u64)))
                .at(range.start as u64),
        );
    }
    match files.kind {
        Kind::Empty => {
            let finding =
                Finding::new(&codes::DIR_EMPTY, "There is no member here; etcd would start a new cluster or join one");
            findings.push(if allow_empty {
                finding.severity(Severity::Note).next_step("Start etcd.")
            } else if files.volume.is_some() {
                finding.remedied_by(Remedy::Nothing, "See manager-state.")
            } else {
                finding
            });
        }
        Kind::Proxy => {
            let finding = Finding::new(&codes::DIR_PROXY, "This is a v2 proxy's directory, which holds no data");
            findings.push(finding.severity(if version.has_v2_store() { Severity::Note } else { Severity::Error }));
        }
        Kind::DataDir => {
            if files.has_proxy_directory() {
                findings.push(
                    Finding::new(&codes::DIR_PROXY, "There is a proxy directory next to member")
                        .in_file("proxy")
                        .severity(Severity::Error),
                );
            }
            check_access(files, version, findings);
            let has_own_log = split == Some(Split::Restore { has_own_log: true });
            let own_log = has_own_log.then(|| files.snap_dir.with_file_name("wal"));
            for path in files.others.iter().filter(|path| !is_expected(member, path) && Some(*path) != own_log.as_ref())
            {
                let message = if files.broken.iter().any(|copy| copy.blob.path() == path) {
                    "etcd kept this copy when it truncated its WAL at a bad record; it does not stop etcd"
                } else {
                    "etcd does not use this; it does not stop etcd"
                };
                findings.push(Finding::new(&codes::STRAY_FILE, message).in_file(files.relative(path)));
            }
        }
        _ => {}
    }
}

fn blobs(files: &Files) -> impl Iterator<Item = &Blob> {
    files.db.iter().chain(files.segments.iter().map(|segment| &segment.blob)).chain(&files.snaps)
}

fn is_expected(member: &Member<'_>, path: &Path) -> bool {
    let (files, name) = (member.files, path.file_name().and_then(|name| name.to_str()).unwrap_or_default());
    match path.parent() {
        Some(parent) if parent == files.wal_dir => name == "lost+found" || SPARE_SEGMENTS.contains(&name),
        Some(parent) if parent == files.snap_dir => member.backend_file.is_some_and(|blob| blob.path() == path),
        _ => EXPECTED_AT_THE_TOP.contains(&name),
    }
}

/// The directories whose mode etcd tests, as far as it is not 0700.
pub(crate) fn loose_directories(files: &Files) -> Vec<&Path> {
    let tested = [Some(&*files.root), files.snap_dir.parent(), Some(&files.snap_dir)];
    let is_loose = |path: &&Path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o777 != 0o700);
    let mut loose: Vec<_> = tested.into_iter().flatten().filter(is_loose).collect();
    loose.dedup();
    loose
}

fn check_access(files: &Files, version: Version, findings: &mut Findings) {
    for path in loose_directories(files) {
        let severity = if version.refuses_loose_directory_mode() { Severity::Error } else { Severity::Note };
        if path == files.root {
            findings.push(Finding::new(&codes::DIR_MODE, "The data directory's mode is not 0700").severity(severity));
        } else if severity == Severity::Error {
            let finding = Finding::new(&codes::DIR_MODE, format!("etcd {version} needs mode 0700 here too"));
            findings.push(finding.severity(severity).in_file(files.relative(path)).next_step("Run `chmod 700` on it."));
        }
    }
    let directories = files.snap_dir.parent().into_iter().chain([&*files.wal_dir, &files.snap_dir]);
    let directories = directories.filter_map(|path| Some((path, path.metadata().ok()?, 0o700)));
    let all: Vec<_> =
        directories.chain(blobs(files).map(|blob| (blob.path(), blob.metadata().clone(), 0o600))).collect();
    // An etcd that runs as root can use anything, so the user that matters is one other than root.
    let owners = files
        .root
        .metadata()
        .into_iter()
        .map(|metadata| metadata.uid())
        .chain(all.iter().map(|(_, metadata, _)| metadata.uid()));
    let user = owners.into_iter().find(|uid| *uid != 0).unwrap_or(0);
    for (path, metadata, needed) in all {
        let message = match metadata.uid() {
            uid if uid != user => format!("It belongs to user {uid}, while other parts belong to user {user}"),
            _ if metadata.mode() & needed != needed => {
                format!("Its mode {:04o} does not let its owner use it", metadata.mode() & 0o7777)
            }
            _ => continue,
        };
        findings.push(Finding::new(&codes::DIR_OWNER, message).in_file(files.relative(path)));
    }
}
