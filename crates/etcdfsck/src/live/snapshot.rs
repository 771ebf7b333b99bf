//! A running member's backend, as `etcdctl snapshot save` would get it.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Context;
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::Member;
use etcdfsck_remote::live::{Endpoint, LiveError};
use etcdfsck_source::scratch::{Scratch, require_room};
use etcdfsck_source::{Files, container};

use super::{Answer, Flags};

/// An error of this machine's scratch space is a [`container::Error`].
pub fn snapshot(answer: Answer<'_>, flags: &Flags) -> anyhow::Result<Files> {
    let Answer { url, endpoint, status } = answer;
    let scratch = Scratch::new().map_err(container::Error::Scratch)?;
    let path = scratch.path().join("snapshot");
    let file = File::create(&path).map_err(container::Error::Scratch)?;
    require_room(&file, status.backend_size).map_err(container::Error::Scratch)?;
    let mut file = BufWriter::new(file);
    match endpoint.snapshot(&mut file).and_then(|()| Ok(file.flush()?)) {
        Err(LiveError::Io(error)) => return Err(container::Error::Scratch(error).into()),
        sent => sent
            .context("the member refused to send its db, or the transfer was interrupted")
            .with_context(|| url.to_owned())?,
    }
    let files = Files::open(&path, None)?;
    let connection = flags.connection()?;
    let endpoint = etcdfsck_source::Endpoint {
        member_id: status.member_id,
        cluster_id: status.cluster_id,
        version: status.version,
        has_leader: status.leader.is_some(),
        members: members(&endpoint, &files).with_context(|| url.to_owned())?,
        quota: status.quota.or_else(|| endpoint.quota_in_metrics(url, &connection)),
        flags: flags.words(),
        scratch,
    };
    Ok(Files { name: url.into(), endpoint: Some(endpoint), ..files })
}

/// A learner does not list the members, but its `snapshot` has them.
fn members(endpoint: &Endpoint, snapshot: &Files) -> Result<Vec<MemberRecord>, LiveError> {
    match endpoint.members() {
        Err(LiveError::Learner) => Ok(Member::read(snapshot).backend_membership().members.into_values().collect()),
        listed => listed,
    }
}
