use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::damage::survey_backend;
use crate::{Client, Member, Series, Server, files, wait_until};

/// Several members, `member-0` and up, each with a data directory of its name.
#[derive(Debug)]
pub struct Cluster {
    /// Change a member's series, flags or directory here; it counts from that member's next start.
    pub members: Vec<Member>,
    servers: Vec<Option<Server>>,
    root: PathBuf,
}

impl Cluster {
    /// Describes a cluster of `size` voters under `root`. Nothing runs until [`Self::start_all`].
    pub fn new(series: Series, root: &Path, size: usize, flags: &[&str]) -> Result<Self> {
        let mut cluster = Self { members: Vec::new(), servers: Vec::new(), root: root.to_owned() };
        // A slower clock than a sole voter's survives a loaded machine; the strict check delays member changes by 5 s.
        let own = ["--heartbeat-interval=50", "--election-timeout=1000", "--strict-reconfig-check=false"];
        for _ in 0..size {
            cluster.describe_member(series, own.iter().chain(flags).map(|&flag| flag.to_owned()).collect())?;
        }
        let initial = cluster.members.iter().map(|member| format!("{}={}", member.name, member.peer_url));
        let initial = initial.collect::<Vec<_>>().join(",");
        for member in &mut cluster.members {
            member.initial_cluster = Some(initial.clone());
        }
        Ok(cluster)
    }

    /// Starts those of `indexes` that are stopped, together, and waits until they serve. That takes a quorum.
    pub fn start(&mut self, indexes: &[usize]) -> Result<()> {
        let stopped = indexes.iter().filter(|&&index| self.servers[index].is_none());
        let spawned = stopped.map(|&index| Ok((index, self.members[index].spawn()?))).collect::<Result<Vec<_>>>()?;
        for (index, server) in spawned {
            self.servers[index] = Some(server.ready()?);
        }
        Ok(())
    }

    pub fn start_all(&mut self) -> Result<()> {
        self.start(&Vec::from_iter(0..self.members.len()))
    }

    pub fn stop(&mut self, index: usize) -> Result<()> {
        self.servers[index].take().map_or(Ok(()), Server::stop)
    }

    pub fn kill(&mut self, index: usize) {
        self.servers[index] = None;
    }

    /// Stops the leader last, which spares an election.
    pub fn stop_all(&mut self) -> Result<()> {
        let leader = self.current_leader();
        (0..self.members.len())
            .filter(|&index| Some(index) != leader)
            .chain(leader)
            .try_for_each(|index| self.stop(index))
    }

    pub fn kill_all(&mut self) {
        self.servers.fill_with(|| None);
    }

    /// # Panics
    /// If that member is stopped.
    pub fn server(&self, index: usize) -> &Server {
        self.servers[index].as_ref().unwrap_or_else(|| panic!("member {index} is stopped"))
    }

    pub fn client(&self, index: usize) -> &Client {
        self.server(index).client()
    }

    /// Waits for a leader and gives its index.
    pub fn leader(&self) -> Result<usize> {
        let mut leader = None;
        wait_until("the cluster has a leader", || {
            leader = self.current_leader();
            Ok(leader.is_some())
        })?;
        leader.context("no leader")
    }

    /// Waits until every running member has applied all that the leader has committed.
    pub fn settle(&self) -> Result<()> {
        wait_until("the members have caught up", || {
            let Some(leader) = self.current_leader() else { return Ok(false) };
            let Ok(ahead) = self.client(leader).status() else { return Ok(false) };
            // Before 3.4 the applied index is not reported, but a linearizable read waits for it.
            let has_caught_up = |client: &Client| match client.status().map(|own| own.applied_index) {
                Ok(Some(applied)) => applied >= ahead.commit_index,
                Ok(None) => client.revision().is_ok(),
                Err(_) => false,
            };
            Ok(self.servers.iter().flatten().map(Server::client).all(has_caught_up))
        })
    }

    /// Waits until the backend of every member has the entry `index` on disk.
    pub fn await_backends(&self, index: u64) -> Result<()> {
        let has_it =
            |member: &Member| survey_backend(&files::db(&member.data_dir)).is_ok_and(|it| it.consistent_index >= index);
        wait_until("the backends are written", || Ok(self.members.iter().all(has_it)))
    }

    /// Adds a member, as a voter or (3.4+) a learner, starts it and gives its index.
    pub fn add(&mut self, learner: bool) -> Result<usize> {
        let leader = self.leader()?;
        let mut initial: Vec<_> = (self.client(leader).members()?.iter())
            .flat_map(|listed| listed.peer_urls.iter().map(|url| format!("{}={url}", listed.name)))
            .collect();
        let index = self.describe_member(self.members[leader].series, self.members[leader].flags.clone())?;
        self.client(leader).add_member(&self.members[index].peer_url, learner)?;
        self.members[index].package = self.members[leader].package;
        let member = &mut self.members[index];
        initial.push(format!("{}={}", member.name, member.peer_url));
        member.initial_cluster = Some(initial.join(","));
        member.flags.push("--initial-cluster-state=existing".to_owned());
        // The newcomer asks any peer for the member list, and exits if that one has not heard of it yet.
        let listed = |server: &Server| server.client().members().map_or(true, |all| all.len() == initial.len());
        wait_until("the members know the newcomer", || Ok(self.servers.iter().flatten().all(listed)))?;
        self.start(&[index])?;
        Ok(index)
    }

    fn describe_member(&mut self, series: Series, flags: Vec<String>) -> Result<usize> {
        let index = self.members.len();
        let name = format!("member-{index}");
        let mut member = Member::new(series, self.root.join(&name))?;
        (member.name, member.flags) = (name, flags);
        self.members.push(member);
        self.servers.push(None);
        Ok(index)
    }

    fn current_leader(&self) -> Option<usize> {
        let leads = |server: &Server| server.client().status().is_ok_and(|status| status.leader == status.member_id);
        self.servers.iter().position(|server| server.as_ref().is_some_and(leads))
    }
}
