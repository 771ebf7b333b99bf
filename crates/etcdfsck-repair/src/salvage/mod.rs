//! Brings a damaged member back from whichever copies survive.
//!
//! The backend is settled first, and the log is then made to fit it. Anything that cannot be shown to be as it was
//! becomes a loss.

mod adopt;
mod backend;
mod case;
mod correct;
mod dissent;
mod draft;
mod log;
mod peers;
mod rebuild;
mod snaps;
mod sources;

use etcdfsck_check::catalogue::{Tool, log::WAL_ENTRIES_CUT};
use etcdfsck_check::words::{count, shell_path};
use etcdfsck_check::{Advice, Diagnosis};
use etcdfsck_model::Member;
use etcdfsck_source::Kind;

pub(crate) use self::case::Options;
pub use self::case::Workspace;
use self::case::{Account, Case, unsafe_for_voter};
pub(crate) use self::draft::Draft;
pub use self::sources::with_uncut_log;
use crate::build::{Rebase, mark_break};
use crate::key_counts::KeyCounts;
use crate::loss::{Loss, LossKind};
use crate::plan::{Plan, Voters};
use crate::refusal::{Refusal, RefusalKind};

/// What OpenShift adds to the revision when it restores: more than a busy cluster writes in months.
const KUBERNETES_BUMP: i64 = 1_000_000_000;
const RESTORE: &str = "If no member has data worth keeping: restore a backup on each member with `etcdfsck restore`.";

pub(crate) fn plan<'a>(diagnosis: &'a Diagnosis<'a>, options: Options, workspace: &'a Workspace) -> Plan<'a> {
    if diagnosis.member.files.kind != Kind::DataDir {
        return Plan::default();
    }
    let case = Case::open(diagnosis, options, workspace);
    let mut plan = Plan { voters: Voters::of(case.member), ..Plan::default() };
    if let Err(refusal) = fill(&case, &mut plan) {
        plan.changes.clear();
        plan.refusal = Some(refusal);
    }
    if plan.voters == Voters::Several && case.member.version.has_backend() {
        plan = peers::improve_on(&case, plan);
    }
    plan.refusal = plan.refusal.map(|refusal| with_ways_on(&case, refusal));
    plan.before_accepting = Some(try_another_copy(diagnosis));
    plan
}

/// The log and, if it has to change, the backend of a damaged member whose peers are gone for good.
pub(crate) fn as_last_survivor<'a>(
    diagnosis: &'a Diagnosis<'a>,
    workspace: &'a Workspace,
    plan: &mut Plan<'a>,
) -> Result<(Rebase<'a>, Option<Draft<'a>>), Refusal> {
    let (case, mut account) = (Case::open(diagnosis, Options::default(), workspace), Account::default());
    let mut draft = recover_backend(&case, &mut account);
    log::name_lost_end(&case, case.applied(draft.as_ref()), &mut account);
    if let Some(by) = bump_after(&case, &account, draft.as_ref()) {
        draft = Some(backend::bump(&case, draft, by, &mut account));
    }
    let rebase = log::rebase(&case, case.applied(draft.as_ref()), &mut account);
    let rebase =
        rebase.map_err(|refusal| if refusal.ways_on.is_empty() { refusal.instead(RESTORE) } else { refusal })?;
    if let Some(Draft { records, .. }) = &mut draft {
        records.term = records.term.map(|_| rebase.term);
    }
    account.put_into(plan);
    plan.key_counts = draft.as_ref().map(|draft| count_keys(case.member, draft, &plan.losses));
    plan.before_accepting = Some(try_another_copy(diagnosis));
    Ok((rebase, draft))
}

fn fill<'a>(case: &Case<'a>, plan: &mut Plan<'a>) -> Result<(), Refusal> {
    let member = case.member;
    if member.files.segments.is_empty() {
        plan.note(format!(
            "First make sure that the WAL is really gone: if etcd runs with --wal-dir, mount that disk and pass \
             --wal-dir here too. There is no WAL file in {}.",
            shell_path(&member.files.wal_dir)
        ));
    }
    let mut account = Account::default();
    let mut draft = recover_backend(case, &mut account);
    // Rows that were guessed or dropped are no longer what the log's entries wrote.
    let is_log_wrong = !account.losses.is_empty()
        || !case.diagnosis.undecodable.is_empty()
        || case.diagnosis.findings().has(&WAL_ENTRIES_CUT);
    let mut treatment = log::treat(case, case.applied(draft.as_ref()), is_log_wrong, &mut account)?;

    if !account.losses.is_empty() && plan.voters == Voters::Several {
        let is_only_v2 = account.losses.iter().all(|loss| loss.kind == LossKind::V2Keys);
        plan.losses = account.losses;
        return Err(unsafe_for_voter(if is_only_v2 {
            "If it is repaired alone, it could be missing v2 keys that its peers have."
        } else {
            "If it is repaired alone, it would lose entries that it acknowledged, or differ from its peers."
        }));
    }
    if let Some(by) = bump_after(case, &account, draft.as_ref()) {
        let bumped = backend::bump(case, draft.take(), by, &mut account);
        treatment = log::treat(case, bumped.records.consistent_index, true, &mut Account::default())?;
        draft = Some(bumped);
    }
    // Across a gap in the log, a learner has to take the whole backend.
    if let log::Treatment::Rebase(rebase) = &mut treatment
        && !account.losses.is_empty()
        && !member.is_alone()
    {
        account.steps.extend(mark_break(rebase, &mut draft.get_or_insert_with(|| Draft::of(&member.backend)).records));
    }
    // A rebase takes the leader's backend away, so that has to be installed first.
    let is_installing = member.backend_file.is_some_and(|blob| blob.name() != "db");
    if is_installing && matches!(treatment, log::Treatment::Rebase(_)) {
        draft.get_or_insert_with(|| Draft::of(&member.backend));
    }
    account.put_into(plan);
    if let Some(mut draft) = draft {
        plan.key_counts = Some(count_keys(member, &draft, &plan.losses));
        treatment.align(&mut draft.records);
        draft.put_into(plan, member);
    }
    treatment.put_into(plan, member);
    Ok(())
}

fn count_keys(member: &Member<'_>, draft: &Draft<'_>, losses: &[Loss]) -> KeyCounts {
    let mut after = draft.state(member.version);
    after.apply_all(member.log.entries_after(after.index, member.last_to_apply()));
    KeyCounts::of(&member.served().keys, &after.keys, losses)
}

/// `None`: the file stays as it is.
fn recover_backend<'a>(case: &Case<'a>, account: &mut Account) -> Option<Draft<'a>> {
    let member = case.member;
    for segment in member.files.segments.iter().filter(|segment| segment.blob.name() != segment.file_name()) {
        let name = segment.blob.name();
        account.steps.push(format!(
            "Go back to {name}: etcd removed committed entries from the end of the WAL file, and kept this copy of the \
             original."
        ));
    }
    let draft = if member.version.has_backend() { backend::recover(case, account) } else { None };
    if let Some(draft) = draft.as_ref().filter(|_| !account.used.is_empty()) {
        account.unproven.extend(dissent::loss(case, &draft.history));
    }
    // What a backend that stays has applied is not lost with its entry.
    let kept = if draft.is_none() { member.backend.records.consistent_index } else { 0 };
    let dropped: Vec<_> = case.diagnosis.undecodable.iter().filter(|index| **index > kept).collect();
    if let Some(first) = dropped.first() {
        let entries = count(dropped.len(), "entry");
        let message =
            format!("The content of {entries} that no etcd can decode is dropped. The first is at index {first}.");
        account.losses.push(Loss::new(LossKind::Entries, message).with_entries(dropped.iter().map(|at| **at..=**at)));
    }
    draft
}

/// After a loss the store would reuse revisions that clients have seen with other content.
fn bump_after(case: &Case<'_>, account: &Account, draft: Option<&Draft<'_>>) -> Option<i64> {
    if account.losses.is_empty() || !case.member.version.has_backend() {
        return None;
    }
    let is_kubernetes = || match draft {
        Some(draft) => draft.state(case.member.version).keys.is_kubernetes(),
        None => case.member.served().keys.is_kubernetes(),
    };
    case.options.bump_revision.or_else(|| is_kubernetes().then_some(KUBERNETES_BUMP)).filter(|by| *by > 0)
}

fn try_another_copy(diagnosis: &Diagnosis<'_>) -> Advice {
    let what = if diagnosis.sources.is_empty() {
        "First try another copy, even an old one: add --from with a backup or a peer's directory."
    } else {
        "First try any other copy that you have, with another --from."
    };
    Advice::Person { what: what.to_owned(), command: None }
}

/// The ways on for a voter that cannot be repaired like this, without those that would be refused in turn.
fn with_ways_on(case: &Case<'_>, mut refusal: Refusal) -> Refusal {
    if refusal.kind != RefusalKind::UnsafeForCluster || !refusal.ways_on.is_empty() {
        return refusal;
    }
    let (member, subject) = (case.member, &case.diagnosis.report.subject);
    let peers: Vec<_> = case.diagnosis.sources.iter().filter(|source| source.is_peer()).collect();
    let rewound = Case { options: Options { rewind_voter: true, ..case.options }, ..*case };
    let can_rewind = !case.options.rewind_voter
        && member.version.has_backend()
        && peers::improve_on(&rewound, Plan::refused(refusal.clone())).refusal.is_none();

    refusal = refusal.instead(
        "If the other members have quorum: remove this member with etcdctl, empty its directory, and add it again.",
    );
    if can_rewind {
        let what = "Or let the other members commit a write without this member (`etcdctl put`), and then run:";
        refusal = refusal.offering(what, subject.command(Tool::Repair).with("--rewind-voter"));
    } else if case.diagnosis.sources.is_empty() && !case.diagnosis.has_sound_backend() {
        refusal = refusal.instead("Or add --from with the endpoint of a healthy member, or a fresh snapshot of one.");
    }
    if peers.len() + 1 < member.membership().voters().count() || member.id().is_none() {
        refusal = refusal.instead(
            "If the other members have no quorum: stop them all, and repair with a --from for each member's directory.",
        );
    }
    let sound = peers.iter().map(|peer| &peer.diagnosis).find(|peer| peer.damage().is_none());
    if let Some(peer) = sound.filter(|peer| peer.report.subject.is_writable()) {
        let what = "If the remaining members are permanently gone, make the healthy one the only member:";
        refusal = refusal.offering(what, peer.report.subject.command(Tool::Solo));
    } else if sound.is_none() && member.id().is_some() {
        let what = "If the other members are permanently gone, repair this one and make it the only member:";
        refusal = refusal.offering(what, subject.command(Tool::Solo));
    }
    refusal.instead(RESTORE)
}
