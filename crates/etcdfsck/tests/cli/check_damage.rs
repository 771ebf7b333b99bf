//! Damage to directories of every series gets the verdict that the real server shows.

use anyhow::ensure;
use etcdfsck_testkit::damage::Harm;
use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Result, Series, Verdict, files, for_each_case, sweep_size};
use serde_json::Value;

use crate::etcdfsck_json;
use crate::run::{Run, key_of};
use crate::start::Release;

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
    for_each_case(&Case::all(), |case| hold_verdict(case, case.series.into()))
}

#[test]
fn verdicts_match_other_patch_releases() -> Result<()> {
    let mut cases = Vec::new();
    for case in Case::all() {
        let releases = Release::patches().filter(|release| release.series == case.series);
        // Each gets damage of its own, and the first of a series the log that the series' own release does not.
        for (release, turn) in releases.zip(1..) {
            let purged = case.purged != (turn % 2 == 1);
            cases.push((Case { purged, seed: case.seed + 1000 * turn, ..case }, release));
        }
    }
    for_each_case(&cases, |(case, release)| hold_verdict(case, *release))
}

fn hold_verdict(case: &Case, release: Release) -> Result<()> {
    let (fixture, harm) = case.make()?;
    let before = files::strict_fingerprint(&fixture.data_dir)?;
    let run = etcdfsck_json!("check", fixture.data_dir, "--etcd-version", release.name()?);
    ensure!(files::strict_fingerprint(&fixture.data_dir)? == before, "check touched its input");

    let truth = release.boot(&fixture.data_dir)?.judge(&fixture.served);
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
}

/// Whether a finding has a code that fits the damage, and names the key if a single row was hit.
fn is_located(run: &Run, harm: &Harm) -> bool {
    let codes = codes_for(harm.kind);
    run.findings().iter().any(|finding| {
        let fits = codes.iter().any(|code| finding["code"] == *code);
        fits && harm.key.as_ref().is_none_or(|key| names_key(finding, key))
    })
}

fn names_key(finding: &Value, key: &[u8]) -> bool {
    finding["evidence"]["keys"].as_array().into_iter().flatten().any(|named| key_of(named) == key)
}

/// The codes of which `check` must give one. Where there are several, it depends on the spot that was hit.
fn codes_for(kind: Damage) -> &'static [&'static str] {
    match kind {
        Damage::WalTornTail => &["wal-torn-tail"],
        Damage::WalFlipEntry => &["wal-checksum"],
        Damage::WalFlipLength | Damage::WalTruncated => &["wal-unreadable"],
        // The block may begin inside a record or at its length word.
        Damage::WalZeroBlock => &["wal-checksum", "wal-unreadable"],
        Damage::WalLostTail => &["wal-entries-lost"],
        Damage::WalLastSegmentEmpty => &["wal-segment-empty"],
        Damage::WalDirMissing => &["wal-missing"],
        Damage::SnapFlip | Damage::SnapEmpty => &["snap-damaged"],
        Damage::SnapMissing | Damage::SnapsAllMissing => &["snap-missing"],
        Damage::DbMissing | Damage::DbEmpty => &["db-missing"],
        Damage::DbTruncated => &["db-truncated"],
        Damage::DbNewerMetaZeroed | Damage::DbBothMetasZeroed => &["db-meta"],
        Damage::DbZeroLeaf | Damage::DbZeroBranch | Damage::DbMisplacedLeaf => &["db-page"],
        // An overflow page has no header, so only the rows on it show the garbage.
        Damage::DbGarbagePage => &["db-page", "db-row", "db-row-differs"],
        Damage::DbFlipValue | Damage::DbFlipKey => &["db-row-differs"],
        Damage::DbIndexTooHigh => &["db-consistent-index"],
        Damage::DbRolledBack => &["db-behind-snapshot"],
    }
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
