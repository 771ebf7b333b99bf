//! Reads every member of a running cluster, one at a time, so that only one is ever under the load.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use etcdfsck_check::cluster::Unseen;
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_remote::live::{Connection, LiveError};
use etcdfsck_source::{Files, container};

use super::{Answer, Flags, ask, connect, snapshot};
use crate::failure::Failure;

/// An election is no outage. At etcd's defaults it takes up to two seconds.
const ELECTION: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(200);

pub struct Cluster<'a> {
    flags: &'a Flags,
    connection: Connection,
    pub id: u64,
    /// By name.
    members: Vec<MemberRecord>,
    /// The endpoints that were given, by the member that answers there. They may be tunnels.
    given: BTreeMap<u64, &'a str>,
    /// One that answers, and so can log a user in.
    voter: Option<&'a str>,
}

impl<'a> Cluster<'a> {
    /// The cluster of the first of `urls` that answers.
    pub fn find(urls: &'a str, flags: &'a Flags) -> anyhow::Result<Self> {
        let connection = flags.connection()?;
        let first = connect(urls, &connection)?;
        let (id, voter) = (first.status.cluster_id, (!first.status.is_learner).then_some(first.url));
        let mut given = BTreeMap::from([(first.status.member_id, first.url)]);
        let others = urls.split_terminator(',').map(str::trim).filter(|url| *url != first.url);
        for Answer { url, status, .. } in others.filter_map(|url| ask(url, voter, &connection).ok()) {
            let problem = || Failure::usage(format!("{url} and {} belong to different clusters", first.url));
            ensure!(status.cluster_id == id, problem());
            given.entry(status.member_id).or_insert(url);
        }
        let mut members = match first.endpoint.members() {
            Err(LiveError::Learner) => snapshot(first, flags)?.endpoint.map(|it| it.members).unwrap_or_default(),
            listed => listed?,
        };
        members.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(Self { flags, connection, id, members, given, voter })
    }

    /// Fails if no member can be read, or if this machine is at fault.
    pub fn read_all(&self) -> anyhow::Result<(Vec<Files>, Vec<Unseen>)> {
        let (mut read, mut unseen, mut first_error) = (Vec::new(), Vec::new(), None);
        for member in &self.members {
            match self.read(member) {
                Ok(files) => read.push(files),
                Err(error) if error.is::<container::Error>() => return Err(error),
                Err(error) => {
                    let (url, reason) = (self.urls(member).next().map(str::to_owned), Failure::of(&error).to_string());
                    unseen.push(Unseen { record: member.clone(), url, reason });
                    first_error.get_or_insert(error);
                }
            }
        }
        if read.is_empty() {
            return Err(first_error.unwrap_or_else(|| anyhow!("the cluster lists no members")));
        }
        Ok((read, unseen))
    }

    /// A newer copy of the same member, if it sends one.
    pub fn read_again(&self, files: &Files) -> Option<Files> {
        let id = files.endpoint.as_ref()?.member_id;
        self.read(self.members.iter().find(|member| member.id == id)?).ok()
    }

    fn urls<'m>(&'m self, member: &'m MemberRecord) -> impl Iterator<Item = &'m str> {
        let given = self.given.get(&member.id).copied();
        given.into_iter().chain(member.client_urls.iter().map(String::as_str).filter(move |url| Some(*url) != given))
    }

    fn read(&self, member: &MemberRecord) -> anyhow::Result<Files> {
        let mut first_error = None;
        for url in self.urls(member) {
            match self.reach(member, url) {
                Ok(answer) => return snapshot(answer, self.flags),
                Err(error) => first_error = first_error.or(Some(error.context(url.to_owned()))),
            }
        }
        Err(first_error.unwrap_or_else(|| anyhow!("it was added to the cluster, but has never started")))
    }

    fn reach<'u>(&self, member: &MemberRecord, url: &'u str) -> anyhow::Result<Answer<'u>> {
        let mut answer = ask(url, self.voter.filter(|_| member.is_learner), &self.connection)?;
        let (member_id, cluster_id) = (answer.status.member_id, answer.status.cluster_id);
        ensure!(cluster_id == self.id, "this URL belongs to a member of another cluster, {cluster_id:x}");
        ensure!(member_id == member.id, "this URL belongs to another member, {member_id:x}");
        let start = Instant::now();
        while answer.status.leader.is_none() && start.elapsed() < ELECTION {
            std::thread::sleep(POLL);
            answer.status = answer.endpoint.status()?;
        }
        Ok(answer)
    }
}
