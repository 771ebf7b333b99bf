//! A FIFO, a link loop or an endless device at each name that is ever opened.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use etcdfsck_format::raft::EntryType;
use etcdfsck_testkit::{Result, files, for_each_case, output, scratch};

use super::{READERS, SEGMENT, run, sound_in};
use crate::forge::append_entry;

/// etcd does not start with any of these as an odd file; at a FIFO it waits for ever.
const VITAL: [&str; 8] = [
    "data",
    "data/member",
    "data/member/wal",
    "data/member/snap",
    "data/member/snap/db",
    "data/member/wal/0000000000000000-0000000000000000.wal",
    "data/member/wal/0000000000000001-0000000000000099.wal",
    "data/member/snap/0000000000000009-0000000000000099.snap",
];

const OTHERS: [&str; 17] = [
    "data/member/snap/0000000000000099.snap.db",
    "data/member/snap/db.tmp.1",
    "data/member/wal/0.tmp",
    "data/member/wal/0000000000000000-0000000000000000.wal.broken",
    "data/member/etcdfsck.work",
    "data/member/etcdfsck.work/intent",
    "data/member/etcdfsck.work/committed",
    "data/member.bak/snap/db",
    "data/name",
    "data/config",
    "data/state",
    "data/pod.yaml",
    "data/revision.json",
    "data/proxy/cluster",
    "data.undo",
    "data.undo/0001-repair-20240101T000000Z/record",
    "data.new/etcdfsck.partial",
];

#[derive(Clone, Copy, Debug)]
enum Odd {
    Fifo,
    Loop,
    Endless,
}

impl Odd {
    fn put_at(self, path: &Path) -> Result<()> {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        fs::create_dir_all(path.parent().unwrap())?;
        match self {
            Self::Fifo => output(Command::new("mkfifo").arg(path)).map(drop),
            Self::Loop => Ok(symlink(path, path)?),
            Self::Endless => Ok(symlink("/dev/zero", path)?),
        }
    }
}

const ODD: [Odd; 3] = [Odd::Fifo, Odd::Loop, Odd::Endless];

#[test]
fn in_a_member_they_stop_no_command_and_cost_no_key() -> Result<()> {
    let template = scratch()?;
    let keys = run("keys DIR --long", &sound_in(template.path())?).exits(0).stdout;
    let cases: Vec<_> = VITAL.iter().chain(&OTHERS).flat_map(|name| ODD.map(|odd| (*name, odd))).collect();
    for_each_case(&cases, |&(name, odd)| {
        let root = scratch()?;
        let (root, data) = (root.path(), root.path().join("data"));
        files::sparse_copy(template.path(), root)?;
        odd.put_at(&root.join(name))?;
        let before = files::strict_fingerprint(root)?;
        for line in READERS {
            let read = run(line, &data);
            ensure!(line != "check DIR" || read.code != 0 || !VITAL.contains(&name), "all good?\n{read}");
        }
        ensure!(files::strict_fingerprint(root)? == before, "reading changed something");

        for line in [
            "shrink DIR --out DIR.new",
            "backup DIR --out DIR.db",
            "repair DIR --bump-revision 9 --apply",
            "prune DIR --apply",
        ] {
            let before = files::fingerprint(root)?;
            let write = run(line, &data);
            ensure!(write.code == 0 || files::fingerprint(root)? == before, "a failed write left traces\n{write}");
            let listed = run("keys DIR --long", &data);
            ensure!(VITAL.contains(&name) || listed.stdout == keys, "{write}\n{listed}");
        }
        Ok(())
    })
}

#[test]
fn as_a_named_file_they_are_refused() -> Result<()> {
    let root = scratch()?;
    let data = sound_in(root.path())?;
    // A delete, so that `undelete` has something to write.
    append_entry(&data, EntryType::Normal, b"\x2a\x13\x0a\x11/shop/orders/0001", true)?;
    let lines = [
        "check DIR.odd",
        "check DIR --wal-dir DIR.odd",
        "check DIR --from DIR.odd",
        "check --config DIR.odd",
        "audit DIR.odd",
        "audit DIR --cache DIR.odd",
        "get DIR /shop/orders/0042 --decode --encryption-config DIR.odd",
        "member solo DIR --plan DIR.odd",
        "restore DIR.odd --out DIR.new",
        "backup DIR --out DIR.odd",
        "shrink DIR --out DIR.odd",
        "repair DIR --bump-revision 9 --apply --undo-dir DIR.odd",
        "undelete DIR --out DIR.odd",
    ];
    let before = files::fingerprint(&data)?;
    for odd in ODD {
        odd.put_at(&data.with_extension("odd"))?;
        for line in lines {
            let run = run(line, &data).exits(2);
            assert!(run.stderr.contains("data.odd") || run.stderr.contains("/dev/zero"), "{run}");
        }
    }
    assert_eq!(files::fingerprint(&data)?, before);
    Ok(())
}

#[test]
fn in_a_backup_store_they_are_passed_over() -> Result<()> {
    let root = scratch()?;
    let (data, store) = (sound_in(root.path())?, root.path().join("store"));
    fs::create_dir(&store)?;
    run("backup DIR --out DIR/../store/good.db", &data).exits(0);
    for (number, odd) in ODD.into_iter().enumerate() {
        for name in ["snapshot.db", "etcd.backup.gz", "_etcd_backup.meta", "control/etcd-cluster-spec", SEGMENT] {
            odd.put_at(&store.join(format!("{number}/{name}")))?;
        }
    }
    symlink(&store, store.join("0/up"))?;
    let audit = run("audit DIR --format json", &store).json();
    assert!(audit["best"].as_str().is_some_and(|best| best.ends_with("good.db")), "{audit:#}");
    assert_eq!(audit["targets"].as_array().map(Vec::len), Some(1), "{audit:#}");
    Ok(())
}
