//! What etcd would do with these files: its own gates, in its own order. The first that fails hides the rest.

mod backend;
mod defects;
mod freelist;
mod members;
mod versions;
mod wal;

use etcdfsck_format::request::Topic;
use etcdfsck_model::{End, Member, Version};
use etcdfsck_source::Kind;

use crate::catalogue::directory;
use crate::{Finding, Findings, Restart, passes};

pub(crate) struct Facts<'f, 'a> {
    pub member: &'f Member<'a>,
    /// The backend holds something other than what was written.
    pub serves_wrong_data: bool,
    pub undecodable: &'f [u64],
    /// A peer has seen it removed.
    pub is_removed: bool,
    pub allow_empty: bool,
}

#[derive(Debug)]
pub(crate) struct Prediction {
    pub restart: Restart,
    pub message: Option<String>,
}

/// What etcd logs, again and again, while it has no leader.
const NEVER_SERVES: &str = "failed to publish local member to cluster through raft";

/// A gate passes, or ends the start with a prediction.
type Gate<T = ()> = Result<T, Prediction>;

fn refuses<T>(message: impl Into<String>) -> Gate<T> {
    Err(Prediction { restart: Restart::Refuses, message: Some(message.into()) })
}

fn wrong_data(message: impl Into<String>) -> Gate {
    Err(Prediction { restart: Restart::WrongData, message: Some(message.into()) })
}

fn unknown(message: Option<&str>) -> Gate {
    Err(Prediction { restart: Restart::Unknown, message: message.map(str::to_owned) })
}

/// The verdict, with findings for what stops this release in particular.
pub(crate) fn judge(
    facts: &Facts<'_, '_>,
    version: Version,
    patch_is_assumed: bool,
    findings: &mut Findings,
) -> Prediction {
    let prediction = predict(facts, version, findings);
    if patch_is_assumed {
        findings.extend(older_release_that_differs(facts, version, prediction.restart, findings));
    }
    prediction
}

fn older_release_that_differs(
    facts: &Facts<'_, '_>,
    version: Version,
    restart: Restart,
    findings: &Findings,
) -> Option<Finding> {
    let member = facts.member;
    let is_troubled = member.log.faults().next().is_some()
        || !member.backend.page_faults.is_empty()
        || findings.has(&crate::catalogue::log::SNAP_UNCONFIRMED);
    if !is_troubled && !defects::is_in_rare_state(member) {
        return None;
    }
    for patch in (0..version.patch).rev() {
        let older = Version { patch, ..version };
        // These fail on almost any directory, so they would hide the releases that differ on this one.
        if older.refuses_loose_directory_mode() || older.refuses_purged_log() || older.forgets_permissions_at_start() {
            continue;
        }
        let outcome = match predict(facts, older, &mut Findings::default()).restart {
            other if other == restart => continue,
            Restart::Refuses => "refuse to start",
            Restart::WrongData => "start with wrong data",
            Restart::Starts | Restart::Unknown => "start",
        };
        let message = format!("etcd {older} would {outcome}; pass --etcd-version to check your exact release");
        return Some(Finding::new(&directory::PATCH_RELEASE, message));
    }
    None
}

fn predict(facts: &Facts<'_, '_>, version: Version, findings: &mut Findings) -> Prediction {
    let passed = match facts.member.files.kind {
        Kind::DataDir => start_member(facts, version, findings),
        Kind::Db | Kind::Backup | Kind::Endpoint => restore(facts, version, findings),
        Kind::Empty if facts.allow_empty => Ok(()),
        Kind::Empty => wrong_data("it creates a new, empty cluster"),
        Kind::Proxy if version.has_v2_store() => Ok(()),
        Kind::Proxy => refuses("v2 http proxy has already been deprecated"),
        Kind::Wal | Kind::Snap => unknown(None),
    };
    passed.err().unwrap_or(Prediction { restart: Restart::Starts, message: None })
}

fn start_member(facts: &Facts<'_, '_>, version: Version, findings: &mut Findings) -> Gate {
    let (member, files) = (facts.member, facts.member.files);
    if files.has_proxy_directory() {
        return refuses("both member and proxy directories exist");
    }
    if version.refuses_loose_directory_mode() && !passes::directory::loose_directories(files).is_empty() {
        return refuses("exist without desired file permission");
    }
    backend::open(member, version, findings)?;
    if files.segments.is_empty() {
        return bootstrap(member, version);
    }
    let snapshot = wal::choose_snapshot(member, version, findings)?;
    backend::recover(member, version, snapshot.index)?;
    defects::received_backend(member, version, findings)?;
    let read = wal::read_from(member, version, &snapshot, findings)?;
    backend::load_members(member, version)?;
    // Both name all that they find, so that one check lists all the work before an upgrade.
    let admitted = versions::admit(member, version, &snapshot, findings);
    let replayed = members::replay(member, version, &snapshot, findings);
    worse(admitted, replayed.and_then(|()| take_part(facts, version, &snapshot, &read, findings)))
}

/// From the first entry that it applies to the first client that it serves.
fn take_part(
    facts: &Facts<'_, '_>,
    version: Version,
    snapshot: &wal::Start,
    read: &wal::Reading,
    findings: &mut Findings,
) -> Gate {
    apply(facts, snapshot.index)?;
    if facts.member.is_outcast() || facts.is_removed {
        return refuses("the member has been permanently removed from the cluster");
    }
    rejoin(facts, version, read)?;
    members::elect(facts.member)?;
    run(facts, version, findings)
}

/// Harm that a start would do comes to nothing if a later gate stops it.
fn worse(earlier: Gate, later: Gate) -> Gate {
    match (earlier, later) {
        (Err(harm), Err(stop)) if harm.restart != Restart::Refuses && stop.restart == Restart::Refuses => Err(stop),
        (Err(doubt), Err(harm)) if doubt.restart == Restart::Unknown => Err(harm),
        (earlier, later) => earlier.and(later),
    }
}

/// A backend alone. It shows nothing of the v2 store, which decides whether its member can go from 3.5 to 3.6.
fn restore(facts: &Facts<'_, '_>, version: Version, findings: &mut Findings) -> Gate {
    backend::open(facts.member, version, findings)?;
    versions::admit_backend(facts.member, version, findings)?;
    run(facts, version, findings)?;
    if version.has_v2_store() || !facts.member.version.has_v2_store() {
        return Ok(());
    }
    let message = format!("A snapshot does not show whether v2 data stops etcd {version}");
    findings.push(Finding::new(&directory::V2_UNKNOWN, message));
    unknown(None)
}

/// etcd decodes every entry after its snapshot, and looks for a request in those that the backend has not applied.
fn apply(facts: &Facts<'_, '_>, snapshot_index: u64) -> Gate {
    let member = facts.member;
    let replayed =
        facts.undecodable.iter().filter(|index| **index > snapshot_index && **index <= member.last_to_apply());
    for logged in replayed.filter_map(|index| member.log.entry(*index)) {
        if logged.request().is_err() || logged.topic == Topic::Cluster {
            return refuses("unmarshal should never fail");
        } else if logged.index > member.backend.records.consistent_index {
            return refuses("not implemented");
        }
    }
    Ok(())
}

/// Without a log etcd starts anew, whatever else is there.
fn bootstrap(member: &Member<'_>, version: Version) -> Gate {
    let files = member.files;
    if version.takes_any_file_for_a_log() && files.others.iter().any(|path| path.parent() == Some(&files.wal_dir)) {
        return refuses("wal: file not found");
    }
    if member.cluster.membership.members.len() > 1 {
        return refuses("member has already been bootstrapped");
    }
    skip_entries(member.backend.records.consistent_index.saturating_sub(1), version)?;
    wrong_data("it creates a new cluster next to the remaining files")
}

/// What becomes of a member whose log, as etcd reads it, ends earlier than it once did.
fn rejoin(facts: &Facts<'_, '_>, version: Version, read: &wal::Reading) -> Gate {
    let member = facts.member;
    let applied = member.backend.records.consistent_index;
    let end = member.log_end();
    if !member.is_sole_voter() {
        let acknowledged = member.log.state.commit.max(applied);
        return match end {
            End::IndexTooHigh => wrong_data(format!("it skips every entry up to {applied}")),
            _ if member.may_have_outrun_log() => serve(facts).and(unknown(None)),
            _ if read.last < acknowledged => {
                refuses(format!("tocommit({acknowledged}) is out of range [lastIndex({})]", read.last))
            }
            _ => Ok(()),
        };
    }
    skip_entries(applied.saturating_sub(read.last), version)?;
    let mut dropped = member.log.entries(applied.max(read.last).saturating_add(1)..=member.log.last_index());
    if !matches!(end, End::Torn { .. }) && dropped.any(|logged| logged.topic != Topic::Nothing) {
        return wrong_data(format!("it drops the entries after {}", read.last));
    }
    Ok(())
}

/// A sole voter reuses the indexes that its backend counts as applied, and those entries are skipped.
fn skip_entries(excess: u64, version: Version) -> Gate {
    // A start uses up two indexes by itself. From 3.6 its announcement is skipped too, and repeated every few seconds.
    match (excess, version.has_v2_store()) {
        (0..=2, true) | (0..=3, false) => Ok(()),
        (_, true) => wrong_data(format!("it silently drops the next {excess} entries")),
        (_, false) => refuses(NEVER_SERVES),
    }
}

/// What clients get from an etcd that has come up.
fn run(facts: &Facts<'_, '_>, version: Version, findings: &mut Findings) -> Gate {
    freelist::run(&facts.member.backend)?;
    serve(facts)?;
    defects::load_backend(facts.member, version, findings)
}

fn serve(facts: &Facts<'_, '_>) -> Gate {
    if facts.serves_wrong_data { wrong_data("it serves the damaged db as it is") } else { Ok(()) }
}
