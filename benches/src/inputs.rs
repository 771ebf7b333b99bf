//! Has real etcd write the inputs, once.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcd_client::{Txn, TxnOp};
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::{Member, Series, Server, Workload, files, wait_until};
use fastrand::Rng;

use crate::clients;
use crate::kubernetes::{Kind, Object, Writer};

const MIB: f64 = (1 << 20) as f64;
const PUTS_PER_TRANSACTION: u64 = 100;
const WRITERS: u64 = 64;
const COMPACTION_INTERVAL: u64 = 25_000;

pub struct Inputs {
    pub series: Series,
    root: PathBuf,
    scale: f64,
}

impl Inputs {
    pub fn new(work: &Path, series: Series, scale: f64) -> Result<Self> {
        let root = std::path::absolute(work.join(format!("{series}-x{scale}")))?;
        fs::create_dir_all(&root)?;
        Ok(Self { series, root, scale })
    }

    /// A member that has lived under Kubernetes: 150,000 objects of 1-5 KB that rest, then 600,000 guarded writes to
    /// 3,000 leases and 20,000 pods, with a compaction every 25,000 revisions, and the newest 370 MiB of their log.
    pub fn old(&self) -> Result<PathBuf> {
        self.cached("old", |dir| {
            let member = self.member(dir)?.flag("--snapshot-count=10000");
            let server = member.start()?;
            let [resting, leases, pods, writes] = [150_000, 3_000, 20_000, 600_000].map(|count| self.scaled(count));
            let interval = self.scaled(COMPACTION_INTERVAL) as i64;
            clients::run(&server, WRITERS.min(leases), |number, client| async move {
                let mut writer = Writer::new(client, number);
                let own = |count| (number..count).step_by(WRITERS.min(leases) as usize);
                for name in ["default", "kube-system"].iter().filter(|_| number == 0) {
                    writer.put(&mut Object::namespace(name)).await?;
                }
                for object in own(resting) {
                    writer.put(&mut Object::numbered(Kind::ConfigMap, object)).await?;
                }
                writer.leases.extend(own(leases).map(|object| Object::numbered(Kind::Lease, object)));
                writer.pods.extend(own(pods).map(|object| Object::numbered(Kind::Pod, object)));
                for _ in own(writes) {
                    let revision = writer.step().await?;
                    // An API server compacts up to the revision that it saw one interval earlier.
                    if revision % interval == 0 && revision > interval {
                        writer.compact(revision - interval).await?;
                    }
                }
                Ok(())
            })?;
            server.stop()?;
            purge_log_to(member, 370.0 * MIB * self.scale)
        })
    }

    /// A copy of `dir` with 128 KiB of zeros in its backend, from one of its newest leaves on.
    pub fn with_zeros(&self, dir: &Path) -> Result<PathBuf> {
        self.cached(&name_after(dir, "-with-zeros"), |copy| {
            files::sparse_copy(dir, copy)?;
            let backend = survey_backend(&files::db(copy))?;
            let leaves = backend.leaves();
            let start = backend.meta.geometry.offset(leaves[leaves.len() * 95 / 100]);
            files::overwrite(&files::db(copy), start, &vec![0; 128 << 10])
        })
    }

    pub fn without_db(&self, dir: &Path) -> Result<PathBuf> {
        self.cached(&name_after(dir, "-without-db"), |copy| {
            files::sparse_copy(dir, copy)?;
            remove(&files::db(copy))
        })
    }

    /// A data directory with 583,000 revisions of 1-4 KB on 200,000 keys, and the newest 430 MiB of their log.
    pub fn large(&self) -> Result<PathBuf> {
        self.cached("large", |dir| {
            let (keys, mut rng) = (self.scaled(200_000), Rng::with_seed(1));
            let noise: Vec<_> = (0..1 << 20).map(|_| rng.alphanumeric() as u8).collect();
            let member = self.member(dir)?;
            let server = member.start()?;
            load(&server, self.scaled(583_000), |number| {
                let (start, length) = (rng.usize(..noise.len() - 4096), rng.usize(1024..4096));
                (key(number % keys), noise[start..start + length].to_vec())
            })?;
            server.stop()?;
            purge_log_to(member, 430.0 * MIB * self.scale)
        })
    }

    /// A data directory with 3.3 million keys of 64 bytes, and their whole log.
    pub fn many(&self) -> Result<PathBuf> {
        self.cached("many", |dir| {
            let server = self.member(dir)?.start()?;
            load(&server, self.scaled(3_300_000), |number| (key(number), number.to_le_bytes().repeat(8)))?;
            server.stop()
        })
    }

    /// A data directory of a few hundred writes, with its segment preallocated.
    pub fn small(&self) -> Result<PathBuf> {
        self.cached("small", |dir| {
            let server = Member::new(self.series, dir)?.start()?;
            Workload::new(1).run(server.client(), 500)?;
            server.stop()
        })
    }

    /// A `snapshot save` of one of these directories.
    pub fn backup(&self, dir: &Path) -> Result<PathBuf> {
        self.cached(&name_after(dir, ".db"), |file| {
            // A start adds to the log, so it gets a copy.
            let copy = self.output("to-back-up");
            remove(&copy)?;
            files::sparse_copy(dir, &copy)?;
            self.member(&copy)?.start()?.client().save_backup(file)?;
            remove(&copy)
        })
    }

    /// [`Self::large`] with zeros in one leaf whose rows the log still has.
    pub fn bad_leaf(&self) -> Result<PathBuf> {
        let large = self.large()?;
        self.cached("bad-leaf", |dir| {
            files::sparse_copy(&large, dir)?;
            let backend = survey_backend(&files::db(dir))?;
            let (leaves, geometry) = (backend.leaves(), backend.meta.geometry);
            let leaf = leaves[leaves.len() * 95 / 100];
            files::overwrite(&files::db(dir), geometry.offset(leaf), &vec![0; geometry.page_size])
        })
    }

    /// A path for what a contender writes.
    pub fn output(&self, name: &str) -> PathBuf {
        self.root.join(format!("{name}.out"))
    }

    /// The input `name`, which `write` makes unless an earlier run has.
    pub fn cached(&self, name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let (path, partial) = (self.root.join(name), self.root.join(format!("{name}.partial")));
        if !path.exists() {
            eprintln!("writing {}", path.display());
            remove(&partial)?;
            write(&partial)?;
            // Dirty pages would be written back during the timed runs, and cannot be dropped from the cache.
            nix::unistd::sync();
            fs::rename(&partial, &path)?;
        }
        Ok(path)
    }

    pub fn member(&self, dir: &Path) -> Result<Member> {
        let mut member = Member::new(self.series, dir)?;
        let flags = ["--unsafe-no-fsync", "--quota-backend-bytes=68719476736", "--snapshot-count=200", "--max-wals=0"];
        member.flags.extend(flags.map(String::from));
        Ok(member)
    }

    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale) as u64
    }
}

fn name_after(dir: &Path, suffix: &str) -> String {
    format!("{}{suffix}", dir.file_name().unwrap_or_default().display())
}

pub fn remove(path: &Path) -> Result<()> {
    if path.is_dir() {
        fs::remove_dir_all(path)?;
    } else if path.exists() {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Unique for each number, and scrambled, so that keys do not arrive in order.
pub fn key(number: u64) -> Vec<u8> {
    format!("/registry/objects/{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15)).into_bytes()
}

fn load(server: &Server, puts: u64, mut pair: impl FnMut(u64) -> (Vec<u8>, Vec<u8>)) -> Result<()> {
    clients::runtime()?.block_on(async {
        let mut client = clients::connect(server).await?;
        for first in (0..puts).step_by(PUTS_PER_TRANSACTION as usize) {
            let pairs = (first..puts.min(first + PUTS_PER_TRANSACTION)).map(&mut pair);
            client
                .txn(Txn::new().and_then(pairs.map(|(key, value)| TxnOp::put(key, value, None)).collect::<Vec<_>>()))
                .await?;
        }
        Ok(())
    })
}

/// Has etcd purge old segments until about `bytes` of log are left.
fn purge_log_to(member: Member, bytes: f64) -> Result<()> {
    let segments = files::segments(&member.data_dir)?;
    let last = files::read_written(segments.last().context("no segment")?)?.len() as f64;
    let closed = ((bytes - last) / etcdfsck_format::wal::SEGMENT_SIZE as f64).round().max(1.0) as usize;
    let member = member.flag(format!("--max-wals={}", closed + 1));
    let server = member.start()?;
    wait_until("etcd purges its log", || Ok(files::segments(&member.data_dir)?.len() <= closed + 1))?;
    server.stop()
}
