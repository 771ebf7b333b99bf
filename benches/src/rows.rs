//! What is measured. A new row is a function and an element of [`ROWS`] or [`SURVEYS`].

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use etcdfsck_testkit::{Cluster, Member, Series, Server, files, programs};

use crate::inputs::{self, Inputs};
use crate::kubernetes::{Kind, Object};
use crate::load::Load;
use crate::race::{Contender, Race};
use crate::shapes::{self, Birth, Shape};
use crate::survey::Subject;

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub race: fn(&Bench) -> Result<Race>,
}

pub const ROWS: &[Row] = &[
    Row { name: "old", about: "an old member of Kubernetes", race: |b| check_dir(b, &b.inputs.old()?, 0.5) },
    Row { name: "old-history", about: "one of its leases", race: history },
    Row { name: "old-undelete", about: "the listing", race: |b| look(b, "undelete", 1.25) },
    Row { name: "old-wal", about: "the listing", race: |b| look(b, "wal", 2.0) },
    Row { name: "old-repair", about: "128 KiB of zeros in it", race: repair_old },
    Row { name: "old-live", about: "running, with 400 writes a second", race: check_live },
    Row { name: "old-cluster", about: "three of them, likewise", race: check_cluster },
    Row { name: "old-bundle", about: "all of it", race: bundle },
    Row { name: "large-db", about: "a backend of 1-4 KB values", race: |b| check_db(b, &b.inputs.large()?, 0.25) },
    Row { name: "large-dir", about: "that directory, with replay", race: |b| check_dir(b, &b.inputs.large()?, 0.25) },
    Row { name: "many-db", about: "a backend of 64 B values", race: |b| check_db(b, &b.inputs.many()?, 0.5) },
    Row { name: "many-dir", about: "that directory, with replay", race: |b| check_dir(b, &b.inputs.many()?, 0.5) },
    Row { name: "backup", about: "a backup of the large backend", race: check_backup },
    Row { name: "audit", about: "a store of that one backup", race: audit },
    Row { name: "diff", about: "the large directory against its backup", race: diff },
    Row { name: "repair", about: "one bad leaf in the large directory", race: repair_large },
    Row { name: "shrink", about: "the large directory", race: shrink },
    Row { name: "large-cold", about: "the large directory, not cached", race: |b| check_cold(b, &b.inputs.large()?) },
    Row { name: "many-cold", about: "the 64 B directory, not cached", race: |b| check_cold(b, &b.inputs.many()?) },
    Row { name: "limits", about: "the large directory, short of memory and of cores", race: check_within_limits },
    Row { name: "small", about: "a directory of 500 writes", race: check_small },
    Row { name: "get", about: "one key of the large directory", race: get },
];

pub struct Survey {
    pub name: &'static str,
    pub about: &'static str,
    pub subjects: fn(&Inputs) -> Result<Vec<Subject>>,
}

/// A survey of a shape at one and ten times the size.
macro_rules! growth {
    ($name:literal, $shape:ident, $birth:ident) => {
        Survey {
            name: concat!("growth-", $name),
            about: "every command, at one and ten times the size",
            subjects: |inputs| at_two_sizes(inputs, Shape::$shape, Birth::$birth),
        }
    };
}

pub const SURVEYS: &[Survey] = &[
    Survey { name: "old-commands", about: "every command, within 256 MiB of heap", subjects: old_subject },
    growth!("queue", Queue, Empty),
    growth!("queue-restored", Queue, Restored),
    growth!("compares", RangeCompares, Empty),
    growth!("compares-restored", RangeCompares, Restored),
    growth!("lease", ReusedLease, Empty),
    growth!("lease-restored", ReusedLease, Restored),
    growth!("leases", ManyLeases, Restored),
    growth!("ranges", ManyRanges, Empty),
    growth!("ranges-restored", ManyRanges, Restored),
    growth!("delete", MassDelete, Empty),
    growth!("hot-key", HotKey, Restored),
    growth!("strays", Strays, Empty),
    growth!("snaps", Snaps, Empty),
];

fn old_subject(inputs: &Inputs) -> Result<Vec<Subject>> {
    Ok(vec![Subject::new(inputs, inputs.old()?, &Object::numbered(Kind::Lease, 1).key(), "/registry/pods/")?])
}

fn at_two_sizes(inputs: &Inputs, shape: Shape, birth: Birth) -> Result<Vec<Subject>> {
    let subject = |rounds| Subject::new(inputs, shape.write(inputs, birth, rounds)?, shapes::KEY, shapes::PREFIX);
    Ok(vec![subject(inputs.scaled(3_000))?, subject(inputs.scaled(30_000))?])
}

/// A command from a program and arguments of any mix of string and path types.
macro_rules! command {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        let mut command = Command::new(&$program);
        $(command.arg(&$argument);)*
        command
    }};
}

pub struct Bench {
    pub inputs: Inputs,
    pub etcdfsck: PathBuf,
}

impl Bench {
    fn check(&self, path: &Path) -> Contender {
        Contender::new("etcdfsck check", command!(self.etcdfsck, "check", path))
    }

    fn large_backup(&self) -> Result<PathBuf> {
        self.inputs.backup(&self.inputs.large()?)
    }

    fn etcdutl(&self) -> Result<PathBuf> {
        self.inputs.series.program("etcdutl")
    }

    fn etcdctl(&self) -> Result<PathBuf> {
        self.inputs.series.program("etcdctl")
    }

    fn snapshot_status(&self, db: &Path) -> Result<Contender> {
        Ok(Contender::new("etcdutl snapshot status", command!(self.etcdutl()?, "snapshot", "status", db)))
    }
}

fn check_db(bench: &Bench, dir: &Path, goal: f64) -> Result<Race> {
    let db = files::db(dir);
    let bbolt = Contender::new("bbolt check", command!(Series::V3_7.program("bbolt")?, "check", db));
    Ok(Race::new(bench.check(&db), [bench.snapshot_status(&db)?.goal(goal), bbolt, checksum_floor(&[&db])?]))
}

fn check_dir(bench: &Bench, dir: &Path, goal: f64) -> Result<Race> {
    let status = || bench.snapshot_status(&files::db(dir));
    // etcd-dump-logs is made to read the whole log and to print almost none of it, which is as fast as it gets.
    let segments = files::segments(dir)?;
    let name = segments[0].file_stem().unwrap_or_default().to_string_lossy();
    let first = u64::from_str_radix(name.split_once('-').unwrap_or_default().1, 16)?.max(1).to_string();
    let dump = command!(
        programs::path("dump-logs", "etcd-dump-logs")?,
        "--start-index",
        first,
        "--entry-type=ConfigChange",
        dir
    );
    let both = status()?.then(Contender::new("etcd-dump-logs", dump));
    Ok(Race::new(bench.check(dir), [status()?.goal(goal), both, checksum_floor(&backend_and_log(dir)?)?]))
}

fn check_backup(bench: &Bench) -> Result<Race> {
    let backup = bench.large_backup()?;
    let openssl = Contender::new("openssl dgst -sha256", command!("openssl", "dgst", "-sha256", backup));
    Ok(Race::new(bench.check(&backup), [openssl.goal(1.15), bench.snapshot_status(&backup)?]))
}

fn audit(bench: &Bench) -> Result<Race> {
    let backup = bench.large_backup()?;
    let openssl = Contender::new("openssl dgst -sha256", command!("openssl", "dgst", "-sha256", backup));
    Ok(Race::new(Contender::new("etcdfsck audit", command!(bench.etcdfsck, "audit", backup)), [openssl.goal(1.2)]))
}

fn diff(bench: &Bench) -> Result<Race> {
    let (dir, backup) = (bench.inputs.large()?, bench.large_backup()?);
    let both = bench.snapshot_status(&files::db(&dir))?.then(bench.snapshot_status(&backup)?);
    Ok(Race::new(Contender::new("etcdfsck diff", command!(bench.etcdfsck, "diff", dir, backup)), [both.goal(1.0)]))
}

fn shrink(bench: &Bench) -> Result<Race> {
    let (dir, out) = (bench.inputs.large()?, bench.inputs.output("shrink"));
    let shrink = Contender::new("etcdfsck shrink --out", command!(bench.etcdfsck, "shrink", dir, "--out", out));
    let space = Contender::new("etcdfsck space", command!(bench.etcdfsck, "space", dir));
    Ok(Race::new(shrink.writes(&out), [space, bench.check(&dir)]))
}

fn history(bench: &Bench) -> Result<Race> {
    let (dir, key) = (bench.inputs.old()?, Object::numbered(Kind::Lease, 1).key());
    let history = Contender::new("etcdfsck history", command!(bench.etcdfsck, "history", dir, key));
    Ok(Race::new(history, [bench.snapshot_status(&files::db(&dir))?.goal(1.0 / 1.5)]))
}

fn look(bench: &Bench, command: &str, goal: f64) -> Result<Race> {
    let dir = bench.inputs.old()?;
    let look = Contender::new(format!("etcdfsck {command}"), command!(bench.etcdfsck, command, dir));
    Ok(Race::new(look, [bench.snapshot_status(&files::db(&dir))?.goal(goal)]))
}

fn check_live(bench: &Bench) -> Result<Race> {
    let (old, running) = (bench.inputs.old()?, bench.inputs.output("running"));
    let member = Member::new(bench.inputs.series, &running)?.flag("--snapshot-count=10000");
    let live = Contender::new("etcdfsck check --live", command!(bench.etcdfsck, "check", running, "--live"));
    let out = bench.inputs.output("saved");
    let save = command!(bench.etcdctl()?, "--endpoints", member.client_url(), "snapshot", "save", out);
    Ok(Race::new(live, [Contender::new("etcdctl snapshot save", save).writes(&out)]).under(move || {
        inputs::remove(&running)?;
        files::sparse_copy(&old, &running)?;
        nix::unistd::sync();
        Ok(Load::start(vec![member.start()?]))
    }))
}

fn check_cluster(bench: &Bench) -> Result<Race> {
    let (backup, root) = (bench.inputs.backup(&bench.inputs.old()?)?, bench.inputs.output("running"));
    let members = Cluster::new(bench.inputs.series, &root, 3, &["--snapshot-count=10000"])?.members;
    let url = members[0].client_url();
    let check = Contender::new("etcdfsck check --cluster", command!(bench.etcdfsck, "check", "--cluster", url));
    let hash =
        command!(bench.etcdctl()?, "--endpoints", url, "--command-timeout=60s", "endpoint", "hashkv", "--cluster");
    Ok(Race::new(check, [Contender::new("etcdctl endpoint hashkv --cluster", hash)]).under(move || {
        inputs::remove(&root)?;
        members.iter().try_for_each(|member| member.restore(&backup, &[]))?;
        let spawned = members.iter().map(Member::spawn).collect::<Result<Vec<_>>>()?;
        Ok(Load::start(spawned.into_iter().map(Server::ready).collect::<Result<_>>()?))
    }))
}

fn bundle(bench: &Bench) -> Result<Race> {
    let (dir, out) = (bench.inputs.old()?, bench.inputs.output("bundle").with_extension("tar.zst"));
    let bundle = Contender::new("etcdfsck bundle", command!(bench.etcdfsck, "bundle", dir, "--out", out));
    let tar = Contender::new("tar --zstd of the directory", command!("tar", "--zstd", "-cSf", out, "-C", dir, "."));
    Ok(Race::new(bundle.writes(&out), [tar.writes(&out)]))
}

fn repair_old(bench: &Bench) -> Result<Race> {
    let old = bench.inputs.old()?;
    repair(bench, &bench.inputs.with_zeros(&old)?, &bench.inputs.backup(&old)?)
}

fn repair_large(bench: &Bench) -> Result<Race> {
    repair(bench, &bench.inputs.bad_leaf()?, &bench.large_backup()?)
}

fn repair(bench: &Bench, damaged: &Path, backup: &Path) -> Result<Race> {
    // The list of losses is written beside the new directory.
    let written = bench.inputs.output("repair");
    let out = written.join("data");
    let repair = Contender::new(
        "etcdfsck repair --out",
        command!(bench.etcdfsck, "repair", damaged, "--accept-loss", "--out", out),
    );
    let restore = command!(bench.etcdutl()?, "snapshot", "restore", backup, "--data-dir", out);
    let restore = Contender::new("etcdutl snapshot restore of the sound backup", restore);
    Ok(Race::new(repair.writes(&written), [restore.writes(&written).goal(1.0), bench.check(damaged).exits(1)]))
}

fn check_cold(bench: &Bench, dir: &Path) -> Result<Race> {
    let files = backend_and_log(dir)?;
    let mut read = command!(std::env::current_exe()?, "--read");
    read.args(&files);
    // No `snapshot status`: cold it takes half a minute, and on a virtual machine slows whichever contender is next.
    Ok(Race::new(bench.check(dir), [Contender::new("sequential read", read).goal(1.3)]).cold(files))
}

fn check_within_limits(bench: &Bench) -> Result<Race> {
    let dir = bench.inputs.large()?;
    let low_memory = command!("sh", "-c", r#"ulimit -d 262144 && exec "$0" check "$1""#, bench.etcdfsck, dir);
    let one_core = command!("taskset", "--cpu-list", "0", bench.etcdfsck, "check", dir);
    let limited = [Contender::new("with ulimit -d 256 MiB", low_memory), Contender::new("on one core", one_core)];
    Ok(Race::new(bench.check(&dir), limited))
}

fn check_small(bench: &Bench) -> Result<Race> {
    let dir = bench.inputs.small()?;
    Ok(Race::new(bench.check(&dir), [bench.snapshot_status(&files::db(&dir))?]))
}

fn get(bench: &Bench) -> Result<Race> {
    let (dir, db) = (bench.inputs.large()?, files::db(&bench.inputs.large()?));
    let key = String::from_utf8(inputs::key(1))?;
    let get = |name, path: &Path| Contender::new(name, command!(bench.etcdfsck, "get", path, key));
    Ok(Race::new(get("etcdfsck get", &dir), [bench.snapshot_status(&db)?.goal(1.0), get("on the backend alone", &db)]))
}

fn checksum_floor(files: &[impl AsRef<OsStr>]) -> Result<Contender> {
    let mut command = command!(std::env::current_exe()?, "--checksum");
    command.args(files);
    Ok(Contender::new("floor: read with CRC-32C on all cores", command))
}

fn backend_and_log(dir: &Path) -> Result<Vec<PathBuf>> {
    Ok([files::db(dir)].into_iter().chain(files::segments(dir)?).collect())
}
