//! Damage to directories of every series gets the verdict that the real server shows.

use anyhow::ensure;
use etcdfsck_testkit::damage::Harm;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Member, Result, Series, Verdict, files, for_each_case, sweep_size};

use crate::etcdfsck_json;
use crate::run::{Run, key_of};

/// One kind of damage to a recorded directory.
#[derive(Debug)]
pub struct Case {
    pub series: Series,
    pub kind: Damage,
    pub purged: bool,
    seed: u64,
}

impl Case {
    /// Each kind on each series; neighbouring series take turns with a whole and a purged log.
    pub fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for round in 0..sweep_size("ETCDFSCK_DAMAGE_ROUNDS", 1) {
            for series in Series::all_available() {
                let seed = round * Series::ALL.len() as u64 + series as u64;
                let purged = (round + series as u64) % 2 == 1;
                cases.extend(Damage::all().map(|kind| Self { series, kind, purged, seed }));
            }
        }
        cases
    }

    pub fn make(&self) -> Result<(Fixture, Harm)> {
        let fixture = if self.purged { Fixture::purged_log(self.series) } else { Fixture::whole_log(self.series) }?;
        let harm = self.kind.apply(&fixture.data_dir, self.seed << 8 | self.kind as u64)?;
        Ok((fixture, harm))
    }
}

#[test]
fn verdicts_match_the_real_server() -> Result<()> {
    for_each_case(&Case::all(), |case| {
        let (fixture, harm) = case.make()?;
        let before = files::strict_fingerprint(&fixture.data_dir)?;
        let run = etcdfsck_json!("check", fixture.data_dir, "--etcd-version", case.series.release()?);
        ensure!(files::strict_fingerprint(&fixture.data_dir)? == before, "check touched its input");

        let truth = Member::new(case.series, &fixture.data_dir)?.boot()?.judge(&fixture.served);
        let predicted = run.target()["restart"].take();
        // Without HashKV, 3.2 cannot show that older revisions are wrong.
        let unseen = case.series == Series::V3_2 && truth == Verdict::Starts && Damage::DB.contains(&case.kind);
        ensure!(predicted == truth.name() || unseen && predicted == "wrong-data", "{harm:?}: etcd: {truth:?}\n{run}");
        if truth != Verdict::Starts {
            ensure!(run.code == 1, "{harm:?} is missed\n{run}");
        }
        let is_never_read =
            case.series == Series::V3_7 && matches!(case.kind, Damage::SnapMissing | Damage::SnapsAllMissing);
        ensure!(is_never_read || is_located(&run, &harm), "no finding leads to {harm:?}\n{run}");
        Ok(())
    })
}

/// Whether a finding is about the damaged kind of file, and names the key if a single row was hit.
fn is_located(run: &Run, harm: &Harm) -> bool {
    let findings = run.findings();
    if let Some(key) = &harm.key {
        let mut named = findings.iter().filter_map(|finding| finding["evidence"]["keys"].as_array()).flatten();
        return named.any(|named| key_of(named) == *key);
    }
    let prefixes: &[&str] = match harm.kind {
        // An index beyond the log and a log that ends early look alike.
        Damage::DbIndexTooHigh | Damage::WalLostTail => &["db-consistent-index", "wal-entries-lost"],
        kind if Damage::WAL.contains(&kind) => &["wal-"],
        kind if Damage::SNAP.contains(&kind) => &["snap-"],
        _ => &["db-"],
    };
    let mut codes = findings.iter().filter_map(|finding| finding["code"].as_str());
    codes.any(|code| prefixes.iter().any(|prefix| code.starts_with(prefix)))
}

#[test]
fn a_torn_tail_is_no_error_but_a_lost_one_is() -> Result<()> {
    for series in Series::ALL {
        for (kind, status) in [(Damage::WalTornTail, 0), (Damage::WalLostTail, 1)] {
            let fixture = Fixture::whole_log(series)?;
            kind.apply(&fixture.data_dir, 1)?;
            etcdfsck_json!("check", fixture.data_dir).exits(status);
        }
    }
    Ok(())
}
