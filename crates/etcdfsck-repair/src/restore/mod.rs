//! `restore`: a new data directory for one member of a new cluster, from a backup and whatever came after it.

mod damaged;
mod founding;
mod moment;
mod roll;
mod source;
mod volume;
mod words;

use std::collections::BTreeSet;
use std::path::Path;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::moment::{Resolved, namespaces_being_deleted};
use etcdfsck_check::words::count;
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::raft::{HardState, Identity};
use etcdfsck_format::schema::Lease;
use etcdfsck_model::Member;
use etcdfsck_model::backend::{Arena, Backend};
use etcdfsck_model::cluster::{Cluster, Membership};
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_model::salvage::Salvaged;
use etcdfsck_source::Files;

pub use self::founding::{Founding, Names};
pub use self::roll::roll_for_reading;
use self::source::Source;
pub(crate) use self::source::verify as verify_source;
pub use self::volume::OnVolume;
pub(crate) use self::words::uncommitted_note;
use self::words::{refuse, stops_short};
use crate::build::{Contents, Rebase};
use crate::error::{Error, Result};
use crate::files::{self, tree};
use crate::layout::{Layout, Place};
use crate::outcome::{Made, Outcome};
use crate::plan::{Change, Plan};
use crate::refusal::{Refusal, RefusalKind};
use crate::supervisor::{Supervisor, gardener_needs_bump};
use crate::verify::verify;
use crate::write::edits::Content;
use crate::write::{Applied, create};

pub struct Order<'a> {
    pub backup: &'a Path,
    pub out: &'a Path,
    pub skip_hash_check: bool,
    /// Also marks the new revision compacted. 0 for no bump.
    pub bump_revision: i64,
    /// A data directory or WAL directory whose log goes on from the backup.
    pub replay: Option<&'a Path>,
    /// Whether etcd may be running on that.
    pub is_replay_live: bool,
    /// The configuration file that named the members, if one did.
    pub members_from: Option<&'a Path>,
    pub revision: Option<i64>,
    /// Instead of `revision`. It accepts nothing that naming a revision does.
    pub time: Option<&'a jiff::ZonedDateTime>,
    /// In seconds, for leases that keys name but that the backup does not hold.
    pub lease_ttl: i64,
    /// Whether a damaged backup may be salvaged, and a replay may refuse what no backend confirms.
    pub accept_loss: bool,
}

/// What `out` is.
pub enum Target<'a> {
    /// A directory that is missing or empty.
    New {
        founding: Founding,
        wal_dir: Option<&'a Path>,
    },
    Volume(Box<OnVolume>),
}

pub struct Restored {
    pub outcome: Outcome,
    /// Of the new member. For a volume that takes the backup, so it is `None` after a refusal.
    pub identity: Option<Identity>,
    /// What the time of the order came to; `None` after a refusal.
    pub at: Option<Resolved>,
}

struct Written {
    made: Made,
    identity: Identity,
    applied: Applied,
}

/// Verifies, builds, checks the result and only then lets it appear. After an error nothing is left.
pub fn restore(order: &Order<'_>, target: Target<'_>) -> Result<Restored> {
    let mut identity = if let Target::New { founding, .. } = &target { Some(founding.identity) } else { None };
    let (mut account, mut applied, mut at) = (Plan::default(), None, None);
    let made = write(order, target, &mut account, &mut at).map(|written| {
        (identity, applied) = (Some(written.identity), Some(written.applied));
        written.made
    });
    let outcome = Outcome::of_new("restore", order.backup, order.out, &mut account, made)?;
    let at = at.filter(|_| outcome.refusal.is_none());
    Ok(Restored { outcome: Outcome { applied, ..outcome }, identity, at })
}

/// The steps and notes go into `account`, and what a time comes to into `at`.
fn write(order: &Order<'_>, target: Target<'_>, account: &mut Plan<'_>, at: &mut Option<Resolved>) -> Result<Written> {
    let mut source = Source::open(order.backup, order.revision, order.skip_hash_check)?;
    if source.newest.is_some() && order.replay.is_some() {
        return Err(Error::unusable(
            order.backup,
            "deltas cannot be combined with a WAL; with --replay, name a full snapshot",
        ));
    }
    let open = if order.is_replay_live { Files::open_live } else { Files::open };
    let old_files = order.replay.map(|path| require_log(open(path, None)?)).transpose()?;
    let old = old_files.as_ref().map(Diagnosis::of);
    *at = order.time.map(|time| moment::resolve(order, time, &mut source, old.as_ref())).transpose()?;
    let revision = order.revision.or(at.as_ref().map(|at| at.revision));
    let (backup, arena, blank) = (Member::read(&source.files), Arena::default(), Backend::empty(&[]));
    let salvaged =
        source.damage.as_ref().map(|damage| damaged::salvage(order, &backup, damage, &arena, account)).transpose()?;
    let mut plan = Plan { steps: source.steps.clone(), ..Plan::default() };
    plan.steps.extend(at.as_ref().map(|at| format!("{at}.")));

    let mut state = salvaged.as_ref().map_or_else(|| backup.served(), |salvaged| salvaged.state(backup.version));
    let dangling = missing_leases(&state);
    state.keys.apply_deltas(&source.changes);
    if let Some(old) = &old {
        if let Some(doubt) = roll::forward(&mut state, &backup, old, revision, &mut plan)? {
            // Naming the revision is how the operator accepts this.
            if order.revision.is_none() {
                let advice = format!("To replay it anyway, use --rev {}.", state.keys.revision());
                return Err(Error::Refused(
                    Refusal::unrepairable(doubt).instead("Use a newer backup.").instead(advice),
                ));
            }
            plan.note(doubt);
        }
        account.losses.append(&mut plan.losses);
        require_consent(order, account)?;
    } else if revision.is_none() {
        plan.notes.extend(uncommitted_note(&backup));
    }
    if let Some(revision) = revision.filter(|revision| *revision != state.keys.revision()) {
        let logger = old.as_ref().map_or(&backup, |old| &old.member);
        state.keys = match relive(logger, &blank, &state.keys, revision) {
            Some(keys) => keys,
            None => rewind(&backup, &state.keys, revision)?,
        };
        plan.step(format!("Went back to revision {revision}. Leases, users and alarms are those of the backup."));
    }
    if revision.is_some() {
        let (keys, prefixes) = (&state.keys, state.keys.kubernetes_prefixes());
        let namespaces = keys.live_where(|key| prefixes.parse(key).is_some_and(|key| key.is_namespace()));
        plan.notes.extend(namespaces_being_deleted(namespaces, keys, &prefixes));
    }
    revive_leases(&mut state, &dangling, order.lease_ttl, &mut plan);

    let mut contents = Contents::of(&backup.backend);
    if let Some(Salvaged { base, .. }) = &salvaged {
        (contents.records, contents.carried) = (base.records.clone(), base.buckets.clone());
    }
    contents.advance_to(state, old.as_ref().map_or(&backup, |old| &old.member));
    plan.steps.extend(contents.convert_byte_order());
    if let Target::Volume(volume) = &target {
        volume.require_consent(&contents.keys, order.accept_loss, account)?;
    }
    bump(&mut contents, order.bump_revision, &mut plan)?;
    let may_be_behind_gardener = source
        .newest
        .map_or(Supervisor::of(order.out) == Supervisor::Gardener, |newest| contents.keys.revision() < newest);
    if order.bump_revision == 0 && may_be_behind_gardener {
        plan.note(gardener_needs_bump("--bump-revision 1000000000 --mark-compacted"));
    }
    for alarm in contents.records.alarms.iter().map(|alarm| alarm.name()).collect::<BTreeSet<_>>() {
        plan.note(format!("The {alarm} alarm is restored too: etcd refuses writes until `etcdctl alarm disarm`."));
    }
    let made = Made { revision: contents.keys.revision(), keys: contents.keys.count() };
    let (founding, wal_dir) = match target {
        Target::New { founding, wal_dir } => (founding, wal_dir),
        Target::Volume(volume) => return volume.write(contents, &backup, made, plan, account),
    };
    found_cluster(contents, &backup, &founding, &mut plan);
    let (named, voters) = (founding.membership.members.len(), backup.backend_membership().voters().count());
    if let Some(file) = order.members_from.filter(|_| named < voters) {
        // kubeadm writes there only the members that had joined by then.
        plan.note(format!(
            "{} names {named} of the backup's {voters} voting members, so the other hosts' files would create separate \
             clusters. Restore each member with the same --initial-cluster, or add the others to this cluster as new \
             members.",
            file.display()
        ));
    } else if named > 1 {
        plan.note("Restore each other member with the same flags, but with its own --name and peer URLs.");
    }
    account.steps.append(&mut plan.steps);
    account.notes.append(&mut plan.notes);
    match wal_dir {
        Some(wal_dir) => create_with_separate_wal(plan, order.out, wal_dir)?,
        None => drop(create(plan.changes, order.out, &|staged| verify(staged, false))?),
    }
    Ok(Written { made, identity: founding.identity, applied: Applied::default() })
}

/// Naming the revision accepts the replay too: the operator has then chosen its result.
fn require_consent(order: &Order<'_>, account: &Plan<'_>) -> Result<()> {
    if account.losses.is_empty() || order.accept_loss || order.revision.is_some() {
        return Ok(());
    }
    let refusal =
        Refusal::new(RefusalKind::NeedsAcceptLoss, "The replay refuses requests that etcd may have accepted.")
            .instead("Name the whole data directory with --replay, if it still has its db. Or use a newer backup.")
            .instead("To restore without those requests, add --accept-loss.");
    Err(Error::Refused(refusal))
}

fn require_log(files: Files) -> Result<Files> {
    let path = &files.name;
    if files.segments.is_empty() {
        return Err(Error::unusable(path, "holds no WAL; if etcd ran with --wal-dir, name that directory"));
    }
    if let Some(damage) = files.container_damage() {
        return Err(refuse(format!("{} is damaged, so the end of its WAL is not known. {damage}.", path.display())));
    }
    Ok(files)
}

/// The keys at a revision that is compacted in `keys`, made again from a log that goes back to the cluster's birth.
///
/// A purged log tells most of them too, but a restore must have all.
fn relive<'a>(
    logger: &'a Member<'a>,
    blank: &'a Backend<'a>,
    keys: &Keyspace<'a>,
    revision: i64,
) -> Option<Keyspace<'a>> {
    if revision >= keys.compacted() || !logger.has_log_from_birth() {
        return None;
    }
    let (mut state, mut earlier) = (State::of(blank, logger.version), None);
    state.act_as_writer_of(&logger.log);
    for logged in logger.log.entries_after(0, logger.last_to_apply()) {
        if state.keys.revision() == revision && earlier.is_none() {
            earlier = Some(state.keys.clone());
        }
        if state.keys.revision() >= keys.revision() {
            break;
        }
        state.apply(&logged);
    }
    // Only the way on to the present shows that each entry did here what it did then.
    earlier.filter(|_| state.keys.range(KeyRange::ALL).eq(keys.range(KeyRange::ALL)))
}

/// The keys at an earlier revision, from the history that the backup holds.
fn rewind<'a>(backup: &'a Member<'a>, keys: &Keyspace<'a>, revision: i64) -> Result<Keyspace<'a>> {
    let (newest, oldest) = (keys.revision(), keys.compacted());
    if revision > newest {
        return Err(stops_short(format!("The data ends at revision {newest}, before {revision}."), newest));
    }
    if revision < oldest {
        return Err(refuse(format!(
            "Revision {revision} is compacted: the backup goes back to {oldest}. Use an older backup, with --replay if \
             it ends before revision {revision}."
        )));
    }
    let mut earlier = Keyspace::new(&backup.backend.history, revision.min(backup.backend.revision()), oldest);
    // A data directory's newest revisions may be only in its log.
    for (row, index) in keys.written().iter().take_while(|(row, _)| row.revision.main <= revision) {
        earlier.write(&[*row], *index);
    }
    if earlier.rows().last().map_or(1, |row| row.revision.main).max(oldest) != revision {
        return Err(refuse(format!("The backup's history skips revision {revision}.")));
    }
    Ok(earlier)
}

fn missing_leases(state: &State<'_>) -> BTreeSet<i64> {
    state.keys.live().map(|row| row.lease).filter(|id| *id != 0 && !state.leases.contains_key(id)).collect()
}

/// Without its lease a key would never expire. Those that were `dangling` in the backup itself stay as they were.
fn revive_leases(state: &mut State<'_>, dangling: &BTreeSet<i64>, ttl: i64, plan: &mut Plan<'_>) {
    let missing = &missing_leases(state) - dangling;
    state.leases.extend(missing.iter().map(|&id| (id, Lease { id, ttl, remaining_ttl: 0 })));
    if !missing.is_empty() {
        let leases = count(missing.len(), "lease");
        plan.step(format!(
            "Recreated {leases} that keys use but the backup does not have, with a TTL of {ttl} seconds."
        ));
    }
}

fn bump(contents: &mut Contents<'_>, by: i64, plan: &mut Plan<'_>) -> Result<()> {
    if by > 0 {
        // etcd needs room to count on from there.
        let raised = contents.keys.revision().checked_add(by).filter(|raised| *raised < i64::MAX / 2);
        let raised = raised.ok_or_else(|| refuse("--bump-revision is too large."))?;
        contents.bump_revision(by);
        plan.step(format!("Raised the revision to {raised} and marked it compacted."));
    } else if contents.keys.is_kubernetes() {
        plan.note(
            "This is a Kubernetes store, and its revision goes back, so the controllers' caches may be newer than the \
             data. Restart all controllers, including the kubelets, or restore with --bump-revision 1000000000 \
             --mark-compacted.",
        );
    }
    Ok(())
}

/// As upstream does: the log begins with a snapshot in term 1, at an index equal to the number of members.
fn found_cluster<'a>(mut contents: Contents<'a>, backup: &Member<'_>, founding: &Founding, plan: &mut Plan<'a>) {
    let Founding { identity, name, membership } = founding;
    let index = membership.members.len() as u64;
    let records = &mut contents.records;
    records.membership = Membership { cluster_version: records.membership.cluster_version, ..membership.clone() };
    records.consistent_index = index;
    records.term = records.term.map(|_| 1);
    records.conf_state = records.term.map(|_| membership.conf_state());

    let mut cluster = Cluster::from_membership(index, membership.clone());
    if backup.cluster.store.has_custom_content() {
        cluster.store = backup.cluster_at(backup.last_to_apply()).unwrap_or_else(|| backup.cluster.clone()).store;
        plan.step(format!("Kept the v2 store, with {}.", count(cluster.store.keys().count(), "key")));
    }
    let state = HardState { term: 1, vote: membership.voters().next().unwrap_or(0), commit: index };
    contents.put_into(plan);
    Rebase { identity: *identity, cluster, term: 1, state, entries: Vec::new(), version: backup.version }
        .put_into(plan, None);
    let (member, cluster, size) = (identity.member_id, identity.cluster_id, count(index, "member"));
    plan.step(format!("Wrote member {name} ({member:x}) of cluster {cluster:x}, which has {size}."));
}

/// The log goes first: etcd refuses a log without its backend, but would start afresh on a backend without its log.
fn create_with_separate_wal(mut plan: Plan<'_>, out: &Path, wal_dir: &Path) -> Result<()> {
    let (wal_dir, data_dir) = (files::resolve(wal_dir)?, files::resolve(out)?);
    if wal_dir == data_dir.join("member/wal") {
        return create(plan.changes, out, &|staged| verify(staged, false)).map(drop);
    }
    if data_dir.starts_with(&wal_dir) || wal_dir.starts_with(&data_dir) {
        return Err(Error::unusable(&wal_dir, "must not be inside the data directory, and must not contain it"));
    }
    etcdfsck_source::interrupt::defer();
    let mut made = files::missing_dirs(&wal_dir)?;
    files::create_private_dirs(&wal_dir)?;
    let _lock = crate::locks::exclude_other_runs(&wal_dir)?;
    if files::children(&wal_dir)?.iter().any(|path| !path.ends_with("lost+found")) {
        return Err(Error::unusable(&wal_dir, "already exists; name a new or an empty directory"));
    }
    let mut build = || {
        for change in plan.changes.extract_if(.., |change| matches!(change, Change::Put { place: Place::Wal(_), .. })) {
            if let Change::Put { place: Place::Wal(name), size, produce } = change {
                let path = wal_dir.join(name);
                made.push(path.clone());
                Content::Produced { size, produce }.write(&path, &path)?;
            }
        }
        create(std::mem::take(&mut plan.changes), out, &|staged| {
            verify(&Layout::new(staged.data(), Some(&wal_dir)).map_err(|error| error.to_string())?, false)
        })
    };
    let result = build().map(drop).map_err(Error::full_disk_as_refusal);
    for path in made.iter().rev().filter(|_| result.is_err()) {
        // The first error is the one to report.
        let _ = if path.is_dir() { files::remove_dir_if_empty(path) } else { tree::remove(path) };
    }
    result
}
