//! Seeded lives in which real servers get every request that etcd logs, valid or not, on few keys and few values.
//! Nothing is damaged, so every directory that they leave is healthy.

mod requests;
mod traffic;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::json;
use tempfile::TempDir;

use self::traffic::Traffic;
use crate::client::tolerate;
use crate::{Client, Cluster, Member, Port, Series, Served, Server, files, programs, scratch};

/// Apply rules changed within 3.5 and 3.6, so their first and newest releases run too.
const BUILDS: [(Series, &str); 7] = [
    (Series::V3_4, "3.4"),
    (Series::V3_5, "3.5.0"),
    (Series::V3_5, "3.5"),
    (Series::V3_5, "3.5.37"),
    (Series::V3_6, "3.6.0"),
    (Series::V3_6, "3.6"),
    (Series::V3_7, "3.7"),
];
const DIRECTORIES: usize = 10;
const REQUESTS: usize = 50;

/// A copy of a stopped member's directory, and what that member had once it ran again.
#[derive(Debug)]
pub struct Remains<'a> {
    /// With the copy for its directory, which the judge may change.
    pub member: Member,
    pub served: &'a Served,
    /// As raft itself logs them.
    pub voters: BTreeSet<u64>,
    /// Taken at the start of this log, after one write.
    pub backup: &'a Path,
    /// Whether the log begins with a restore, and not with an empty store.
    pub is_restored: bool,
    /// The first member's directory at the same moment, unless this is that member.
    pub founder: Option<&'a Path>,
    pub is_alone: bool,
    /// Counts the directories of a life.
    pub number: usize,
}

pub type Judge<'a> = &'a (dyn Fn(&Remains<'_>) -> Result<()> + Sync);

struct Life<'a> {
    rng: Rng,
    traffic: Traffic,
    root: TempDir,
    judge: Judge<'a>,
    backup: PathBuf,
    is_alone: bool,
    is_restored: bool,
    /// The first releases of 3.5 and 3.6 can panic when they replay a removal at a restart.
    removes_members: bool,
    updated: BTreeSet<u64>,
    presented: usize,
    /// The addresses of learners that never start.
    idle_ports: Vec<Port>,
}

/// Lives the life of this number, which also picks the release and its kind. It leaves at least ten directories.
pub fn live(number: u64, judge: Judge<'_>) -> Result<()> {
    let (series, package) = BUILDS[number as usize % BUILDS.len()];
    if !series.available() || !programs::available(package) {
        return Ok(());
    }
    let (mut rng, root, is_alone) = (Rng::with_seed(number), scratch()?, number % 4 != 3);
    let (traffic, backup) = (Traffic::new(rng.fork(), is_alone), root.path().join("backup.db"));
    let removes_members = !matches!(package, "3.5.0" | "3.6.0");
    let mut life = Life {
        rng,
        traffic,
        root,
        judge,
        backup,
        is_alone,
        is_restored: false,
        removes_members,
        updated: BTreeSet::new(),
        presented: 0,
        idle_ports: Vec::new(),
    };
    let outcome = if is_alone {
        life.as_sole_voter(series, package, number % 4 == 1)
    } else {
        life.as_growing_cluster(series, package)
    };
    outcome.with_context(|| format!("etcd {package}, directory {} in {}", life.presented, life.root.path().display()))
}

impl Life<'_> {
    fn as_sole_voter(&mut self, series: Series, package: &'static str, restores: bool) -> Result<()> {
        let mut member = Member::new(series, self.root.path().join("data"))?;
        member.package = Some(package);
        member.flags = self.flags(series);
        member.flags.push("--strict-reconfig-check=false".to_owned());
        let mut server = member.start()?;
        self.traffic.set_up(server.client())?;
        server.client().save_backup(&self.backup)?;
        for round in 0..DIRECTORIES {
            if restores && round % 3 == 1 {
                server = self.restore(server, &mut member)?;
            }
            let root = self.traffic.run(server.client(), REQUESTS)?;
            if round + 1 == DIRECTORIES && series >= Series::V3_6 {
                ask_for_downgrade(&root, &["ENABLE", "CANCEL", "ENABLE"][..self.rng.usize(1..=3)])?;
            } else if round > 5 && self.rng.bool() {
                self.change_idle_learners(&root)?;
            }
            self.end(server, &root)?;
            let copy = self.copy(&member)?;
            server = member.start()?;
            self.present(copy, &server, &Served::read(server.client())?, None)?;
        }
        Ok(())
    }

    fn flags(&mut self, series: Series) -> Vec<String> {
        let mut flags = vec![format!("--snapshot-count={}", self.rng.u32(20..400))];
        if series >= Series::V3_6 && self.rng.bool() {
            flags.push("--max-learners=3".to_owned());
        }
        flags
    }

    fn end(&mut self, server: Server, root: &Client) -> Result<()> {
        if self.rng.u8(0..3) == 0 {
            // This commits the backend. A request that a restart applies may go another way than it first did.
            root.call("maintenance/hash", &json!({}))?;
            root.put("/last", "uq")?;
            server.kill();
            return Ok(());
        }
        if self.rng.u8(0..6) == 0 {
            root.call("maintenance/alarm", &json!({"action": "ACTIVATE", "memberID": 1, "alarm": "NOSPACE"}))?;
        }
        server.stop()
    }

    /// The new log lacks the entries of every row so far, as a purged one does.
    fn restore(&mut self, server: Server, member: &mut Member) -> Result<Server> {
        self.traffic.run(server.client(), 0)?.save_backup(&self.backup)?;
        server.kill();
        fs::remove_dir_all(&member.data_dir)?;
        member.restore(&self.backup, &[])?;
        let server = member.start()?;
        self.traffic.run(server.client(), 0)?.save_backup(&self.backup)?;
        self.is_restored = true;
        Ok(server)
    }

    /// Adds, updates, promotes and removes learners that never start. etcd refuses much of that.
    fn change_idle_learners(&mut self, root: &Client) -> Result<()> {
        let own = root.status()?.member_id;
        for _ in 0..4 {
            self.idle_ports.push(Port::reserve()?);
            let url = self.idle_ports[self.rng.usize(0..self.idle_ports.len())].url();
            let others = root.members()?.into_iter().map(|listed| listed.id).filter(|id| *id != own);
            let id = self.rng.choice(others.collect::<Vec<_>>()).unwrap_or(7).to_string();
            let (rpc, request) = match self.rng.u8(0..8) {
                0..=3 => ("cluster/member/add", json!({"peerURLs": [url], "isLearner": true})),
                4 | 5 => ("cluster/member/update", json!({"ID": id, "peerURLs": [url]})),
                7 if self.removes_members => ("cluster/member/remove", json!({"ID": id})),
                _ => ("cluster/member/promote", json!({"ID": id})),
            };
            tolerate(root.call(rpc, &request))?;
            // Early releases answer before raft is ready for the next change, which it then drops.
            root.put("/last", "up")?;
        }
        Ok(())
    }

    /// One voter that gets learners, which are updated, promoted or removed.
    fn as_growing_cluster(&mut self, series: Series, package: &'static str) -> Result<()> {
        let mut cluster = Cluster::new(series, self.root.path(), 1, &[])?;
        cluster.members[0].package = Some(package);
        cluster.members[0].flags.extend((series >= Series::V3_6).then(|| "--max-learners=3".to_owned()));
        cluster.start_all()?;
        self.traffic.set_up(cluster.client(0))?;
        cluster.client(0).save_backup(&self.backup)?;
        let mut present = vec![0];
        while self.presented < DIRECTORIES {
            self.change_members(&mut cluster, &mut present)?;
            self.traffic.run(cluster.client(0), REQUESTS)?;
            // Newer releases tell their status only to a user.
            if let Some(root) = cluster.client(0).root()? {
                root.disable_auth()?;
            }
            cluster.settle()?;
            cluster.stop_all()?;
            let copies = present.iter().map(|index| self.copy(&cluster.members[*index])).collect::<Result<Vec<_>>>()?;
            cluster.start(&present)?;
            let served = Served::read(cluster.client(0))?;
            // The founder comes last, since the judge may change it.
            let founder = copies[0].data_dir.clone();
            for (index, copy) in present.iter().zip(copies).rev() {
                self.present(copy, cluster.server(*index), &served, (*index > 0).then_some(&founder))?;
            }
        }
        Ok(())
    }

    fn change_members(&mut self, cluster: &mut Cluster, present: &mut Vec<usize>) -> Result<()> {
        let has_room = cluster.members[0].series >= Series::V3_6
            || cluster.client(0).members()?.iter().all(|listed| !listed.learner);
        if present.len() < 3 && has_room {
            present.push(cluster.add(true)?);
        }
        let index = present[present.len() - 1];
        let (id, url) = (cluster.client(index).status()?.member_id, cluster.members[index].peer_url.clone());
        let is_learner = cluster.client(0).members()?.iter().any(|listed| listed.id == id && listed.learner);
        // At a restart the newest 3.6 forgets a promotion that follows an update.
        let may_promote = is_learner && !(cluster.members[0].package == Some("3.6") && self.updated.contains(&id));
        match self.rng.u8(0..5) {
            0 | 1 if may_promote => cluster.client(0).promote_member(id)?,
            2 => {
                self.updated.insert(id);
                _ = cluster
                    .client(0)
                    .call("cluster/member/update", &json!({"ID": id.to_string(), "peerURLs": [url]}))?
            }
            3 if self.removes_members && cluster.leader()? != index => {
                cluster.client(0).remove_member(id)?;
                cluster.kill(index);
                present.pop();
            }
            _ => {}
        }
        Ok(())
    }

    fn copy(&self, member: &Member) -> Result<Member> {
        let copy = self.root.path().join(format!("copy-{}-{}", self.presented, member.name));
        files::sparse_copy(&member.data_dir, &copy)?;
        Ok(member.in_dir(copy))
    }

    fn present(&mut self, member: Member, restarted: &Server, served: &Served, founder: Option<&Path>) -> Result<()> {
        let (backup, is_restored, is_alone, number) = (&self.backup, self.is_restored, self.is_alone, self.presented);
        let voters = restarted.raft_voters()?;
        (self.judge)(&Remains { member, served, voters, backup, is_restored, founder, is_alone, number })?;
        self.presented += 1;
        Ok(())
    }
}

fn ask_for_downgrade(root: &Client, actions: &[&str]) -> Result<()> {
    let target = if root.series() == Series::V3_6 { "3.5" } else { "3.6" };
    for action in actions {
        tolerate(root.call("maintenance/downgrade", &json!({"action": action, "version": target})))?;
    }
    Ok(())
}
