//! Seeded lives of real members: workloads, kills, restarts, purges, restores, upgrades and changes of leader.
//! Nothing is damaged, so every directory that they leave is healthy.

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use fastrand::Rng;
use tempfile::TempDir;

use crate::fixtures::Fixture;
use crate::{Client, Cluster, Member, Series, Server, Workload, files, scratch, wait_until};

/// A copy of a stopped member's directory, and that member once it runs again.
#[derive(Debug)]
pub struct Specimen<'a> {
    pub data_dir: &'a Path,
    /// No workload is running, and auth is off.
    pub restarted: &'a Client,
    /// One of several voters may have learnt of later writes since.
    pub sole_voter: bool,
    /// What has happened to it.
    pub story: &'a [String],
}

/// Called with each directory that a scenario leaves.
pub type Judge<'a> = &'a (dyn Fn(&Specimen<'_>) -> Result<()> + Sync);

struct Life<'a> {
    rng: Rng,
    workload: Workload,
    root: TempDir,
    story: Vec<String>,
    judge: Judge<'a>,
}

/// A sole voter that is stopped four times, each time in another way.
pub fn sole_voter(series: Series, seed: u64, judge: Judge<'_>) -> Result<()> {
    Life::live(series, seed, judge, |life| life.as_sole_voter(series, seed))
}

/// Three voters. The leader is killed under load, returns, falls behind and gets a snapshot; then all stop.
pub fn three_voters(series: Series, seed: u64, judge: Judge<'_>) -> Result<()> {
    Life::live(series, seed, judge, |life| life.as_three_voters(series))
}

impl<'a> Life<'a> {
    fn live(series: Series, seed: u64, judge: Judge<'a>, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut rng = Rng::with_seed(seed << 8 | series as u64);
        let workload = Workload::new(rng.u64(..)).with_keys(rng.u32(24..200));
        let mut life =
            Self { rng, workload, root: scratch()?, story: vec![format!("etcd {series}, seed {seed}")], judge };
        run(&mut life).with_context(|| life.story.join(", "))
    }

    fn as_sole_voter(&mut self, series: Series, seed: u64) -> Result<()> {
        let mut member =
            Member::new(series, self.path("data"))?.flag(format!("--snapshot-count={}", self.rng.u32(20..60)));
        // Filling a segment is dear, so every other life goes on from a recorded directory whose log is purged.
        if seed.is_multiple_of(2) {
            files::sparse_copy(&Fixture::purged_log(series)?.data_dir, &member.data_dir)?;
            self.tell("a purged log");
        }
        let purge_round = (seed % 2 == 1).then(|| self.rng.usize(0..3));
        let mut server = member.start()?;
        for round in 0..4 {
            let purges = purge_round == Some(round);
            if purges {
                self.workload.cut_segment_after(self.rng.usize(0..80));
            }
            self.workload.run_eventful(server.client(), self.rng.usize(100..200))?;
            if purges {
                self.workload.run(server.client(), 150)?;
                server.stop()?;
                server = member.start_purging()?;
                self.tell("a purge");
                self.workload.run_eventful(server.client(), 40)?;
            }
            self.end(server, &mut member)?;
            let copy = self.copy(&member.data_dir)?;
            server = member.start()?;
            self.present(&copy, server.client(), true)?;
            if member.series < Series::V3_7 && self.rng.u8(0..8) == 0 {
                server = self.upgrade(server, &mut member)?;
            }
        }
        Ok(())
    }

    fn end(&mut self, server: Server, member: &mut Member) -> Result<()> {
        match self.rng.u8(0..7) {
            0 | 1 => {
                self.tell("a clean stop");
                server.stop()
            }
            2 => {
                self.tell("a kill");
                server.kill();
                Ok(())
            }
            3 => self.restore(server, member),
            _ => {
                self.tell("a kill under load");
                let client = server.client().clone();
                self.under_load(&client, || server.kill())
            }
        }
    }

    fn restore(&mut self, server: Server, member: &mut Member) -> Result<()> {
        let backup = self.path("backup");
        server.client().save_backup(&backup)?;
        server.kill();
        let bump = member.series >= Series::V3_5 && self.rng.bool();
        self.tell(if bump { "a restore with a bump" } else { "a restore" });
        member.data_dir = self.path("restored");
        member.restore(&backup, if bump { &["--bump-revision=1000", "--mark-compacted"] } else { &[] })?;
        if self.rng.u8(0..4) > 0 {
            let server = member.start()?;
            self.workload.run_eventful(server.client(), 60)?;
            self.tell("more writes");
            server.stop()?;
        }
        Ok(())
    }

    fn upgrade(&mut self, server: Server, member: &mut Member) -> Result<Server> {
        let Some(next) = Series::all_available().find(|&series| series as u8 == member.series as u8 + 1) else {
            return Ok(server);
        };
        // Up to 3.4 a restore leaves the old cluster's members in the backend, and 3.7 would count them as voters.
        if next == Series::V3_7 && server.client().members()?.len() > 1 {
            return Ok(server);
        }
        self.tell(&format!("an upgrade to {next}"));
        server.stop()?;
        member.series = next;
        let server = member.start()?;
        let version = || Ok(server.client().http_get("/version")?["etcdcluster"] == format!("{next}.0"));
        wait_until("the cluster version follows", version)?;
        Ok(server)
    }

    fn as_three_voters(&mut self, series: Series) -> Result<()> {
        let mut cluster = Cluster::new(series, &self.path("cluster"), 3, &["--snapshot-count=40"])?;
        cluster.start_all()?;
        self.workload.run_eventful(cluster.client(self.rng.usize(0..3)), 100)?;

        self.tell("a leader killed under load");
        let fallen = cluster.leader()?;
        let others = [(fallen + 1) % 3, (fallen + 2) % 3];
        let client = cluster.client(fallen).clone();
        self.under_load(&client, || cluster.kill(fallen))?;
        let copy = self.copy(&cluster.members[fallen].data_dir)?;
        let leader = cluster.leader()?;
        self.workload.run(cluster.client(leader), 10)?;
        cluster.start(&[fallen])?;
        cluster.settle()?;
        self.present(&copy, cluster.client(fallen), false)?;

        cluster.kill(fallen);
        let leader = cluster.leader()?;
        self.workload.run_eventful(cluster.client(leader), 120)?;
        let by_snapshot = self.rng.u8(0..4) > 0;
        if by_snapshot {
            // A restarted leader has no entries from before its last snapshot to send.
            self.tell("its return by the leader's snapshot");
            cluster.stop_all()?;
            cluster.start(&others)?;
        }
        cluster.start(&[fallen])?;
        cluster.settle()?;
        if by_snapshot {
            let log = cluster.server(fallen).log();
            anyhow::ensure!(log.contains("applying snapshot"), "the member caught up without a snapshot");
        }
        self.workload.run_eventful(cluster.client(fallen), self.rng.usize(0..80))?;
        cluster.settle()?;
        if self.rng.bool() {
            self.tell("a clean stop of all");
            cluster.stop_all()?;
        } else {
            self.tell("a kill of all");
            cluster.kill_all();
        }
        let copies = cluster.members.iter().map(|member| self.copy(&member.data_dir)).collect::<Result<Vec<_>>>()?;
        cluster.start_all()?;
        cluster.settle()?;
        copies.iter().enumerate().try_for_each(|(index, copy)| self.present(copy, cluster.client(index), false))
    }

    fn present(&self, data_dir: &Path, restarted: &Client, sole_voter: bool) -> Result<()> {
        (self.judge)(&Specimen { data_dir, restarted, sole_voter, story: &self.story })
    }

    /// Calls `kill` while three clients write and compact.
    fn under_load(&mut self, client: &Client, kill: impl FnOnce()) -> Result<()> {
        let goal = client.revision()? + self.rng.i64(10..60);
        thread::scope(|scope| {
            for number in 0..3 {
                let mut workload = Workload::new(self.rng.u64(..));
                scope.spawn(move || -> Result<()> {
                    loop {
                        workload.run(client, 15)?;
                        if number == 0 {
                            workload.compact(client, 100)?;
                        }
                    }
                });
            }
            let reached = wait_until("the load is applied", || Ok(client.revision()? >= goal));
            kill();
            reached
        })
    }

    fn copy(&mut self, data_dir: &Path) -> Result<PathBuf> {
        let copy = self.path("specimen");
        files::sparse_copy(data_dir, &copy)?;
        Ok(copy)
    }

    fn path(&mut self, name: &str) -> PathBuf {
        self.root.path().join(format!("{name}-{}-{:04x}", self.story.len(), self.rng.u16(..)))
    }

    fn tell(&mut self, event: &str) {
        self.story.push(event.to_owned());
    }
}
