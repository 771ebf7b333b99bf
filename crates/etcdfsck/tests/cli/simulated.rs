//! A quick set of simulated outages. `docs/simulator.md` has the method, and the command for a long run.

use std::path::Path;
use std::thread::available_parallelism;

use etcdfsck_testkit::simulator::{Campaign, LifeName, Selection, Tool, fast_scratch};
use etcdfsck_testkit::{Result, sweep_size};

/// A restore, three members, a purged log, and a shrink. The third writes plainly, the others as Kubernetes does.
const LIVES: [&str; 4] = ["3.4-1", "3.5-3", "3.6-4", "3.7-5"];

#[test]
fn no_outage_ends_in_an_unnamed_or_avoidable_loss() -> Result<()> {
    let mut lives = Vec::new();
    for name in LIVES {
        let life: LifeName = name.parse()?;
        if life.series.available() {
            lives.push(life);
        }
    }
    if lives.is_empty() {
        return Ok(());
    }
    let scratch = fast_scratch()?;
    let count = sweep_size("ETCDFSCK_SIMULATED_CASES", 200).try_into()?;
    let campaign = Campaign {
        tool: Tool::new(Path::new(env!("CARGO_BIN_EXE_etcdfsck")))?,
        lives_dir: scratch.path().to_owned(),
        selection: Selection { lives, count, ..Selection::default() },
        boot_every: 20,
        jobs: available_parallelism()?.get(),
    };
    let report = campaign.run(|_| {})?;
    if !report.failures.is_empty() {
        // No two recordings have the same bytes, so only these lives repeat the failures.
        let kept = scratch.keep();
        panic!("{}\n\n{report}\n\nThe lives are kept in {}", report.failures.join("\n"), kept.display());
    }
    Ok(())
}
