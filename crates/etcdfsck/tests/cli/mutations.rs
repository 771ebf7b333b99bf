//! No bytes make `check` or `repair` crash. Tests run with overflow checks, so unchecked arithmetic shows too.

use etcdfsck_testkit::damage::{survey_backend, survey_log};
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Result, Series, files, for_each_case, sweep_size};

use crate::etcdfsck;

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
        assert!(repair.code == 0 || repair.stdout.contains("several voters"), "{verdict}\n{repair}");
        Ok(std::fs::remove_dir_all(dir)?)
    })
}
