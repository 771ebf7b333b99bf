//! Both ways on every request that etcd logs: a healthy directory is clean, and its log alone gives it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use etcdfsck_format::schema::{Downgrade, Permission};
use etcdfsck_model::Member;
use etcdfsck_source::Files;
use etcdfsck_testkit::whole_api::{self, Remains};
use etcdfsck_testkit::{Result, Served, encode, files, for_each_case, sweep_size};

use super::rows_at;
use crate::etcdfsck_json;
use crate::run::Run;

#[test]
fn healthy_directories_are_clean_and_their_logs_give_them_back() -> Result<()> {
    let first = sweep_size("ETCDFSCK_API_FIRST_LIFE", 0);
    let lives: Vec<_> = (first..first + sweep_size("ETCDFSCK_API_LIVES", 7)).collect();
    let directories = AtomicUsize::new(0);
    let judge = |remains: &Remains<'_>| {
        directories.fetch_add(1, Ordering::Relaxed);
        is_clean(remains).context("check")?;
        is_given_back(remains)
    };
    let outcome = for_each_case(&lives, |life| whole_api::live(*life, &judge));
    println!("{} directories of {} lives", directories.into_inner(), lives.len());
    outcome
}

fn is_clean(remains: &Remains<'_>) -> Result<()> {
    let (dir, release) = (&remains.member.data_dir, remains.member.release()?);
    for run in [etcdfsck_json!("check", dir), etcdfsck_json!("check", dir, "--etcd-version", release)] {
        let doubts_the_rows = run.codes("warning").iter().any(|code| code.starts_with("db-"));
        ensure!(run.code == 0 && run.target()["restart"] == "starts" && !doubts_the_rows, "a false alarm\n{run}");
    }
    Ok(())
}

fn is_given_back(remains: &Remains<'_>) -> Result<()> {
    let dir = &remains.member.data_dir;
    let downgrade = stored_downgrade(dir)?;
    // A learner that caught up by the leader's snapshot has no entries from before it.
    let has_whole_log = Member::read(&Files::open(dir, None)?).log.entry(1).is_some();
    fs::rename(files::db(dir), dir.with_extension("db"))?;

    // Without the patch release some requests may go the other way, and then the plan has to say so.
    let (guessed, restored) = (dir.with_extension("guessed"), dir.with_extension("restored"));
    let run = match remains.number % 3 {
        0 if remains.is_alone => Some((
            etcdfsck_json!("restore", remains.backup, "--replay", dir, "--out", restored, "--accept-loss"),
            restored,
        )),
        1 if has_whole_log && !remains.is_restored => {
            Some((etcdfsck_json!("repair", dir, "--out", guessed, "--accept-loss"), guessed))
        }
        _ => None,
    };
    if let Some((run, out)) = run {
        ensure!(run.code == 0, "{run}");
        let has_named_it = loss_kinds(&run).iter().any(|kind| kind == "refused-requests");
        let difference = holds(&out, remains.served).err();
        ensure!(difference.is_none() || has_named_it, "an unnamed difference: {difference:?}\n{run}");
    }

    let mut command = crate::run::command();
    command.arg("repair").arg(dir).args(["--apply", "--accept-loss", "--format", "json"]);
    command.args(["--etcd-version", &remains.member.release()?]);
    if remains.is_restored {
        command.arg("--from").arg(remains.backup);
    } else if !has_whole_log {
        command.arg("--from").arg(remains.founder.context("the founder's log is not whole")?);
    }
    let run = Run::of(&mut command);
    ensure!(run.code == 0 && loss_kinds(&run).iter().all(|kind| kind == "refused-requests"), "{run}");
    holds(dir, remains.served).with_context(|| format!("the rebuild\n{run}"))?;
    ensure!(stored_downgrade(dir)? == downgrade, "the rebuild lacks {downgrade:?}");
    has_the_voters(dir, &remains.voters)?;
    if remains.is_alone && remains.number % 5 == 4 {
        let server = etcdfsck_testkit::Member::new(remains.member.series, dir)?.like(&remains.member).start()?;
        let differences = Served::read(server.client())?.differences(remains.served);
        ensure!(differences.is_empty(), "etcd serves the rebuild with {differences:?}");
        ensure!(server.raft_voters()? == remains.voters, "raft has other voters after the rebuild");
    }
    Ok(())
}

fn loss_kinds(run: &Run) -> Vec<String> {
    let outcome = run.json();
    let losses = outcome["losses"].as_array().into_iter().flatten();
    losses.map(|loss| loss["kind"].as_str().unwrap_or_default().to_owned()).collect()
}

fn stored_downgrade(dir: &Path) -> Result<Option<Downgrade>> {
    Ok(Member::read(&Files::open(dir, None)?).served().downgrade)
}

fn has_the_voters(dir: &Path, voters: &BTreeSet<u64>) -> Result<()> {
    let files = Files::open(dir, None)?;
    let member = Member::read(&files);
    ensure!(member.cluster.conf_state.voters.iter().eq(voters), "{:?}, not {voters:?}", member.cluster.conf_state);
    let in_backend: BTreeSet<_> = member.backend_membership().voters().collect();
    ensure!(!member.version.trusts_backend_membership() || in_backend == *voters, "the backend has {in_backend:?}");
    Ok(())
}

/// Fails unless the directory has the keys, leases, users, roles and alarms that the server had.
fn holds(dir: &Path, served: &Served) -> Result<()> {
    let files = Files::open(dir, None)?;
    let member = Member::read(&files);
    let state = member.served();
    let text = |name: &Vec<u8>| String::from_utf8_lossy(name).into_owned();
    let mut own = Served {
        revision: state.keys.revision(),
        keys: rows_at(&state, i64::MAX),
        leases: Some(state.leases.keys().copied().collect()),
        hash_kv: None,
        auth_enabled: state.auth.enabled,
        users: BTreeMap::new(),
        roles: BTreeMap::new(),
        alarms: served.alarms.clone(),
    };
    for user in state.auth.users.values() {
        own.users.insert(text(&user.name), user.roles.iter().map(text).collect());
    }
    for role in state.auth.roles.values() {
        own.roles.insert(text(&role.name), role.permissions.iter().map(describe).collect());
    }
    // From 3.5 etcd reports a fixed permission for this role.
    if let (Some(own), Some(theirs)) = (own.roles.get_mut("root"), served.roles.get("root")) {
        own.clone_from(theirs);
    }
    let differences = own.differences(served);
    ensure!(differences.is_empty(), "{differences:?}");
    ensure!(state.alarms.len() == served.alarms.len(), "the alarms are {:?}", state.alarms);
    Ok(())
}

fn describe(permission: &Permission) -> String {
    let access = ["READ", "WRITE", "READWRITE"][permission.access as usize];
    format!("{access} {} {}", encode(&permission.key), encode(&permission.range_end))
}
