//! A snapshot records a wrong plan as readily as a right one, so each plan is also held to what etcd served.

use anyhow::{Context, ensure};
use etcdfsck_testkit::damage::survey_backend;
use etcdfsck_testkit::fixtures::Shape;
use etcdfsck_testkit::{Damage, Result, files, for_each_case, sweep_size};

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
        let scene = case.make_undamaged()?;
        let survey = survey_backend(&files::db(&scene.data_dir))?;
        let harm = case.damage.context("no damage")?.apply(&scene.data_dir, case.seed() ^ round)?;
        let fixture = scene.recorded.as_ref().context("only recordings are damaged")?;
        let repair = etcdfsck_json!("repair", scene.data_dir, "--apply", "--accept-loss", "--no-undo");
        if repair.code != 0 {
            // One of several voters may need the others.
            ensure!(fixture.peers.is_some() && repair.json()["refusal"].is_string(), "{repair}");
            return Ok(());
        }
        // The page may lie within a long value of which no entry is left.
        let is_purged = case.recording.is_some_and(|recording| recording.shape != Shape::WholeLog);
        let garbage = harm.offset.filter(|_| harm.kind == Damage::DbGarbagePage && is_purged);
        let overwritten = Vec::from_iter(garbage.map(|start| start..start + survey.meta.geometry.page_size as u64));
        let traceless = Traceless::of(&survey, &overwritten);
        require_original_or_named_loss(&scene.data_dir, &fixture.served, &repair, &traceless)
            .with_context(|| repair.to_string())
    })
}
