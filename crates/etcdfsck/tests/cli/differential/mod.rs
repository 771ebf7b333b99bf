//! The model and `check` against real servers that have lived through seeded random workloads.

mod refusals;
mod rules;
mod whole_api;

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, ensure};
use etcdfsck_model::Member;
use etcdfsck_model::backend::{History, Records};
use etcdfsck_model::replay::{Origin, Replay, State, StoredState};
use etcdfsck_source::Files;
use etcdfsck_testkit::scenario::{self, Specimen};
use etcdfsck_testkit::{Client, KeyValue, Result, Series, Served, Workload, files, for_each_case, scratch, sweep_size};

use crate::etcdfsck_json;

/// The workload begins its longer values with this many random hex digits.
const TAG: usize = 16;

/// Each seed gives eight directories of each series.
fn seeds() -> Vec<(Series, u64)> {
    let seeds = 0..sweep_size("ETCDFSCK_DIFFERENTIAL_SEEDS", 1);
    seeds.flat_map(|seed| Series::all_available().map(move |series| (series, seed))).collect()
}

/// Here the backend is no guide: everything comes from the log.
#[test]
fn replay_from_nothing_gives_what_the_server_serves() -> Result<()> {
    for_each_case(&seeds(), |&(series, seed)| {
        let root = scratch()?;
        let server = etcdfsck_testkit::Member::new(series, root.path().join("data"))?.start()?;
        Workload::new(seed << 8 | series as u64).run_eventful(server.client(), 500)?;
        let copy = root.path().join("copy");
        files::sparse_copy(&server.member().data_dir, &copy)?;

        let files = Files::open(&copy, None)?;
        let log = Member::read(&files).log;
        let (history, records) =
            (History::new(Vec::new()), Records { consistent_index: log.last_index(), ..Records::default() });
        let version = series.release()?.parse()?;
        let stored =
            StoredState { history: &history, records: &records, version, has_holes: true, follows_drift: false };
        let replay = Replay::from(&log, stored, Origin::Beginning);
        compare_with_server(&replay.state, server.client())
    })
}

#[test]
fn healthy_directories_are_clean_and_modelled_exactly() -> Result<()> {
    let tally = Mutex::new(Tally::default());
    let judge = |specimen: &Specimen<'_>| {
        let outcome = examine(specimen);
        let mut tally = tally.lock().expect("no judge panics");
        tally.directories += 1;
        match outcome {
            Ok(coverage) => tally.purged.extend(coverage),
            Err(error) => tally.failures.push(format!("{}: {error:#}", specimen.story.join(", "))),
        }
        Ok(())
    };
    let cases: Vec<_> =
        seeds().into_iter().flat_map(|(series, seed)| [1, 3].map(|voters| (series, seed, voters))).collect();
    let lives = for_each_case(&cases, |&(series, seed, voters)| match voters {
        1 => scenario::sole_voter(series, seed, &judge),
        _ => scenario::three_voters(series, seed, &judge),
    });
    let mut tally = tally.into_inner()?;
    tally.failures.extend(lives.err().map(|error| error.to_string()));
    println!("{tally}");
    ensure!(tally.failures.is_empty(), "{}", tally.failures.join("\n\n"));
    let total = tally.total();
    ensure!(total.verified * 100 >= total.logged * 99, "too few rows are verified: {tally}");
    Ok(())
}

/// Gives the coverage if the log is purged.
fn examine(specimen: &Specimen<'_>) -> Result<Option<Coverage>> {
    let (dir, server) = (specimen.data_dir, specimen.restarted);
    let release = server.series().release()?;
    for run in [etcdfsck_json!("check", dir), etcdfsck_json!("check", dir, "--etcd-version", release)] {
        ensure!(run.code == 0 && run.target()["restart"] == "starts", "a false alarm\n{run}");
    }
    let files = Files::open(dir, None)?;
    let mut member = Member::read(&files);
    let coverage = coverage(&member, dir)?;
    member.version = release.parse()?;
    let state = member.served();
    if specimen.sole_voter { compare_with_server(&state, server) } else { compare_with_history(&state, server) }
        .with_context(|| dir.display().to_string())?;
    Ok(coverage)
}

fn compare_with_server(state: &State<'_>, server: &Client) -> Result<()> {
    let served = Served::read(server)?;
    ensure!(state.keys.revision() == served.revision, "revision {}, not {}", state.keys.revision(), served.revision);
    let leases: BTreeSet<_> = state.leases.keys().copied().collect();
    ensure!(served.leases.as_ref().is_none_or(|own| *own == leases), "leases {leases:?}, not {:?}", served.leases);
    let text = |name: &Vec<u8>| String::from_utf8_lossy(name).into_owned();
    let users =
        state.auth.users.values().map(|user| (text(&user.name), user.roles.iter().map(text).collect())).collect();
    ensure!(served.users == users, "users {users:?}, not {:?}", served.users);
    ensure!(state.auth.roles.keys().map(text).eq(served.roles.into_keys()), "the roles differ");
    ensure!(
        (state.auth.enabled, state.alarms.len()) == (served.auth_enabled, served.alarms.len()),
        "auth or alarms differ"
    );
    if let Some(own) = served.hash_kv {
        ensure!(
            own.compact_revision.max(0) == state.keys.compacted(),
            "compacted at {}: {own:?}",
            state.keys.compacted()
        );
    }
    compare_with_history(state, server)
}

/// The server may have gone on since.
fn compare_with_history(state: &State<'_>, server: &Client) -> Result<()> {
    let (revision, compacted) = (state.keys.revision(), state.keys.compacted());
    // HashKV covers every row; 3.2 lacks it, so some older revisions are read as well.
    for at in [revision, compacted.max(1).midpoint(revision), compacted.max(1)] {
        let served = match server.keys_at(at) {
            Err(error) if format!("{error:#}").contains("compacted") => return Ok(()),
            served => served?,
        };
        let rows = rows_at(state, at);
        let odd = rows.iter().chain(&served).find(|row| !rows.contains(row) || !served.contains(row));
        ensure!(rows == served, "at revision {at}, {:?} differs", odd.map(|row| row.key.escape_ascii().to_string()));
    }
    if server.series() >= Series::V3_3 {
        // An explicit revision can be answered from a cache of compaction hashes.
        let own = server.hash_kv(if server.revision()? == revision { 0 } else { revision })?;
        let hash = state.keys.hash_kv(revision);
        ensure!(own.compact_revision.max(0) != compacted || hash == Some(own.hash), "HashKV {hash:?}, not {own:?}");
    }
    Ok(())
}

fn rows_at(state: &State<'_>, revision: i64) -> Vec<KeyValue> {
    let rows = state.keys.range_at(etcdfsck_format::mvcc::KeyRange::ALL, revision).map(|row| KeyValue {
        key: row.key.to_vec(),
        value: row.value.to_vec(),
        create_revision: row.create_revision,
        mod_revision: row.mod_revision,
        version: row.version,
        lease: row.lease,
    });
    rows.collect()
}

#[derive(Clone, Copy, Default)]
struct Coverage {
    /// Rows whose entry is still in the log.
    logged: usize,
    verified: usize,
}

/// Finds the oldest row whose value stands in the log's bytes, without the replay's help. All later rows are logged.
fn coverage(member: &Member<'_>, dir: &Path) -> Result<Option<Coverage>> {
    if !matches!(&member.log.runs()[..], [run] if *run.start() > 1) {
        return Ok(None);
    }
    let log = files::segments(dir)?.iter().map(|segment| files::read_written(segment)).collect::<Result<Vec<_>>>()?;
    let digits = log.iter().flat_map(|segment| segment.split(|byte| !byte.is_ascii_hexdigit()));
    let tags: HashSet<_> = digits.filter_map(<[u8]>::last_chunk::<TAG>).collect();
    let (history, replay) = (&member.backend.history, member.replay());
    let is_tagged = |&position: &usize| history.row(position).value.first_chunk().is_some_and(|tag| tags.contains(tag));
    let Some(oldest) = (0..history.rows().len()).find(is_tagged) else { return Ok(None) };
    let logged = oldest..history.rows().len();
    let unverified: Vec<_> = logged.clone().filter(|&row| !replay.verified.contains(row)).collect();
    if unverified.len() > 3 {
        let revisions: Vec<_> = unverified.iter().map(|&row| history.row(row).revision.to_string()).collect();
        let Records { scheduled_compaction: scheduled, finished_compaction: finished, .. } = member.backend.records;
        println!(
            "{}: from {:?}, compaction {finished:?} to {scheduled:?}, unverified {revisions:?}",
            dir.display(),
            replay.origin
        );
    }
    Ok(Some(Coverage { logged: logged.len(), verified: logged.filter(|&row| replay.verified.contains(row)).count() }))
}

#[derive(Default)]
struct Tally {
    directories: usize,
    purged: Vec<Coverage>,
    failures: Vec<String>,
}

impl Tally {
    fn total(&self) -> Coverage {
        let sum = |count: fn(&Coverage) -> usize| self.purged.iter().map(count).sum();
        Coverage { logged: sum(|one| one.logged), verified: sum(|one| one.verified) }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Coverage { logged, verified } = self.total();
        let lowest =
            self.purged.iter().map(|one| 100.0 * one.verified as f64 / one.logged as f64).fold(100.0, f64::min);
        writeln!(formatter, "{} directories, {} failed", self.directories, self.failures.len())?;
        let purged = self.purged.len();
        write!(
            formatter,
            "{purged} with a purged log: {verified} of {logged} logged rows verified, at least {lowest:.1}% in each"
        )
    }
}
