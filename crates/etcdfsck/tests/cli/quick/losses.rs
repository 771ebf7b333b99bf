//! A snapshot records a wrong plan as readily as a right one, so each plan is also held to what etcd served.

use anyhow::{Context, ensure};
use etcdfsck_testkit::{Result, for_each_case, sweep_size};

use super::cases::Case;
use crate::etcdfsck_json;
use crate::mutations::{Traceless, require_original_or_named_loss};

#[test]
fn every_repair_gives_what_was_served_or_names_the_loss() -> Result<()> {
    let cases = Case::all()?;
    let mut trials = Vec::new();
    for round in 0..sweep_size("ETCDFSCK_DAMAGE_ROUNDS", 1) {
        trials.extend(cases.iter().filter(|case| case.damage.is_some()).map(|case| (case, round)));
    }
    for_each_case(&trials, |&(case, round)| {
        let scene = case.make_for_round(round)?;
        let fixture = scene.recorded.as_ref().context("only recordings are damaged")?;
        let repair = etcdfsck_json!("repair", scene.data_dir, "--apply", "--accept-loss", "--no-undo");
        if repair.code != 0 {
            // One of several voters may need the others.
            ensure!(fixture.peers.is_some() && repair.json()["refusal"].is_string(), "{repair}");
            return Ok(());
        }
        require_original_or_named_loss(&scene.data_dir, &fixture.served, &repair, &Traceless::default())
            .with_context(|| repair.to_string())
    })
}
