//! `repair`: brings a damaged member back from whichever copies survive.
//!
//! The backend is settled first, and the log is then made to fit it. Anything that cannot be shown to be as it was
//! becomes a loss.

mod backend;
mod correct;
mod draft;
mod guess;
mod log;
mod patchwork;
mod peers;
mod remains;
mod snaps;
mod sources;

use etcdfsck_check::catalogue::{backend as backend_codes, directory};
use etcdfsck_check::passes::log::{End, end_of, may_have_gone_on};
use etcdfsck_check::words::shell_path;
use etcdfsck_check::{Finding, Findings, Severity};
use etcdfsck_model::Member;
use etcdfsck_source::{Files, Kind};

pub(crate) use self::draft::Draft;
pub use self::sources::{leftovers, log_before_truncation};
use crate::build::Rebase;
use crate::plan::{Loss, Plan, Refusal, RefusalKind, Voters};

/// What OpenShift adds to the revision when it restores: more than a busy cluster writes in months.
const KUBERNETES_BUMP: i64 = 1_000_000_000;

/// Holds the rows that a repair makes up from the log, until the plan has run.
#[derive(Default)]
pub struct Arena(bumpalo::Bump);

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Backups and peers that the operator named.
    pub from: &'a [Member<'a>],
    /// Copies found in the data directory; see [`leftovers`].
    pub leftovers: &'a [Files],
    /// By how much a loss raises the revision; by default only on Kubernetes data.
    pub bump_revision: Option<i64>,
    /// One of several voters may forget entries: the others have committed a write without it since.
    pub rewind_voter: bool,
}

/// What every part of a repair works from.
struct Case<'a> {
    member: &'a Member<'a>,
    options: Options<'a>,
    arena: &'a Arena,
    findings: Findings,
    end: End,
}

/// Steps and losses, before they are known to become part of the plan.
#[derive(Default)]
struct Account {
    steps: Vec<String>,
    losses: Vec<Loss>,
}

pub fn plan<'a>(member: &'a Member<'a>, options: Options<'a>, arena: &'a Arena) -> Plan<'a> {
    if member.files.kind != Kind::DataDir {
        return Plan::default();
    }
    let case = Case::open(member, options, arena);
    let mut plan =
        Plan { voters: if member.is_sole_voter() { Voters::Sole } else { Voters::Several }, ..Plan::default() };
    if let Err(refusal) = case.fill(&mut plan) {
        plan.changes.clear();
        plan.refusal = Some(refusal);
    }
    let is_for_peers = plan.voters == Voters::Several && member.version.has_backend() && case.other_trouble().is_none();
    if is_for_peers { peers::improve_on(&case, plan) } else { plan }
}

/// The log and, if it has to change, the backend of a damaged member whose peers are gone for good.
pub(crate) fn as_last_survivor<'a>(
    member: &'a Member<'a>,
    options: Options<'a>,
    arena: &'a Arena,
    plan: &mut Plan<'a>,
) -> Result<(Rebase<'a>, Option<Draft<'a>>), Refusal> {
    let (case, mut account) = (Case::open(member, options, arena), Account::default());
    let mut draft = if member.version.has_backend() { backend::recover(&case, &mut account) } else { None };
    log::name_lost_end(&case, case.applied(draft.as_ref()), &mut account);
    if let Some(by) = case.bump_after(&account, draft.as_ref()) {
        draft = Some(backend::bump(&case, draft, by, &mut account));
    }
    let rebase = log::rebase(&case, case.applied(draft.as_ref()), &mut account)?;
    if let Some(Draft { records, .. }) = &mut draft {
        records.term = records.term.map(|_| rebase.term);
    }
    (plan.steps, plan.losses) = (account.steps, account.losses);
    Ok((rebase, draft))
}

impl<'a> Case<'a> {
    fn open(member: &'a Member<'a>, options: Options<'a>, arena: &'a Arena) -> Self {
        let findings = etcdfsck_check::examine(member, &etcdfsck_check::Options::default()).findings;
        let is_index_beyond = member.backend.records.consistent_index > member.log.last_index();
        let replay = is_index_beyond.then(|| member.replay());
        let mut case = Self { member, options, arena, findings, end: end_of(member, replay.as_ref()) };
        // Peers may count on entries that left no trace in the backend, unless the index is plainly not its own.
        let may_forget = case.end == End::IndexTooHigh
            && !member.is_sole_voter()
            && replay.is_none_or(|replay| replay.first_unstored_write.is_none());
        if may_forget || (case.end != End::IndexTooHigh && case.log_may_have_gone_on()) {
            case.end = End::Lost;
        }
        case
    }

    /// Without a sound backend to show it, a log that has lost its end looks whole.
    fn log_may_have_gone_on(&self) -> bool {
        let member = self.member;
        let is_ahead = |source: &sources::Source<'_>| {
            source.consistent_index > member.log.last_index()
                && (source.origin == sources::Provenance::OwnFile || member.is_sole_voter())
                && sources::knows_member(source, member)
        };
        let has_lost_its_index = !member.backend.has_all_records() || member.backend.metas.previous().is_none();
        let is_stale = self.findings.has(&backend_codes::DB_BEHIND_SNAPSHOT);
        member.version.has_backend()
            && (has_lost_its_index || is_stale)
            && (may_have_gone_on(member) || sources::gather(self).iter().any(is_ahead))
    }

    fn fill(&self, plan: &mut Plan<'a>) -> Result<(), Refusal> {
        let member = self.member;
        if let Some(finding) = self.other_trouble() {
            return Err(
                Refusal::new(RefusalKind::Unrepairable, format!("{}.", finding.message)).instead(&finding.next_step)
            );
        }
        if member.files.segments.is_empty() {
            plan.note(format!(
                "First make sure that the log is really gone: if etcd runs with --wal-dir, mount that disk and pass --wal-dir here too. \
                 There is no segment in {}.",
                shell_path(&member.files.wal_dir)
            ));
        }

        let mut account = Account::default();
        for segment in member.files.segments.iter().filter(|segment| segment.blob.name() != segment.file_name()) {
            account.steps.push(format!(
                "Go back to {}: etcd cut committed entries off the segment, and kept this copy.",
                segment.blob.name()
            ));
        }
        let mut draft = if member.version.has_backend() { backend::recover(self, &mut account) } else { None };
        let applied = self.applied(draft.as_ref());
        // Rows that were guessed or dropped are no longer what the log's entries wrote.
        let must_rebase = !account.losses.is_empty();
        let mut treatment = log::treat(self, applied, must_rebase, &mut account)?;

        if !account.losses.is_empty() && plan.voters == Voters::Several {
            plan.losses = account.losses;
            return Err(unsafe_for_cluster(
                "Repairing it alone would make it forget what it acknowledged, or differ from its peers.",
            ));
        }
        if let Some(by) = self.bump_after(&account, draft.as_ref()) {
            let bumped = backend::bump(self, draft.take(), by, &mut account);
            treatment = log::treat(self, bumped.records.consistent_index, true, &mut Account::default())?;
            draft = Some(bumped);
        }
        // A rebase takes the leader's backend away, so that has to be installed first.
        let is_installing = member.backend_file.is_some_and(|blob| blob.name() != "db");
        if is_installing && matches!(treatment, log::Treatment::Rebase(_)) {
            draft.get_or_insert_with(|| Draft::of(&member.backend));
        }
        if let Some(mut draft) = draft {
            treatment.align(&mut draft.records);
            draft.put_into(plan, member);
        }
        plan.steps = account.steps;
        plan.losses = account.losses;
        treatment.put_into(plan, member);
        Ok(())
    }

    fn other_trouble(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.severity == Severity::Error && is_beyond_repair(finding.code))
    }

    fn applied(&self, draft: Option<&Draft<'_>>) -> u64 {
        draft.map_or(&self.member.backend.records, |draft| &draft.records).consistent_index
    }

    /// After a loss the store would reuse revisions that clients have seen with other content.
    fn bump_after(&self, account: &Account, draft: Option<&Draft<'_>>) -> Option<i64> {
        let history = draft.map_or(&self.member.backend.history, |draft| &draft.history);
        let is_kubernetes = || {
            history.rows().iter().any(|row| {
                row.key() == b"compact_rev_key"
                    || etcdfsck_kube::ObjectKey::parse(row.key()).is_some_and(|key| key.marks_cluster())
            })
        };
        let is_due = !account.losses.is_empty() && self.member.version.has_backend();
        is_due
            .then(|| self.options.bump_revision.or_else(|| is_kubernetes().then_some(KUBERNETES_BUMP)))
            .flatten()
            .filter(|by| *by > 0)
    }

    /// Whether the backend is fine as it lies.
    fn backend_is_sound(&self) -> bool {
        let is_readable = self.member.backend_file.is_none_or(|blob| blob.unreadable().is_empty());
        is_readable && self.member.files.db.is_some() && self.backend_damage().next().is_none()
    }

    fn backend_damage(&self) -> impl Iterator<Item = &Finding> {
        use backend_codes::*;
        let damage = [
            &DB_MISSING,
            &DB_META,
            &DB_TRUNCATED,
            &DB_PAGE,
            &DB_FREELIST,
            &DB_BUCKET,
            &DB_ROW,
            &DB_REVISION_GAP,
            &DB_KEY_HISTORY,
            &DB_BEHIND_SNAPSHOT,
            &DB_CONSISTENT_INDEX,
            &DB_ROW_DIFFERS,
            &DB_WRITE_MISSING,
            &DB_ROW_UNEXPLAINED,
            &DB_STATE_DIFFERS,
        ];
        self.findings.iter().filter(move |finding| damage.contains(&finding.code) && finding.severity > Severity::Note)
    }
}

/// Errors that are no damage to the files, and that other commands deal with.
fn is_beyond_repair(code: &etcdfsck_check::catalogue::Code) -> bool {
    [&directory::DIR_PROXY, &directory::MEMBER_UNKNOWN].contains(&code)
}

fn unsafe_for_cluster(reason: &str) -> Refusal {
    Refusal::new(RefusalKind::UnsafeForCluster, format!("This is, or may be, one of several voters. {reason}"))
        .instead("If the others have quorum: remove this member with etcdctl, empty its directory, and add it anew.")
        .instead("Or have them commit a write without it (`etcdctl put`), and then repair with --rewind-voter.")
        .instead("If they have none: stop them all, and repair with --from for the directory of each.")
        .instead("If they are gone for good: `etcdfsck member solo` repairs this one and makes it the only member.")
        .instead("If no member has data worth keeping: `etcdfsck restore` a backup on each.")
}
