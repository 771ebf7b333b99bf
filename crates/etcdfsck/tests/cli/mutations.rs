//! No bytes make `check` or `repair` crash, or lose data unnoticed. Tests run with overflow checks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use etcdfsck_model::Member;
use etcdfsck_source::Files;
use etcdfsck_testkit::damage::{BackendSurvey, StoredRow, survey_backend, survey_log};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{KeyValue, Result, Series, Served, files, for_each_case, sweep_size};

use crate::repair_damage::is_named;
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn extreme_numbers_in_any_structure_are_findings() -> Result<()> {
    let fixture = Fixture::whole_log(Series::V3_5)?;
    let (backend, records) = (survey_backend(&files::db(&fixture.data_dir))?, survey_log(&fixture.data_dir)?);
    let seeds: Vec<u64> = (0..sweep_size("ETCDFSCK_MUTATIONS", 40)).collect();
    for_each_case(&seeds, |&seed| {
        let (dir, mut random) = (fixture.beside(&format!("mutant-{seed}")), fastrand::Rng::with_seed(seed));
        files::sparse_copy(&fixture.data_dir, &dir)?;
        let (db, segment) = (files::db(&dir), files::segments(&dir)?.remove(0));
        for _ in 0..random.usize(1..6) {
            let (file, offset) = match random.u8(..5) {
                0 => (&db, random.choice(&backend.reachable).unwrap() * 4096 + random.u64(..96)),
                1 => (&db, backend.meta.root * 4096 + random.u64(..2048)),
                2 => (&db, random.choice(&backend.rows).unwrap().key_bytes.start - random.u64(..20)),
                3 => (&db, random.choice(&backend.rows).unwrap().key_bytes.end + random.u64(..8)),
                _ => (&segment, random.choice(&records).unwrap().frame.start + random.u64(..24)),
            };
            let byte = *random.choice(&[0, 1, 2, 0x7f, 0x80, 0xff]).unwrap();
            files::overwrite(file, offset, &vec![byte; random.usize(1..=8)])?;
        }
        let verdict = etcdfsck!("check", dir);
        assert!(verdict.code < 2, "{verdict}");
        let repair = etcdfsck!("repair", dir, "--apply", "--accept-loss", "--no-undo");
        assert!(repair.code == 0 || repair.stdout.contains("several voting members"), "{verdict}\n{repair}");
        Ok(std::fs::remove_dir_all(dir)?)
    })
}

#[test]
fn random_damage_is_mended_or_its_loss_is_named() -> Result<()> {
    let mut originals = Vec::new();
    for series in Series::ALL {
        for (fixture, is_purged) in [(Fixture::whole_log(series)?, false), (Fixture::purged_log(series)?, true)] {
            originals.push((survey_backend(&files::db(&fixture.data_dir))?, fixture, is_purged));
        }
    }
    let seeds: Vec<u64> = (0..3 * sweep_size("ETCDFSCK_MUTATIONS", 40)).collect();
    for_each_case(&seeds, |&seed| {
        let (survey, fixture, is_purged) = &originals[seed as usize % originals.len()];
        let (dir, mut random) = (fixture.beside(&format!("mutant-{seed}")), fastrand::Rng::with_seed(seed));
        files::sparse_copy(&fixture.data_dir, &dir)?;
        let harms = (0..random.usize(1..=4)).map(|_| Harm::inflict(&dir, &mut random)).collect::<Result<Vec<_>>>()?;
        let lacks_entries =
            *is_purged || harms.iter().any(|harm| harm.file.extension().is_some_and(|end| end == "wal"));
        let in_backend = harms.iter().filter(|harm| harm.file.ends_with("db") && lacks_entries);
        let traceless = Traceless::of(survey, &in_backend.map(|harm| harm.bytes.clone()).collect::<Vec<_>>());

        let check = etcdfsck_json!("check", dir);
        let repair = etcdfsck_json!("repair", dir, "--apply", "--accept-loss", "--no-undo");
        let judge = || {
            ensure!(check.code == 1 || check.code == 0 && repair.json()["losses"][0].is_null(), "{check}");
            ensure!(repair.code == 0, "it is not repaired");
            require_original_or_named_loss(&dir, &fixture.served, &repair, &traceless)
        };
        judge().map_err(|error| error.context(format!("{} {harms:?}\n{repair}", fixture.series)))?;
        Ok(std::fs::remove_dir_all(dir)?)
    })
}

#[derive(Debug)]
struct Harm {
    file: PathBuf,
    /// Those that now hold something else. None for a truncation, which always shows.
    bytes: Range<u64>,
    #[expect(dead_code, reason = "shown when a case fails")]
    what: String,
}

impl Harm {
    fn inflict(dir: &Path, random: &mut fastrand::Rng) -> Result<Self> {
        let file = match random.u8(..8) {
            0..4 => files::db(dir),
            4..7 => files::segments(dir)?.remove(0),
            _ => random.choice(files::snaps(dir)?).unwrap(),
        };
        let old = files::read_written(&file)?;
        let (at, sectors) = (random.usize(..old.len().max(1)), 512 << random.usize(..6));
        let noise =
            |random: &mut fastrand::Rng, length| std::iter::repeat_with(|| random.u8(..)).take(length).collect();
        let (what, at, mut new): (_, _, Vec<u8>) = match random.u8(..11) {
            0 | 1 => ("a flipped bit", at, old.get(at).map(|byte| byte ^ 1 << random.u8(..8)).into_iter().collect()),
            2 | 3 => ("random bytes", at, noise(random, sectors / 256)),
            4..7 => ("zeroed sectors", at / 512 * 512, vec![0; sectors]),
            7 | 8 => ("random sectors", at / 512 * 512, noise(random, sectors)),
            9 => (
                "a misdirected block",
                at / 4096 * 4096,
                old.chunks(4096).nth(random.usize(..32)).unwrap_or(&[]).to_vec(),
            ),
            _ => {
                files::truncate(&file, at as u64)?;
                return Ok(Self { file, bytes: 0..0, what: format!("cut at {at}") });
            }
        };
        new.truncate(old.len() - at);
        files::overwrite(&file, at as u64, &new)?;
        Ok(Self { file, bytes: at as u64..(at + new.len()) as u64, what: what.into() })
    }
}

/// What bbolt, which has no checksums, lets change without a trace once the log has lost the entry that wrote it.
#[derive(Default)]
pub struct Traceless<'a> {
    rows: Vec<&'a StoredRow>,
    /// Leases, users and roles.
    has_records: bool,
}

impl<'a> Traceless<'a> {
    /// Only the two ends of an overwritten range can lie in something that still decodes.
    pub fn of(survey: &'a BackendSurvey, overwritten: &[Range<u64>]) -> Self {
        const LEASE_FIELD: u64 = 11;
        let ends: Vec<u64> = overwritten
            .iter()
            .filter(|bytes| !bytes.is_empty())
            .flat_map(|bytes| [bytes.start, bytes.end - 1])
            .collect();
        let is_hit = |row: &&StoredRow| {
            ends.iter().any(|end| {
                (row.key_bytes.start..row.key_bytes.end.max(row.value_bytes.end) + LEASE_FIELD).contains(end)
            })
        };
        let rows: Vec<_> = survey.rows.iter().filter(is_hit).collect();
        let holds_records = |page: u64| survey.reachable.contains(&page) && !survey.leaves().contains(&page);
        Self { rows, has_records: ends.iter().any(|end| holds_records(end / 4096)) }
    }
}

/// After `repair`, the directory must pass `check`, and serve what the real server served or what a loss explains.
pub fn require_original_or_named_loss(dir: &Path, served: &Served, repair: &Run, traceless: &Traceless) -> Result<()> {
    let check = etcdfsck_json!("check", dir);
    ensure!(check.code == 0 && check.target()["restart"] == "starts", "{check}");
    let losses = repair.json()["losses"].as_array().cloned().unwrap_or_default();
    let files = Files::open(dir, None)?;
    let member = Member::read(&files);
    let state = member.served();
    let keys = state.keys.live().map(|row| KeyValue {
        key: row.key.to_vec(),
        value: row.value.to_vec(),
        create_revision: row.create_revision,
        mod_revision: row.mod_revision,
        version: row.version,
        lease: row.lease,
    });
    let mut now = Served { keys: keys.collect(), ..served.clone() };
    now.keys.sort_by(|left, right| left.key.cmp(&right.key));
    for key in now.differing_keys(served) {
        let [was, is] = [served, &now].map(|side| side.key(key).map(|row| row.mod_revision));
        // A changed name makes a new key of the same revision.
        let is_traceless = traceless.rows.iter().any(|row| row.key == key || Some(row.revision) == is);
        let name = key.escape_ascii();
        ensure!(
            is_traceless || is_named(&losses, key, was),
            "no loss names {name}, once of revision {was:?}, now {is:?}"
        );
    }
    if losses.is_empty() {
        ensure!(state.keys.revision() == served.revision, "the revision is now {}", state.keys.revision());
    }
    if losses.is_empty() && !traceless.has_records {
        let leases: BTreeSet<i64> = state.leases.keys().copied().collect();
        ensure!(served.leases.as_ref().is_none_or(|served| *served == leases), "the leases differ");
        ensure!(state.auth.users.keys().eq(served.users.keys().map(String::as_bytes)), "the users differ");
        ensure!(state.auth.roles.keys().eq(served.roles.keys().map(String::as_bytes)), "the roles differ");
    }
    Ok(())
}
