//! A quick set of simulated outages. `docs/simulator.md` has the method, and the command for a long run.

use std::path::Path;
use std::thread::available_parallelism;

use anyhow::ensure;
use etcdfsck_testkit::fixtures::unpack;
use etcdfsck_testkit::simulator::{Campaign, LifeName, Selection, Tool, fast_scratch};
use etcdfsck_testkit::{Result, sweep_size};

/// A restore, three members, a purged log, and a shrink. The third writes plainly, the others as Kubernetes does.
const LIVES: [&str; 4] = ["3.4-1", "3.5-3", "3.6-4", "3.7-5"];

fn run(lives_dir: &Path, selection: Selection) -> Result<()> {
    let campaign = Campaign {
        tool: Tool::new(Path::new(env!("CARGO_BIN_EXE_etcdfsck")))?,
        lives_dir: lives_dir.to_owned(),
        selection,
        boot_every: 20,
        jobs: available_parallelism()?.get(),
    };
    let report = campaign.run(|_| {})?;
    ensure!(report.failures.is_empty(), "{}\n\n{report}", report.failures.join("\n"));
    Ok(())
}

/// No two recordings have the same bytes, so only kept ones make a failure repeat.
#[test]
fn no_outage_ends_in_an_unnamed_or_avoidable_loss() -> Result<()> {
    let count = sweep_size("ETCDFSCK_SIMULATED_CASES", 50).try_into()?;
    for name in LIVES {
        let life: LifeName = name.parse()?;
        if life.series.available() {
            let recorded = unpack(&format!("lives/{name}.tar.xz"))?;
            run(recorded.path(), Selection { lives: vec![life], count, ..Selection::default() })?;
        }
    }
    Ok(())
}

#[test]
fn a_new_life_raises_no_alarm_wherever_it_is_killed() -> Result<()> {
    let life: LifeName = "3.6-5".parse()?;
    if !life.series.available() {
        return Ok(());
    }
    let words = vec!["killed".to_owned()];
    run(fast_scratch()?.path(), Selection { lives: vec![life], words, count: 12, ..Selection::default() })
}
