//! What a key says about a file: which distribution wrote it, when, and for which cluster and job.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::gardener::SnapshotName;
use super::stamp::{self, Stamp};
use super::{join_key, manager, split_key};

const DIRTY_MARK: &str = "__POSSIBLY_DIRTY__";
const PARTIAL_SUFFIXES: [&str; 4] = [".part", ".partial", ".tmp", ".filepart"];
const CONTAINER_SUFFIXES: [&str; 8] = [".gz", ".tgz", ".zst", ".zstd", ".xz", ".zlib", ".zip", ".tar"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    EtcdManager,
    Gardener,
    /// RKE2 too, whose names are the same.
    K3s,
    Rke1,
    Openshift3,
    Openshift4,
    Kubeadm,
    Bitnami,
}

/// What a file is there for, going by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// A distribution's backup, so anything else inside is damage.
    Backup,
    /// Only the content can tell.
    Unknown,
    /// A transfer, or a chunk of one, whose result would be this key.
    PartOf(String),
    /// etcd-manager's description of the backup with this key.
    MetaOf(String),
    /// OpenShift 4's static pod resources for the snapshot with this key.
    ResourcesOf(String),
    /// A file in etcd-manager's `control` directory.
    Control(manager::Control),
    /// Something else that a distribution keeps there.
    Companion(&'static str),
}

#[derive(Clone, Debug)]
pub struct Name {
    pub role: Role,
    pub distribution: Option<Distribution>,
    /// The directory that holds one cluster's backups. Dated directories within it are left out, or shown as `*`.
    pub set: String,
    /// What the dated names of one scheduled job have in common. Empty for names without a date.
    pub job: String,
    pub gardener: Option<SnapshotName>,
    /// OpenShift 4 took it with `--force`, while the control plane was changing.
    pub possibly_dirty: bool,
    stamp: Option<Stamp>,
}

impl Name {
    pub fn of(key: &str) -> Self {
        let (role, distribution) = classify(key);
        let subject = match &role {
            Role::PartOf(whole) | Role::MetaOf(whole) | Role::ResourcesOf(whole) => whole,
            _ => key,
        };
        let file = split_key(subject).1;
        let (mut set, mut job) = set_and_job(subject);
        let gardener = SnapshotName::parse(file);
        if let Some(name) = &gardener {
            job = if name.is_delta { "Incr" } else { "Full" }.into();
        }
        if matches!(role, Role::Control(_)) {
            set = split_key(&set).0.to_owned();
        }
        let stamp = stamp::find(subject).pop();
        Self { distribution, set, job, gardener, possibly_dirty: file.contains(DIRTY_MARK), stamp, role }
    }

    /// When the backup was taken. The name wins, since copying a store changes the files' own times.
    pub fn taken(&self, modified: Timestamp) -> Timestamp {
        match &self.stamp {
            Some(stamp) if stamp.has_clock => stamp.time,
            Some(day) if !(0..24).contains(&day.time.duration_until(modified).as_hours()) => day.time,
            _ => modified
                .checked_sub(SignedDuration::from_nanos(modified.subsec_nanosecond().into()))
                .unwrap_or(modified),
        }
    }

    /// Whether `key` ends the way that people name snapshots, compressed or not.
    pub fn suggests_snapshot(key: &str) -> bool {
        let mut stem = key;
        while let Some(shorter) = CONTAINER_SUFFIXES.iter().find_map(|suffix| stem.strip_suffix(suffix)) {
            stem = shorter;
        }
        stem.ends_with(".db") || stem.ends_with(".snapshot")
    }

    /// The key of the static pod resources that OpenShift 4 saves beside the snapshot `key`.
    pub fn resources_of(key: &str) -> Option<String> {
        let (directory, file) = split_key(key);
        let time = file.strip_prefix("snapshot_")?.strip_suffix(".db")?;
        Some(join_key(directory, &format!("static_kuberesources_{time}.tar.gz")))
    }
}

fn classify(key: &str) -> (Role, Option<Distribution>) {
    use Distribution::*;
    let (directory, file) = split_key(key);
    let parent = split_key(directory).1;
    let (role, distribution) = if let Some(whole) = PARTIAL_SUFFIXES.iter().find_map(|end| key.strip_suffix(end)) {
        return (Role::PartOf(whole.to_owned()), None);
    } else if parent == ".metadata" {
        (Role::Companion("a k3s or RKE2 snapshot's metadata"), K3s)
    } else if file == "pki.bundle.tar.gz" || file.ends_with(".rkestate") {
        (Role::Companion("RKE1's certificates or state"), Rke1)
    } else if let Some(control) = manager::Control::of(key) {
        (Role::Control(control), EtcdManager)
    } else if file == manager::META_FILE {
        (Role::MetaOf(join_key(directory, manager::DATA_FILE)), EtcdManager)
    } else if file == manager::DATA_FILE {
        (Role::Backup, EtcdManager)
    } else if SnapshotName::parse(file).is_some() {
        (Role::Backup, Gardener)
    } else if let whole = directory.trim_end_matches(".chunk")
        && SnapshotName::parse(split_key(whole).1).is_some()
    {
        (Role::PartOf(whole.to_owned()), Gardener)
    } else if let Some(time) = file.strip_prefix("static_kuberesources_").and_then(|rest| rest.strip_suffix(".tar.gz"))
    {
        (Role::ResourcesOf(join_key(directory, &format!("snapshot_{time}.db"))), Openshift4)
    } else if parent.starts_with("kubeadm-backup-etcd-") || file.starts_with("kubeadm-backup-etcd-") {
        return (Role::Unknown, Some(Kubeadm));
    } else if let Some(distribution) = distribution_of_backup(file) {
        (Role::Backup, distribution)
    } else {
        return (Role::Unknown, None);
    };
    (role, Some(distribution))
}

fn distribution_of_backup(file: &str) -> Option<Distribution> {
    if file.starts_with("openshift-backup-") && (file.ends_with(".tgz") || !file.replace("3.0", "").contains('.')) {
        return Some(Distribution::Openshift3);
    }
    let stamp = stamp::find(file).pop()?;
    let (before, time, after) =
        (file.get(..stamp.span.start)?, file.get(stamp.span.clone())?, file.get(stamp.span.end..)?);
    let is_unix = time.len() == 10 && time.starts_with('1');
    match (before, after.trim_start_matches(DIRTY_MARK)) {
        ("snapshot_", ".db") if time.len() == "2006-01-02_150405".len() => Some(Distribution::Openshift4),
        ("db-", "") => Some(Distribution::Bitnami),
        ("", _) if after.trim_end_matches(".zip").ends_with("_etcd") => Some(Distribution::Rke1),
        (_, "" | ".zip") if is_unix && ["etcd-snapshot-", "on-demand-"].iter().any(|job| before.starts_with(job)) => {
            Some(Distribution::K3s)
        }
        _ => None,
    }
}

fn set_and_job(key: &str) -> (String, String) {
    let mut parts = Vec::new();
    let mut in_calendar = false;
    for part in key.split('/') {
        // A tree such as 2024/05/07.
        let number = part.parse::<u16>().ok();
        in_calendar = number.is_some_and(|number| (2013..2100).contains(&number) || (in_calendar && number < 60));
        let label_len = if in_calendar { Some(0) } else { stamp::find(part).first().map(|stamp| stamp.span.start) };
        parts.push(label_len.and_then(|len| part.get(..len)).map_or(Ok(part), |label| Err(format!("{label}*"))));
    }
    let mut job = parts.pop().and_then(Result::err).unwrap_or_default();
    while let Some(Err(dated)) = parts.pop_if(|part| part.is_err()) {
        job = join_key(&dated, &job);
    }
    let parts: Vec<_> = parts.into_iter().map(|part| part.map_or_else(|dated| dated, str::to_owned)).collect();
    (parts.join("/"), job)
}

#[cfg(test)]
mod tests {
    use super::Distribution::*;
    use super::*;

    #[test]
    fn each_distribution_is_known_by_its_names() {
        for (key, distribution, set) in [
            ("main/2019-05-07T18:28:01Z-000977/etcd.backup.gz", EtcdManager, "main"),
            ("shoot/v2/Full-00000000-00000042-1557253681.gz.final", Gardener, "shoot/v2"),
            ("shoot/v1/Backup-1557250000/Incr-00000043-00000050-1557253681", Gardener, "shoot/v1"),
            ("snapshots/etcd-snapshot-node-1-1557253681.zip", K3s, "snapshots"),
            ("2019-05-07T18:28:01Z_etcd.zip", Rke1, ""),
            ("openshift-backup-post-3.0-20190507182801.tgz", Openshift3, ""),
            ("ocp/2019/05/snapshot_2019-05-07_182801__POSSIBLY_DIRTY__.db", Openshift4, "ocp"),
            ("kubeadm-backup-etcd-2019-05-07-18-28-01/etcd", Kubeadm, ""),
        ] {
            let name = Name::of(key);
            assert_eq!(name.distribution, Some(distribution), "{key}");
            assert_eq!(name.set, set, "{key}");
            assert_eq!(name.taken(Timestamp::MAX).to_string(), "2019-05-07T18:28:01Z", "{key}");
        }
    }

    #[test]
    fn companions_fall_in_the_set_of_their_backups() {
        for key in [
            "main/control/etcd-cluster-spec",
            "main/control/2019-05-07T18:28:01Z-000000/_command.json",
            "main/2019-05-07T18:28:01Z-000977/_etcd_backup.meta",
            "main/Full-00000000-00000042-1557253681.gz/0000000001",
            "main/static_kuberesources_2019-05-07_182801.tar.gz",
            "main/etcd.db.part",
        ] {
            let name = Name::of(key);
            assert_eq!(name.set, "main", "{key}");
            assert!(!matches!(name.role, Role::Backup | Role::Unknown), "{key}");
        }
    }

    #[test]
    fn a_checksum_file_beside_a_backup_is_not_expected_to_be_one() {
        for key in ["snapshot_2019-05-07_182801.db.sha256", "etcd-snapshot-a-1557253681.log", "openshift-backup-1.txt"]
        {
            assert!(Name::of(key).role == Role::Unknown && !Name::suggests_snapshot(key), "{key}");
        }
    }

    #[test]
    fn a_bare_date_takes_its_clock_from_the_file() {
        let name = Name::of("etcd-2019-05-07.db");
        let taken = |modified: &str| name.taken(modified.parse().unwrap()).to_string();
        assert_eq!(taken("2019-05-07T18:28:01.5Z"), "2019-05-07T18:28:01Z");
        assert_eq!(taken("2024-01-01T00:00:00Z"), "2019-05-07T00:00:00Z");
    }
}
