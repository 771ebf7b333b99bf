//! Has real etcd live a script, and keeps its files and its history.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::clients::Session;
use super::history::{Change, History, Step};
use super::life::{Kinship, LifeName, Notes, SavedCopy, copy_path, frozen_dir};
use super::reading::Reading;
use super::script::{Event, Script};
use super::tool::Tool;
use super::{fast_scratch, rng_for};
use crate::{Cluster, Port, files, wait_until};

/// A tenth of etcd's own, so that a short life has many commits.
const COMMIT_INTERVAL: Duration = Duration::from_millis(10);

/// Records the life into `lives`. It appears there whole or not at all. `tool` makes the life's own fixes.
pub fn record(name: LifeName, lives: &Path, tool: &Tool) -> Result<()> {
    let (scratch, draft) = (fast_scratch()?, tempfile::TempDir::with_prefix_in(".recording-", lives)?);
    fs::create_dir(copy_path(draft.path(), ""))?;
    let mut rng = rng_for(&name.to_string());
    let script = Script::of(name, &mut rng);

    let snapshot_count = format!("--snapshot-count={}", script.snapshot_count);
    let commit_interval = format!("--backend-batch-interval={}ms", COMMIT_INTERVAL.as_millis());
    let mut flags = vec!["--unsafe-no-fsync", &snapshot_count, &commit_interval];
    if script.members == 1 {
        flags.extend(["--heartbeat-interval=10", "--election-timeout=100"]);
    }
    let mut recorder = Recorder {
        cluster: Cluster::new(name.series, scratch.path(), script.members, &flags)?,
        script: &script,
        tool,
        dir: draft.path(),
        rng,
        history: History::default(),
        notes: Notes { script: format!("{script:?}"), ..Notes::default() },
        steps_at_compaction: 0,
        new_ports: Vec::new(),
    };
    recorder.live_another_life(Kinship::Stranger)?;
    recorder.live_another_life(Kinship::Twin)?;
    recorder.live()?;
    recorder.finish()?;
    Ok(fs::rename(draft.path(), lives.join(name.to_string()))?)
}

struct Recorder<'a> {
    script: &'a Script,
    tool: &'a Tool,
    dir: &'a Path,
    cluster: Cluster,
    rng: Rng,
    history: History,
    notes: Notes,
    steps_at_compaction: usize,
    /// Held while readdressed members listen on them.
    new_ports: Vec<Port>,
}

impl Recorder<'_> {
    /// Leaves a backup and a directory of a foreign history. IDs follow from the addresses and the token.
    fn live_another_life(&mut self, kinship: Kinship) -> Result<()> {
        // A twin may be further on than the life itself.
        let (token, actions) = match kinship {
            Kinship::Twin => ("etcd-cluster", self.rng.usize(200..1600) / self.script.members),
            _ => ("stranger", self.rng.usize(100..300)),
        };
        for member in &mut self.cluster.members {
            member.flags.push(format!("--initial-cluster-token={token}"));
        }
        self.cluster.start_all()?;
        self.write(actions)?;
        self.back_up(kinship)?;
        self.cluster.kill_all();
        self.copy_directory(kinship)?;
        self.go_back_to(0)?;
        for member in &mut self.cluster.members {
            member.flags.pop();
        }
        Ok(())
    }

    fn live(&mut self) -> Result<()> {
        self.cluster.start_all()?;
        self.write(if self.script.members == 1 { 600 } else { 300 })?;
        for &event in &self.script.events {
            self.back_up(Kinship::Earlier)?;
            self.write_some()?;
            self.undergo(event).with_context(|| format!("{event:?}"))?;
            self.write_some()?;
        }
        self.back_up(Kinship::Earlier)?;
        self.write_some()?;

        for moment in 0..self.script.moments {
            if self.script.compact_before_moment == Some(moment) {
                self.compact()?;
            }
            let (committed, pending) = (self.rng.usize(3..12), self.rng.usize(0..4));
            self.write(committed)?;
            if moment % 5 == 1 {
                self.back_up(Kinship::Recent)?;
            }
            sleep(2 * COMMIT_INTERVAL);
            self.write(pending)?;
            self.freeze(moment)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        let served = Reading::live(self.cluster.client(0))?;
        let wrong = served.differences(&Reading::expected(&self.history, self.history.steps.len()));
        ensure!(wrong.is_empty(), "the simulator's history is not what etcd serves: {wrong:?}");
        for member in &self.cluster.members {
            self.notes.peer_ports.push(member.peer_url.rsplit(':').next().unwrap_or_default().parse()?);
        }
        self.notes.steps = self.history.steps;
        self.notes.save(self.dir)
    }

    fn write_some(&mut self) -> Result<()> {
        let actions = self.rng.usize(40..220);
        self.write(actions)
    }

    fn write(&mut self, actions: usize) -> Result<()> {
        for _ in 0..actions {
            let mut session =
                Session { client: self.cluster.client(0), history: &mut self.history, rng: &mut self.rng };
            session.act(self.script.style)?;
            let since = self.history.steps.len() - self.steps_at_compaction;
            if self.script.compact_every.is_some_and(|interval| since >= interval) {
                self.compact()?;
            }
        }
        Ok(())
    }

    /// As the API server does it: to the revision that was current at the last compaction, without waiting.
    fn compact(&mut self) -> Result<()> {
        let steps = &self.history.steps;
        let target = if self.steps_at_compaction == 0 { steps.len() / 2 } else { self.steps_at_compaction - 1 };
        // etcd refuses if a fix has compacted further.
        let request = json!({"revision": steps[target].revision});
        crate::client::tolerate(self.cluster.client(0).call("kv/compaction", &request))?;
        self.steps_at_compaction = steps.len();
        Ok(())
    }

    fn undergo(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Restart => self.cluster.stop_all()?,
            Event::Defragment => {
                for member in 0..self.script.members {
                    self.cluster.client(member).defragment()?;
                }
            }
            Event::Purge => self.purge()?,
            Event::Restore => self.restore()?,
            Event::Shrink => self.break_history(&["shrink"])?,
            Event::Bump => self.break_history(&["repair", "--bump-revision=100000"])?,
            Event::Readdress => self.readdress()?,
        }
        self.cluster.start_all()
    }

    fn purge(&mut self) -> Result<()> {
        let dir = self.cluster.members[0].data_dir.clone();
        self.cluster.client(0).fill_segment_until(|| Ok(files::segments(&dir)?.len() > 1))?;
        // etcd keeps the segment that has its last snapshot, and looks for others to purge when it starts.
        self.write(self.script.snapshot_count as usize + 20)?;
        self.cluster.stop_all()?;
        self.cluster.members[0].flags.push("--max-wals=1".to_owned());
        self.cluster.start_all()?;
        wait_until("etcd purges the filled segment", || Ok(files::segments(&dir)?.len() == 1))
    }

    fn restore(&mut self) -> Result<()> {
        let backup = self.notes.copies.last().context("no backup to restore")?.clone();
        self.back_up(Kinship::Abandoned)?;
        self.cluster.kill_all();
        self.copy_directory(Kinship::Abandoned)?;
        self.go_back_to(backup.steps)?;
        self.mark_break();
        for member in &self.cluster.members {
            member.restore(&copy_path(self.dir, &backup.name), &[])?;
        }
        Ok(())
    }

    /// Deletes the directories, and makes all but the first `kept` steps another history.
    fn go_back_to(&mut self, kept: usize) -> Result<()> {
        let mut steps = std::mem::take(&mut self.history).steps;
        for step in steps.split_off(kept) {
            for change in step.changes {
                if let Change::Put { value, .. } = change {
                    self.notes.alien_values.insert(value, step.revision);
                }
            }
        }
        self.history = History::of(steps.into_iter().map(|step| Step { index: 0, ..step }).collect());
        self.steps_at_compaction = self.steps_at_compaction.min(kept);
        for member in &self.cluster.members {
            fs::remove_dir_all(&member.data_dir)?;
        }
        Ok(())
    }

    fn break_history(&mut self, command: &[&str]) -> Result<()> {
        self.cluster.stop_all()?;
        self.copy_directory(Kinship::BeforeBreak)?;
        self.mark_break();
        self.tool.fix(command, &self.cluster.members[0].data_dir)
    }

    fn mark_break(&mut self) {
        for copy in &mut self.notes.copies {
            if copy.kinship == Kinship::Earlier {
                copy.kinship = Kinship::BeforeBreak;
            }
        }
    }

    fn readdress(&mut self) -> Result<()> {
        self.cluster.settle()?;
        self.cluster.stop_all()?;
        let mut maps = Vec::new();
        for member in &mut self.cluster.members {
            let port = Port::reserve()?;
            maps.push(format!("--map={}={}", member.peer_url, port.url()));
            member.peer_url = port.url();
            member.initial_cluster = None;
            self.new_ports.push(port);
        }
        let mut command = vec!["member", "readdress"];
        command.extend(maps.iter().map(String::as_str));
        self.cluster.members.iter().try_for_each(|member| self.tool.fix(&command, &member.data_dir))
    }

    fn back_up(&mut self, kinship: Kinship) -> Result<()> {
        let name = format!("backup-{}.db", self.notes.copies.len());
        self.cluster.client(0).save_backup(&copy_path(self.dir, &name))?;
        self.notes.copies.push(SavedCopy { name, kinship, steps: self.history.steps.len() });
        Ok(())
    }

    fn copy_directory(&mut self, kinship: Kinship) -> Result<()> {
        let name = format!("directory-{}", self.notes.copies.len());
        let member = self.rng.usize(0..self.script.members);
        files::sparse_copy(&self.cluster.members[member].data_dir, &copy_path(self.dir, &name))?;
        self.notes.copies.push(SavedCopy { name, kinship, steps: self.history.steps.len() });
        Ok(())
    }

    fn freeze(&mut self, moment: usize) -> Result<()> {
        let members = 0..self.script.members;
        for member in members.clone() {
            self.cluster.server(member).pause()?;
        }
        for member in members.clone() {
            files::sparse_copy(&self.cluster.members[member].data_dir, &frozen_dir(self.dir, moment, member))?;
        }
        for member in members {
            self.cluster.server(member).resume()?;
        }
        self.notes.moments.push(self.history.steps.len());
        Ok(())
    }
}
