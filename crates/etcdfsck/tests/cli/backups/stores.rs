//! Stores of real backups, and reading an audit's verdicts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use etcdfsck_testkit::{Member, Result, Series, scratch};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tempfile::TempDir;

use super::distributions::META;
use super::{gardener, pack};
use crate::run::Run;

/// What `etcdctl snapshot save` gave as one cluster went through its life, and once for another cluster.
pub struct Saved {
    pub empty: Vec<u8>,
    /// Each with more keys than the one before.
    pub growing: Vec<Vec<u8>>,
    pub collapsed: Vec<u8>,
    pub foreign: Vec<Vec<u8>>,
    /// The other cluster's watch events. Its backups are of revisions 2 to 4, and it went on to 5.
    foreign_events: Vec<Value>,
}

/// `None` if the server is not to be had.
pub fn saved() -> Option<&'static Saved> {
    static SAVED: OnceLock<Saved> = OnceLock::new();
    Series::V3_5.available().then(|| SAVED.get_or_init(|| record().unwrap()))
}

fn record() -> Result<Saved> {
    let dir = scratch()?;
    let (own, other) =
        (Member::new(Series::V3_5, dir.path().join("own"))?, Member::new(Series::V3_5, dir.path().join("other"))?);
    let (own, other) = (own.start()?, other.start()?);
    let save = |client: &etcdfsck_testkit::Client| -> Result<Vec<u8>> {
        client.save_backup(&dir.path().join("saved"))?;
        Ok(fs::read(dir.path().join("saved"))?)
    };
    let grow = |client: &etcdfsck_testkit::Client, round: usize| {
        client.put_all((0..20).map(|key| (format!("/app/{round}/{key}"), format!("value {key} of round {round}"))))?;
        save(client)
    };
    let empty = save(own.client())?;
    own.client().put("/registry/secrets/default/a", [b"k8s:enc:aescbc:v1:key-2031:".as_slice(), &[7; 32]].concat())?;
    let growing = (0..14).map(|round| grow(own.client(), round)).collect::<Result<_>>()?;
    own.client().delete_range("/app/", "/app/9")?;
    let foreign = (0..3).map(|round| grow(other.client(), round)).collect::<Result<_>>()?;
    let foreign_events = gardener::events(other.client(), 2, other.client().put("/app/last", "write")?)?;
    Ok(Saved { empty, growing, collapsed: save(own.client())?, foreign, foreign_events })
}

/// A store in scratch space, with the verdict that each backup in it should get.
pub struct Store {
    dir: TempDir,
    pub now: Timestamp,
    pub expected: BTreeMap<String, String>,
    /// The warnings and errors that are about no single backup.
    pub expected_of_store: Vec<&'static str>,
}

impl Store {
    pub fn new() -> Result<Self> {
        Ok(Self { dir: scratch()?, now: Timestamp::now(), expected: BTreeMap::new(), expected_of_store: Vec::new() })
    }

    /// Its parent can be served as the top of an S3 server, where this is the bucket `store`.
    pub fn root(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A time so many hours and a half ago, in a `strftime` format.
    pub fn time(&self, hours: i64, format: &str) -> String {
        (self.now - SignedDuration::from_mins(hours * 60 + 30)).strftime(format).to_string()
    }

    pub fn write(&self, key: &str, bytes: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.root().join(key);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(&path, bytes)?;
        Ok(path)
    }

    /// `verdict` is `usable` or `unusable`, then the codes of the warnings and errors in alphabetical order.
    pub fn add(&mut self, key: &str, bytes: impl AsRef<[u8]>, verdict: &str) -> Result<String> {
        self.write(key, bytes)?;
        self.expect(key, verdict);
        Ok(key.to_owned())
    }

    pub fn expect(&mut self, key: &str, verdict: &str) {
        self.expected.insert(key.to_owned(), verdict.to_owned());
    }

    /// Asserts that the audit of this store, at `location`, gave exactly the expected verdicts and chose `best`.
    #[track_caller]
    pub fn assert_verdicts(&self, run: &Run, location: impl AsRef<Path>, best: &str) {
        assert_eq!(verdicts(run), self.expected, "{run}");
        assert_eq!(codes(&run.json()["findings"]), self.expected_of_store, "{run}");
        assert_eq!(run.json()["best"], location.as_ref().join(best).to_str().unwrap(), "{run}");
    }
}

pub fn verdicts(run: &Run) -> BTreeMap<String, String> {
    let verdict = |target: &Value| {
        let word = if target["usable"] == true { "usable" } else { "unusable" };
        let words = [vec![word.to_owned()], codes(&target["findings"])].concat();
        (target["key"].as_str().unwrap().to_owned(), words.join(" "))
    };
    run.json()["targets"].as_array().unwrap().iter().map(verdict).collect()
}

/// Of the warnings and errors, in alphabetical order.
pub fn codes(findings: &Value) -> Vec<String> {
    let serious = findings.as_array().unwrap().iter().filter(|finding| finding["severity"] != "note");
    let codes: std::collections::BTreeSet<_> =
        serious.map(|finding| finding["code"].as_str().unwrap().to_owned()).collect();
    codes.into_iter().collect()
}

/// The backup with one bit of a value flipped, which only its SHA-256 shows.
pub fn flipped(backup: &[u8]) -> Vec<u8> {
    let mut bytes = backup.to_vec();
    let at = bytes.windows(8).position(|window| window == b"value 3 ").unwrap();
    bytes[at] ^= 1;
    bytes
}

/// What the audit of [`twenty`] needs in order to find the stale backup.
pub const MAX_AGE: &str = "--max-age=4h";

/// Twenty backups with one of each fault, and the key of the best: an hourly job's, Gardener's and etcd-manager's.
pub fn twenty(saved: &Saved) -> Result<(Store, String)> {
    let (mut store, good) = (Store::new()?, &saved.growing);
    fs::write(store.beside("snapshot.db"), &saved.empty)?;
    let empty_tar = pack::tar(store.dir.path(), "snapshot.db");
    let cut_gzip = pack::gzip(&good[11]);
    let hourly = [
        (18, ".db", good[0].clone(), "usable"),
        (17, ".db.zst", pack::zstd(&flipped(&good[3])), "unusable backup-checksum"),
        (16, ".db.xz", pack::xz(&good[4]), "usable"),
        (15, ".db", good[5][..good[5].len() - 20].to_vec(), "unusable backup-truncated"),
        (14, ".tar", empty_tar, "unusable backup-empty"),
        (13, ".zip", pack::zip(&[("snapshot", &saved.foreign[2])]), "unusable backup-other-cluster"),
        (12, ".db.zlib", pack::zlib(&good[8]), "usable"),
        (11, ".db", good[8].clone(), "usable backup-stuck"),
        (7, ".db", good[10].clone(), "usable backup-gap"),
        (6, ".db", good[9].clone(), "usable backup-revision-backwards"),
        (5, ".db.gz", cut_gzip[..cut_gzip.len() - 4].to_vec(), "unusable container-truncated"),
        (4, ".db", Vec::new(), "unusable backup-unrecognisable"),
        (3, ".db", good[12][..good[12].len() - 32].to_vec(), "usable backup-no-checksum"),
        (2, ".db", good[13].clone(), "usable"),
        (1, ".db", saved.collapsed.clone(), "usable backup-keys-collapsed"),
        (0, ".db.part", good[13][..5000].to_vec(), "unusable backup-unfinished"),
    ];
    for (hours, suffix, bytes, verdict) in hourly {
        store.add(&format!("etcd-{}{suffix}", store.time(hours, "%Y%m%dT%H%M%S")), bytes, verdict)?;
    }

    let delta = |revision| gardener::delta(&saved.foreign_events, revision, revision);
    let chain = [
        (2, "Full-00000000-00000002", saved.foreign[0].clone(), "usable"),
        (1, "Incr-00000003-00000003", delta(3), "usable"),
        (0, "Incr-00000005-00000005", delta(5), "unusable delta-chain-broken"),
    ];
    for (hours, name, bytes, verdict) in chain {
        store.add(&format!("gardener/v2/{name}-{}", store.time(hours, "%s")), bytes, verdict)?;
    }

    let managed = format!("kops/{}", store.time(30, "%FT%TZ-000001"));
    store.add(&format!("{managed}/etcd.backup.gz"), pack::gzip(&saved.foreign[1]), "usable backup-stale")?;
    store.write(&format!("{managed}/_etcd_backup.meta"), META)?;
    let command = r#"{"timestamp":"1557253681000000000","restoreBackup":{"backup":"2019-05-07T18:28:01Z-000001"}}"#;
    store.write("kops/control/2019-05-08T09:00:00Z-000000/_command.json", command)?;
    store.expected_of_store.push("restore-command-dangling");

    store.write("README.md", "Backups of the shop cluster.\n")?;
    store.write("logs/job.log.gz", pack::gzip(b"done\n"))?;
    store.write("state.db", b"SQLite format 3\0")?;
    let best = format!("etcd-{}.db", store.time(2, "%Y%m%dT%H%M%S"));
    Ok((store, best))
}
