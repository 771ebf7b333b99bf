//! A running member read as `etcdctl snapshot save` would, so that the offline checks apply to it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use etcdfsck_check::catalogue::migration::NO_LEADER;
use etcdfsck_check::{Finding, Hex, MemberSummary, Options, Report};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_remote::live::Status;
use etcdfsck_source::scratch::Scratch;
use etcdfsck_source::{Files, Kind};

use super::Flags;

/// What a PATH that may be an endpoint leads to.
pub enum Input {
    Stored(Box<Files>),
    Running(Box<Snapshot>),
}

impl Input {
    pub fn open(path: &Path, wal_dir: Option<&Path>, flags: &Flags) -> anyhow::Result<Self> {
        Ok(match super::urls(path) {
            Some(urls) => Self::Running(Snapshot::take(urls, flags)?.into()),
            None => Self::Stored(Files::open(path, wal_dir)?.into()),
        })
    }

    pub fn files(&self) -> &Files {
        match self {
            Self::Stored(files) => files,
            Self::Running(snapshot) => &snapshot.files,
        }
    }
}

pub struct Snapshot {
    urls: String,
    pub files: Files,
    pub status: Status,
    /// As the member serves them; the backend's own rows can be stale.
    pub members: Vec<MemberRecord>,
    _scratch: Scratch,
}

impl Snapshot {
    pub fn take(urls: &str, flags: &Flags) -> anyhow::Result<Self> {
        let (endpoint, status) = super::connect(urls, &flags.connection()?)?;
        let scratch = Scratch::new().context("cannot make room for the snapshot")?;
        let path = scratch.path().join("snapshot");
        let mut file = BufWriter::new(File::create(&path)?);
        endpoint.snapshot(&mut file).with_context(|| urls.to_owned())?;
        file.flush()?;
        let members = endpoint.members().with_context(|| urls.to_owned())?;
        Ok(Self { urls: urls.to_owned(), files: Files::open(&path, None)?, status, members, _scratch: scratch })
    }

    pub fn check(&self, options: &Options<'_>) -> Report {
        let Self { files, status, members, .. } = self;
        let version = options.version.or_else(|| status.version.parse().ok());
        let mut report = etcdfsck_check::check(files, &Options { version, ..*options });
        if status.leader.is_none() {
            report.findings.push(Finding::new(&NO_LEADER, format!("Member {:x} has no leader", status.member_id)));
        }
        let voters = members.iter().filter(|member| !member.is_learner).count();
        let member = MemberSummary {
            id: Hex(status.member_id),
            cluster_id: Hex(status.cluster_id),
            name: members.iter().find(|member| member.id == status.member_id).map(|own| own.name.clone()),
            voters,
            sole_voter: voters == 1,
            v2_keys: 0,
        };
        Report { path: self.urls.clone().into(), kind: Kind::Endpoint, member: Some(member), ..report }
    }
}
