//! The experiment of "Protocol-Aware Recovery for Consensus-Based Storage" (FAST 2018): four committed entries on
//! three members, each of the twelve copies destroyed or not.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use etcdfsck_check::{Diagnosis, Options};
use etcdfsck_repair::{Change, Place, Plan, Workspace, repair};
use etcdfsck_source::Files;
use etcdfsck_testkit::damage::survey_log;
use etcdfsck_testkit::{Cluster, Result, Series, files, for_each_case, scratch, sweep_size};

use super::{Written, comes_back, dirs, some_series, write};
use crate::etcdfsck;

/// Bit `4 * member + entry` is set if that copy is destroyed.
const PATTERNS: usize = 1 << 12;

struct Experiment {
    cluster: Cluster,
    root: PathBuf,
    written: Written,
    /// The raft indexes of the four entries.
    indexes: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    pattern: usize,
    is_applied: bool,
}

impl Trial {
    /// The same ones in every run. The step is odd, so 4,096 steps visit every pattern.
    fn sample(count: u64, seed: usize) -> impl Iterator<Item = Self> {
        let patterns = (1..=PATTERNS).map(move |step| (seed + step * 2531) % PATTERNS).take(count as usize);
        patterns.flat_map(|pattern| [false, true].map(|is_applied| Self { pattern, is_applied }))
    }

    /// The entries, as bits, that are destroyed everywhere and that no backend has applied.
    fn lost(self) -> usize {
        if self.is_applied { 0 } else { self.pattern & self.pattern >> 4 & self.pattern >> 8 }
    }

    fn dir(self, root: &Path, member: usize) -> PathBuf {
        root.join(format!("{member}-{}-{}", self.pattern >> (4 * member) & 15, self.is_applied))
    }
}

impl Experiment {
    /// Runs a cluster, and makes each member's 16 damaged logs, beside a backend from before the entries and from after.
    fn prepare(series: Series, root: &Path) -> Result<Self> {
        let (mut cluster, mut written) = (Cluster::new(series, root, 3, &[])?, Written::new());
        let originals = dirs::<3>(&cluster);
        for prefix in ["before", "entry"] {
            if prefix == "entry" {
                originals.iter().try_for_each(|dir| files::sparse_copy(&files::db(dir), &dir.with_extension("db")))?;
            }
            cluster.start_all()?;
            write(cluster.client(cluster.leader()?), prefix, 4, &mut written)?;
            cluster.settle()?;
            cluster.stop_all()?;
        }
        let mut indexes = Vec::new();
        for (member, original) in originals.iter().enumerate() {
            let bytes = files::read_written(&files::segments(original)?[0])?;
            let mut records = survey_log(original)?;
            records.retain(|record| {
                bytes[record.data.start as usize..record.data.end as usize].windows(7).any(|text| text == b"/entry/")
            });
            indexes = records.iter().filter_map(|record| record.entry).collect();
            assert_eq!(indexes.len(), 4);
            for (destroyed, is_applied) in (0..16).flat_map(|destroyed| [(destroyed, false), (destroyed, true)]) {
                let dir = Trial { pattern: destroyed << (4 * member), is_applied }.dir(root, member);
                files::sparse_copy(original, &dir)?;
                if !is_applied {
                    files::sparse_copy(&original.with_extension("db"), &files::db(&dir))?;
                }
                for (entry, record) in records.iter().enumerate().filter(|(entry, _)| destroyed >> entry & 1 == 1) {
                    let styles = [(&record.frame, 0), (&record.data, 0xa5), (&record.data, 0)];
                    let (range, filler) = styles[(member + entry) % styles.len()];
                    files::overwrite(
                        &files::segments(&dir)?[0],
                        range.start,
                        &vec![filler; (range.end - range.start) as usize],
                    )?;
                }
            }
        }
        Ok(Self { cluster, root: root.to_owned(), written, indexes })
    }

    /// Plans each member's repair from the two damaged others, and reads back the files that the plan would write.
    fn is_recovered_offline(&self, trial: Trial) -> Result<bool> {
        let mut all: Vec<Files> =
            (0..3).map(|member| Files::open(&trial.dir(&self.root, member), None)).collect::<Result<_, _>>()?;
        let mut recovered = 0;
        for _ in 0..3 {
            all.rotate_left(1);
            let diagnosis = Diagnosis::new(&all[0], &Options { sources: &all[1..], ..Options::default() });
            let (own, workspace) = (&diagnosis.member, Workspace::new(&all[0]));
            let plan = repair::plan(&diagnosis, repair::Order::default(), &workspace);
            if plan.refusal.is_some() || !plan.losses.is_empty() {
                let mut lost = self.indexes.iter().enumerate().filter(|(entry, _)| trial.lost() >> entry & 1 == 1);
                let ranges = || plan.losses.iter().flat_map(|loss| &loss.entries);
                let is_named = |index: u64| ranges().any(|range| (range.first..=range.last).contains(&index));
                assert!(plan.refusal.is_some() && trial.lost() != 0, "{trial:?}: {:?} {:?}", plan.refusal, plan.losses);
                assert!(lost.all(|(_, index)| is_named(*index)), "{trial:?}: {:?}", plan.losses);
                continue;
            }
            let result = scratch()?;
            carry_out(plan, &own.files.root, result.path())?;
            let files = Files::open(result.path(), None)?;
            let Diagnosis { member: mended, report, .. } = Diagnosis::of(&files);
            let keys = mended.served().keys;
            let holds = |(key, value): (&String, &String)| {
                keys.get(key.as_bytes()).is_some_and(|row| row.value == value.as_bytes())
            };
            assert!(self.written.iter().all(holds) && keys.revision() == 9, "{trial:?}");
            assert_eq!((mended.log.identity, mended.log.state), (own.log.identity, own.log.state), "{trial:?}");
            assert!(!report.findings.has_errors(), "{trial:?}: {:?}", report.findings);
            recovered += 1;
        }
        assert_eq!(recovered, if trial.lost() == 0 { 3 } else { 0 }, "{trial:?}");
        Ok(recovered == 3)
    }

    /// Repairs the members in place, one after the other, and starts them.
    fn boot(&mut self, trial: Trial) -> Result<()> {
        let all = dirs::<3>(&self.cluster);
        for (member, dir) in all.iter().enumerate() {
            fs::remove_dir_all(dir)?;
            files::sparse_copy(&trial.dir(&self.root, member), dir)?;
        }
        for member in 0..3 {
            etcdfsck!(
                "repair",
                all[member],
                "--from",
                all[(member + 1) % 3],
                "--from",
                all[(member + 2) % 3],
                "--apply"
            )
            .exits(0);
        }
        comes_back(&mut self.cluster, &[0, 1, 2], &self.written)?;
        self.cluster.kill_all();
        Ok(())
    }
}

/// The writer's effect without its syncs and its undo record, which 24,576 runs could not afford.
fn carry_out(plan: Plan<'_>, old: &Path, new: &Path) -> Result<()> {
    files::sparse_copy(old, new)?;
    let path = |place: &Place| match place {
        Place::Snap(name) => new.join("member/snap").join(name),
        Place::Wal(name) => new.join("member/wal").join(name),
        Place::Other(path) => new.join(path),
    };
    for change in &plan.changes {
        if let Change::Remove(place) = change {
            fs::remove_file(path(place))?;
        }
    }
    for change in plan.changes {
        if let Change::Put { place, produce, .. } = change {
            produce(&mut File::create(path(&place))?)?;
        }
    }
    Ok(())
}

#[test]
fn patterns_are_recovered_exactly_when_a_copy_of_every_entry_is_left() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let root = scratch()?;
    let experiment = Experiment::prepare(Series::V3_5, root.path())?;
    let count = sweep_size("ETCDFSCK_FAST_PATTERNS", 48).min(PATTERNS as u64);
    let everything_destroyed = [false, true].map(|is_applied| Trial { pattern: PATTERNS - 1, is_applied });
    for_each_case(&everything_destroyed, |trial| experiment.is_recovered_offline(*trial).map(drop))?;
    let recovered = [AtomicUsize::new(0), AtomicUsize::new(0)];
    for_each_case(&Vec::from_iter(Trial::sample(count, 0)), |&trial| {
        recovered[usize::from(trial.is_applied)]
            .fetch_add(experiment.is_recovered_offline(trial)?.into(), Ordering::Relaxed);
        Ok(())
    })?;
    let recovered = recovered.map(AtomicUsize::into_inner);
    println!("of {count} patterns, {} are recovered unapplied and {} applied", recovered[0], recovered[1]);
    assert!(count < PATTERNS as u64 || recovered == [2401, 4096]);
    Ok(())
}

#[test]
fn a_sample_of_the_recovered_patterns_boots() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_4, Series::V3_7]), |&series| {
        let root = scratch()?;
        let mut experiment = Experiment::prepare(series, root.path())?;
        let count = sweep_size("ETCDFSCK_FAST_BOOTS", 1) as usize;
        for is_applied in [false, true] {
            let trials = Trial::sample(PATTERNS as u64, 577 * series as usize);
            trials
                .filter(|trial| trial.is_applied == is_applied && trial.lost() == 0)
                .take(count)
                .try_for_each(|trial| experiment.boot(trial))?;
        }
        Ok(())
    })
}
