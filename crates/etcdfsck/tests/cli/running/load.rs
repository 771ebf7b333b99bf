//! Healthy members that do all they can to look damaged: no check may find anything, and etcd must not notice.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{scope, sleep};
use std::time::Duration;

use etcdfsck_testkit::{Result, Series, Workload, files, sweep_size};

use super::{Secured, current_series, text};
use crate::run::Run;

#[derive(Debug, Default)]
struct Load {
    is_over: AtomicBool,
    writes: AtomicUsize,
    compactions: AtomicUsize,
    defragmentations: AtomicUsize,
}

impl Load {
    /// A request may time out on a loaded machine, so only successes are counted.
    fn repeat(&self, pause: u64, counter: &AtomicUsize, mut step: impl FnMut() -> Result<()>) {
        while !self.is_over.load(Relaxed) {
            counter.fetch_add(usize::from(step().is_ok()), Relaxed);
            sleep(Duration::from_millis(pause));
        }
    }
}

struct EndsLoad<'a>(&'a Load);

impl Drop for EndsLoad<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

#[test]
fn no_false_alarm_under_writes_compaction_defragmentation_and_cuts() -> Result<()> {
    current_series().into_iter().try_for_each(under_load)
}

/// Of any severity, but for the true note that a compaction is under way.
fn remarks(run: &Run) -> Vec<String> {
    let codes = ["error", "warning", "note"].into_iter().flat_map(|severity| run.codes(severity));
    codes.filter(|code| code != "db-compaction-unfinished").collect()
}

fn under_load(series: Series) -> Result<()> {
    let flags = ["--snapshot-count=40", "--max-wals=2", "--max-snapshots=2", "--election-timeout=5000"];
    let secured = Secured::start(series, 3, &flags)?;
    let (cluster, load) = (&secured.cluster, &Load::default());
    cluster.settle()?;
    let logged_before = [0, 1, 2].map(|index| cluster.server(index).log().len());
    let cuts = || -> Result<u64> {
        let last = files::segments(&secured.dir(0))?.pop().unwrap();
        Ok(u64::from_str_radix(&text(&last).rsplit('/').next().unwrap()[..16], 16)?)
    };

    let (mut live, mut whole) = (0, 0);
    scope(|threads| -> Result<()> {
        let _ends = EndsLoad(load);
        let mut workload = Workload::new(7);
        threads.spawn(move || load.repeat(2, &load.writes, || workload.run(cluster.client(0), 1)));
        threads
            .spawn(|| load.repeat(40, &load.writes, || cluster.client(1).put("/bulk", vec![b'x'; 400_000]).map(drop)));
        threads.spawn(|| {
            load.repeat(300, &load.compactions, || cluster.client(2).compact(cluster.client(2).revision()? - 5))
        });
        let mut turns = (0..3).cycle();
        threads.spawn(move || {
            load.repeat(700, &load.defragmentations, || cluster.client(turns.next().unwrap()).defragment())
        });

        let wanted = sweep_size("ETCDFSCK_LIVE_CHECKS", 12);
        let has_met_all = || -> Result<bool> {
            Ok(cuts()? > 0 && load.compactions.load(Relaxed) > 1 && load.defragmentations.load(Relaxed) > 2)
        };
        while live < wanted || !has_met_all()? {
            let dir = secured.dir(live as usize % 3);
            let run = secured.run(&["check", text(&dir), "--live", "--fail-on", "warning", "-w", "json"]).exits(0);
            let target = run.target();
            assert!(target["running"] == true && target["restart"] == "starts" && remarks(&run).is_empty(), "{run}");
            live += 1;
            if live % 6 == 0 {
                // Compacting three times a second can leave no common revision, and the report then says so.
                let run = secured.check_cluster(&["-w", "json"]).exits(0);
                assert!(remarks(&run).iter().all(|code| code == "member-uncompared"), "{run}");
                assert_eq!(run.json()["clusters"][0]["common_revision"].is_null(), !remarks(&run).is_empty(), "{run}");
                whole += 1;
            }
        }
        Ok(())
    })?;
    println!("{series:?}: {live} with --live, {whole} with --cluster, {} cuts, {load:?}", cuts()?);

    for (index, start) in logged_before.into_iter().enumerate() {
        let log = cluster.server(index).log();
        let is_error = |line: &&str| {
            ["error", "fatal", "panic"].iter().any(|level| line.contains(&format!("\"level\":\"{level}\"")))
        };
        assert_eq!(log[start..].lines().find(is_error), None);
    }
    Ok(())
}
