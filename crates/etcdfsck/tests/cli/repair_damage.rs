//! Real etcd judges what `repair` makes of damaged directories of every series.

use std::path::Path;

use anyhow::ensure;
use etcdfsck_format::crc::differ_by_one_bit;
use etcdfsck_testkit::damage::Victim;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, KeyValue, Member, Result, Series, Served, files, for_each_case, programs, sweep_size};
use serde_json::Value;

use crate::check_damage::Case;
use crate::etcdfsck_json;
use crate::run::key_of;

#[test]
fn each_kind_of_damage_is_repaired_on_each_series() -> Result<()> {
    let with_bbolt = Series::V3_7.available();
    for_each_case(&Case::all(), |case| {
        let (fixture, _) = case.make()?;
        let outcome = repair_and_boot(&fixture, with_bbolt, None)?;
        // A sound backend holds every write of a cleanly stopped member, and so does a whole log.
        if !(case.purged && Damage::DB.contains(&case.kind)) {
            ensure!(outcome.differences.is_empty(), "a copy of everything survived, yet: {:?}", outcome.differences);
        }
        let may_lose_v2_keys = case.purged && case.kind == Damage::SnapsAllMissing && case.series < Series::V3_6;
        let needs_no_consent = matches!(case.kind, Damage::WalTornTail | Damage::WalFlipEntry | Damage::DbFlipValue)
            || Damage::SNAP.contains(&case.kind) && !may_lose_v2_keys
            || !case.purged && Damage::DB.contains(&case.kind) && case.kind != Damage::DbIndexTooHigh;
        ensure!(!needs_no_consent || outcome.losses.is_empty(), "it claims a loss: {:?}", outcome.losses);
        Ok(())
    })
}

#[test]
fn faults_in_several_files_are_repaired_or_their_loss_is_named() -> Result<()> {
    let (series, with_bbolt): (Vec<_>, _) = (Series::all_available().collect(), Series::V3_7.available());
    let seeds = 0..24 * sweep_size("ETCDFSCK_DAMAGE_ROUNDS", 1);
    let cases: Vec<_> = seeds.zip(series.iter().cycle()).collect();
    for_each_case(&cases, |&(seed, &series)| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let fixture = if rng.bool() { Fixture::purged_log(series) } else { Fixture::whole_log(series) }?;
        let spared = rng.usize(0..5);
        let groups: [&[Damage]; 3] = [&Damage::WAL, &Damage::SNAP, &Damage::DB];
        let hit = groups.iter().enumerate().filter(|(group, _)| *group != spared);
        let kinds: Vec<_> = hit.filter_map(|(_, kinds)| rng.choice(*kinds).copied()).collect();
        let mut victim = Victim::survey(&fixture.data_dir, seed)?;
        let harms = kinds.iter().map(|&kind| victim.suffer(kind)).collect::<Result<Vec<_>>>()?;

        let wiped = |some: &[Damage]| kinds.iter().any(|kind| some.contains(kind));
        if wiped(&[Damage::WalDirMissing, Damage::WalLastSegmentEmpty]) && wiped(&[Damage::DbMissing, Damage::DbEmpty])
        {
            let run = etcdfsck_json!("repair", fixture.data_dir, "--apply");
            ensure!(run.code == 1, "neither log nor backend is left, yet:\n{run}");
            return Ok(());
        }
        // A flipped value leaves no trace if its entry is destroyed as well.
        let is_log_cut =
            wiped(&Damage::WAL) && !wiped(&[Damage::WalTornTail, Damage::WalFlipEntry, Damage::WalFlipLength]);
        let traceless = harms.iter().find_map(|harm| harm.key.as_deref()).filter(|_| is_log_cut);
        repair_and_boot(&fixture, with_bbolt, traceless).map(drop).map_err(|error| error.context(format!("{harms:?}")))
    })
}

#[test]
fn a_healthy_directory_is_left_as_it_is() -> Result<()> {
    for series in Series::ALL {
        let fixture = Fixture::purged_log(series)?;
        changes_nothing(&fixture.data_dir)?;
        assert!(!fixture.beside("data.undo").exists());
    }
    Ok(())
}

struct Outcome {
    losses: Vec<Value>,
    /// Between what etcd serves now and what it served before the damage.
    differences: Vec<String>,
}

/// Repairs as an operator would, and holds the result to what every repair promises.
fn repair_and_boot(fixture: &Fixture, with_bbolt: bool, traceless: Option<&[u8]>) -> Result<Outcome> {
    let dir = &fixture.data_dir;
    let damaged = files::strict_fingerprint(dir)?;
    let plan = etcdfsck_json!("repair", dir);
    let needs_consent = plan.json()["refusal"] == "needs-accept-loss";
    ensure!(plan.code == i32::from(needs_consent), "no plan:\n{plan}");
    if needs_consent {
        let refused = etcdfsck_json!("repair", dir, "--apply");
        ensure!(refused.code == 1, "a loss without consent:\n{refused}");
    }
    ensure!(files::strict_fingerprint(dir)? == damaged, "a plan or a refusal touched the directory");

    let run = if needs_consent {
        etcdfsck_json!("repair", dir, "--apply", "--accept-loss")
    } else {
        etcdfsck_json!("repair", dir, "--apply")
    };
    ensure!(run.code == 0, "{run}");
    let losses = run.json()["losses"].as_array().cloned().unwrap_or_default();
    ensure!(losses.is_empty() != needs_consent, "the losses differ from the plan's:\n{run}");
    let check = etcdfsck_json!("check", dir);
    ensure!(check.code == 0 && check.target()["restart"] == "starts", "{run}\n{check}");
    changes_nothing(dir)?;
    if with_bbolt {
        programs::bbolt_check(&files::db(dir))?;
    }

    let member = Member::new(fixture.series, dir)?;
    let server = member.start().map_err(|error| error.context(run.to_string()))?;
    let served = Served::read(server.client())?;
    server.client().probe_write()?;
    server.stop()?;
    let check = etcdfsck_json!("check", dir);
    ensure!(check.code == 0, "after etcd has run:\n{run}\n{check}");

    let differences = served.differences(&fixture.served);
    // A flip in a key's name makes a second key differ, by one bit.
    let is_traceless = |key: &[u8]| traceless.is_some_and(|hit| hit == key || differ_by_one_bit(hit, key));
    let mut keys = served.differing_keys(&fixture.served);
    let all_keys = keys.len();
    keys.retain(|key| !is_traceless(key));
    let is_explained = differences.is_empty() || !losses.is_empty() || keys.is_empty() && all_keys > 0;
    ensure!(is_explained, "a silent loss: {differences:?}\n{run}");
    for key in keys {
        let (was, is) = (fixture.served.key(key), served.key(key));
        let shape = |row: &KeyValue| (row.create_revision, row.mod_revision, row.version, row.lease, row.value.len());
        ensure!(
            is_named(&losses, key, was.map(|row| row.mod_revision)),
            "{} was {:?} and is {:?}, which no loss names\n{run}",
            key.escape_ascii(),
            was.map(shape),
            is.map(shape)
        );
    }
    Ok(Outcome { losses, differences })
}

/// `revision` is where the key was last put; `None` if it was deleted and has come back.
pub fn is_named(losses: &[Value], key: &[u8], revision: Option<i64>) -> bool {
    losses.iter().any(|loss| {
        let list = |field: &str| loss[field].as_array().map_or(&[][..], Vec::as_slice);
        let covers = |range: &Value| {
            revision.is_none() || (range["first"].as_i64()..=range["last"].as_i64()).contains(&revision)
        };
        let is_recounted = list("recounted_keys").iter().any(|named| key_of(named) == key);
        list("keys").iter().any(|named| key_of(named) == key) || list("revisions").iter().any(covers) || is_recounted
    })
}

fn changes_nothing(dir: &Path) -> Result<()> {
    let before = files::strict_fingerprint(dir)?;
    let run = etcdfsck_json!("repair", dir, "--apply");
    ensure!(run.code == 0 && run.json()["applied"] == false, "there should be nothing to repair:\n{run}");
    ensure!(files::strict_fingerprint(dir)? == before, "a run with nothing to do touched the directory");
    Ok(())
}

#[test]
fn rows_cut_off_from_the_tree_outlive_the_loss_of_their_entries() -> Result<()> {
    if !Series::V3_3.available() {
        return Ok(());
    }
    let fixture = Fixture::whole_log(Series::V3_3)?;
    let mut victim = Victim::survey(&fixture.data_dir, 7)?;
    victim.suffer(Damage::WalLostTail)?;
    victim.suffer(Damage::DbZeroBranch)?;
    assert_eq!(repair_and_boot(&fixture, false, None)?.differences, [""; 0]);
    Ok(())
}
