//! For each distribution, a system with all its legitimate files and all its leftovers.

use std::fs;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Result, Series, files, output};

use super::touch;
use crate::etcdfsck;

/// Paths are relative to a made-up root. One that ends in `/member` is a copy of the member, and any other is a file.
#[derive(Default)]
struct System {
    data_dir: &'static str,
    /// What `prune` is given, if that is not the data directory.
    argument: Option<&'static str>,
    legitimate: &'static [&'static str],
    contents: &'static [(&'static str, &'static [u8])],
    /// Each leftover, and a path in it; an empty one if it is a file or a `member` itself.
    leftovers: &'static [(&'static str, &'static str)],
}

impl System {
    fn loses_its_leftovers_and_nothing_else(&self) -> Result<()> {
        let fixture = Fixture::whole_log(Series::V3_5)?;
        let root = fixture.beside("root");
        let make = |relative: &str| {
            let path = root.join(relative);
            match relative.rsplit('/').next() {
                Some("member" | "member.bak") => files::sparse_copy(&fixture.data_dir.join("member"), &path),
                Some(name) if name.ends_with(".tgz") => output(
                    std::process::Command::new("tar")
                        .arg("-czSf")
                        .arg(path)
                        .arg("-C")
                        .arg(&fixture.data_dir)
                        .arg("member"),
                )
                .map(drop),
                _ => touch(&path),
            }
        };
        make(&format!("{}/member", self.data_dir))?;
        self.legitimate.iter().try_for_each(|path| make(path))?;
        for (path, bytes) in self.contents {
            touch(&root.join(path))?;
            fs::write(root.join(path), bytes)?;
        }
        for (leftover, _) in self.leftovers {
            fs::create_dir_all(root.join(leftover).parent().unwrap())?;
        }
        let wanted = files::fingerprint(&root)?;
        for (leftover, inner) in self.leftovers {
            make([*leftover, inner].join("/").trim_end_matches('/'))?;
        }
        let littered = files::fingerprint(&root)?;

        let (dir, records) = (root.join(self.argument.unwrap_or(self.data_dir)), fixture.beside("records"));
        let run = etcdfsck!("prune", dir, "--keep", "0", "--apply", "--undo-dir", records).exits(0);
        assert_eq!(files::fingerprint(&root)?, wanted, "{run}");
        etcdfsck!("undo", dir, "--apply", "--undo-dir", records).exits(0);
        assert_eq!(files::fingerprint(&root)?, littered);
        etcdfsck!("prune", dir, "--keep", "0", "--apply", "--delete").exits(0);
        assert_eq!(files::fingerprint(&root)?, wanted);
        Ok(())
    }
}

#[test]
fn plain_etcd() -> Result<()> {
    System {
        data_dir: "data/etcd",
        legitimate: &[
            "data/etcd/fixtures/peer/key.pem",
            "data/etcd/lost+found/#12",
            "data/etcd/member/wal/0.tmp",
            "data/etcd/member/snap/0000000000000001.snap.db",
            "data/etcd/notes.txt",
            "data/etcd/default.etcd/member",
            "data/etcd2/member",
            "data/etcd-2/member",
            "data/etcd-events/member",
            "data/etcd.bak/notes.txt",
        ],
        leftovers: &[
            ("data/etcd/member/snap/db.tmp.123", ""),
            ("data/etcd/member/snap/tmp456", ""),
            ("data/etcd/member/snap/0000000000000002-0000000000000003.snap.broken", ""),
            ("data/etcd/member/wal/0000000000000000-0000000000000000.wal.broken", ""),
            ("data/etcd/member/wal.tmp", "0000000000000000-0000000000000000.wal"),
            ("data/etcd/member/wal.broken.20240131.101112.5", "0.tmp"),
            ("data/etcd/snapshot.db.part", ""),
            ("data/etcd/member.bak", ""),
            ("data/etcd/before-upgrade", "member"),
            ("data/etcd.20240131", "member"),
        ],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn openshift_3() -> Result<()> {
    System {
        data_dir: "var/lib/etcd",
        legitimate: &[
            "etc/etcd/etcd.conf",
            "var/lib/etcd/etcd.etcd/member",
            "var/lib/origin/openshift.local.etcd/member",
        ],
        leftovers: &[
            ("var/lib/etcd/openshift-backup-pre-upgrade-20180526200357", "member"),
            ("var/lib/etcd/openshift-backup-pre-upgrade-20180526200357.tgz", ""),
            ("var/lib/origin/etcd-backup-20170101", "member"),
        ],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn openshift_4() -> Result<()> {
    System {
        data_dir: "var/lib/etcd",
        legitimate: &[
            "var/lib/etcd/revision.json",
            "var/lib/etcd/config.yaml",
            "var/lib/etcd/pod.yaml",
            "var/lib/etcd/certs.hash",
            "var/lib/etcd/config-previous.tar.gz",
            "var/lib/etcd-backup/revision.json",
            "var/lib/etcd-auto-backup/a/member",
        ],
        leftovers: &[
            ("var/lib/etcd/member-removed-archive-2024-01-31-010203", "member"),
            ("var/lib/etcd/restore-3f2b8a1c-1111-4222-8333-0123456789ab", "member"),
            ("var/lib/etcd/etcd_perf.0.0", ""),
            ("var/lib/etcd/revision.json.tmp", ""),
            ("var/lib/etcd-backup/member", ""),
            ("var/lib/etcd-backup/extra-data-dir-contents", "etcd_perf.0.0"),
        ],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn openshift_4_during_a_restore() -> Result<()> {
    let legitimate = &["var/lib/etcd-backup/snapshot.db", "var/lib/etcd-backup/member"];
    System { data_dir: "var/lib/etcd", legitimate, ..System::default() }.loses_its_leftovers_and_nothing_else()
}

#[test]
fn kubeadm() -> Result<()> {
    System {
        data_dir: "srv/etcd",
        legitimate: &["etc/kubernetes/pki/etcd/ca.key", "etc/kubernetes/tmp/kubeadm-kubelet-config1/config.yaml"],
        contents: &[("etc/kubernetes/manifests/etcd.yaml", b"volumes:\n- hostPath:\n    path: /srv/etcd\n")],
        leftovers: &[
            ("etc/kubernetes/tmp/kubeadm-backup-etcd-2024-01-31-01-02-03", "etcd/member"),
            ("etc/kubernetes/tmp/kubeadm-backup-manifests-2024-01-31-01-02-03", "etcd.yaml"),
            ("etc/kubernetes/tmp/kubeadm-upgraded-manifests123", "etcd.yaml"),
        ],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn k3s_and_rke2() -> Result<()> {
    System {
        data_dir: "server/db/etcd",
        legitimate: &[
            "server/db/etcd/name",
            "server/db/etcd/config",
            "server/db/etcd/tombstone",
            "server/db/reset-flag",
            "server/db/snapshots/etcd-snapshot-a-1706662923",
            "server/db/.metadata/etcd-snapshot-a-1706662923",
            "server/db/state.db",
            "server/db/state.db.migrated",
        ],
        leftovers: &[
            ("server/db/etcd-old-1706662923", "member"),
            ("server/db/etcd-old-1706662923", "name"),
            ("server/db/etcd-backup-1706662999", "member"),
            ("server/db/etcd-backup-1706662999", "tombstone"),
        ],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn etcd_manager() -> Result<()> {
    System {
        data_dir: "volume/data/-tok",
        argument: Some("volume"),
        legitimate: &[
            "volume/myid",
            "volume/please-create-new-cluster",
            "volume/pki/-tok/peers/me.key",
            "volume/k8s.io/manifests/etcd.manifest",
            "volume/var/etcd/data/member",
        ],
        // A `state` with the token `-tok`, a node and a version.
        contents: &[("volume/state", b"\x12\x0b\x2a\x04-tok\x3a\x03\x0a\x01a\x1a\x063.5.16")],
        leftovers: &[
            ("volume/data/old", "member"),
            ("volume/data-trashcan/-tok", "member"),
            ("volume/pki/old", "peers/me.key"),
        ],
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn gardener() -> Result<()> {
    System {
        data_dir: "data/new.etcd",
        legitimate: &["data/safe_guard", "data/exit_code", "data/temp/chunk"],
        leftovers: &[
            ("data/new.etcd.part", "member"),
            ("data/restoration.tmp", "delta"),
            ("data/validation_marker", ""),
        ],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}

#[test]
fn rke_talos_and_bitnami() -> Result<()> {
    System {
        data_dir: "var/lib/etcd",
        legitimate: &[
            "opt/rke/etcd-snapshots/pki.bundle.tar.gz",
            "var/lib/etcd.snapshot",
            "var/lib/etcd/member_id",
            "var/lib/etcd/new_member_envs",
            "var/lib/member_removal.log",
        ],
        leftovers: &[("opt/rke/etcd-snapshots-restore", "member")],
        ..System::default()
    }
    .loses_its_leftovers_and_nothing_else()
}
