//! Chooses how to get the backend back. A result counts as proven only if the audit finds nothing against it.
//!
//! 1. Its own rows, corrected and completed from the log.
//! 2. A sound copy, with the log replayed on top.
//! 3. A rebuild from every row that survives anywhere, which names whatever it cannot prove.

use etcdfsck_check::catalogue::Concern;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::{Backend, History, RowFault, is_schedule_wrong, merge_holes, row_faults};
use etcdfsck_model::replay::Keyspace;
use etcdfsck_model::salvage::{Candidate, Doubt, Evidence, OtherBackend, Salvaged, unaccounted};
use etcdfsck_model::{End, Kinship, Overlap};

use super::case::{Account, Case};
use super::correct::{Corrected, Damaged, correct};
use super::draft::Draft;
use super::sources::{Provenance, Source};
use super::{adopt, rebuild};
use crate::unconfirmed::Witnesses;

/// `None`: the file stays as it is.
pub(super) fn recover<'a>(case: &Case<'a>, account: &mut Account) -> Option<Draft<'a>> {
    let member = case.member;
    // Freed pages or another copy may hold writes that the log has lost.
    let could_be_newer = case.end == End::Lost && member.is_sole_voter();
    let disputes = adopt::disputes(case);
    let is_sound = case.diagnosis.has_sound_backend()
        && disputes.is_empty()
        && reaches_the_end(case, member.backend.records.consistent_index);
    // What has harmed the log may have left old pages in the backend, and the log can no longer show that.
    let is_unchecked = case.end == End::Lost || case.spoilt_segments().next().is_some();
    if is_sound && !is_unchecked {
        return None;
    }
    let mut own = assess(case, &member.backend);
    let mut adopted = Account::default();
    if !disputes.is_empty() {
        own.draft = adopt::take_rows(case, &disputes, &own.draft, &mut adopted);
    }
    let (sources, others) = read_sources(case);
    let evidence = Evidence::gather(member, &others, case.arena);
    let first = correct(case, own.clone());
    let is_first_proven = is_complete(case, &first)
        && (first.is_from_log || !evidence.has_stale_pages(member))
        && passes_audit(case, &evidence, &first.draft, None, &adopted)
        && (first.is_from_log
            || (evidence.is_calm && !is_unchecked)
            || is_borne_out(case, &evidence, &others, &first.draft, &adopted));

    let floor = is_first_proven.then_some(first.draft.records.consistent_index);
    for (source, other) in sources.iter().zip(&others) {
        let is_worth_trying = floor.is_none_or(|floor| could_be_newer && source.records.consistent_index > floor);
        if is_worth_trying
            && let Some(candidate) = build_on(case, source, other, &own.draft, &first.draft)
            && passes_audit(case, &evidence, &candidate.draft, Some(&other.backend), &Account::default())
        {
            account.used.push(source.path.into());
            name_refusals(case, &candidate, &evidence, &others, account);
            return Some(accept(case, &source.name, candidate, account));
        }
    }
    if is_first_proven {
        account.merge(adopted);
        // Where the log ends before a sound backend does, only the correction has compared the two.
        let is_as_stored =
            first.steps.is_empty() || first.draft.records.consistent_index > own.draft.records.consistent_index;
        if is_sound && is_as_stored {
            return None;
        }
        name_refusals(case, &first, &evidence, &others, account);
        return Some(accept(case, "its intact key versions and the WAL", first, account));
    }
    announce(case, "all data that can still be read", account);
    Some(rebuild::from_evidence(case, evidence, sources, others, account))
}

pub(super) fn bump<'a>(case: &Case<'a>, draft: Option<Draft<'a>>, by: i64, account: &mut Account) -> Draft<'a> {
    let (member, draft) = (case.member, draft.unwrap_or_else(|| Draft::of(&case.member.backend)));
    // The unapplied entries compare against today's revisions, so they go first.
    let last = match case.end {
        End::Torn { .. } => member.log.reach_from(member.committed()),
        _ => member.last_to_apply(),
    };
    let mut state = draft.state(member.version);
    state.apply_all(member.log.entries_after(state.index, last));
    let mut contents = draft.contents();
    contents.advance_to(state, member);
    let before = contents.keys.revision();
    contents.bump_revision(by);
    account.steps.push(format!(
        "Raise the revision from {before} to {} and compact there, so that clients such as the Kubernetes API server drop their caches.",
        contents.keys.revision()
    ));
    draft.replaced_by(contents, case.arena)
}

/// The sources whose every page and row is sound, newest first, and their backends.
fn read_sources<'a>(case: &Case<'a>) -> (Vec<Source<'a>>, Vec<OtherBackend<'a>>) {
    let (mut sources, mut others) = (Vec::new(), Vec::new());
    for source in case.sources() {
        let backend = source.read();
        if backend.page_faults.is_empty() && backend.is_whole() {
            // The pages of a damaged backend can show that a log which looks whole has lost its end.
            let may_be_ahead =
                case.member.is_sole_voter() && source.records.consistent_index > case.member.log.last_index();
            let shares_log = (fits_the_log(case, &source) || may_be_ahead) && source.knows(case.member);
            others.push(OtherBackend { backend, shares_log, is_vouched_for: source.origin != Provenance::Found });
            sources.push(source);
        }
    }
    (sources, others)
}

/// A source with the log on top, if that is of the member's history and no older than its own rows.
fn build_on<'a>(
    case: &Case<'a>,
    source: &Source<'_>,
    other: &OtherBackend<'a>,
    own: &Draft<'a>,
    own_corrected: &Draft<'a>,
) -> Option<Corrected<'a>> {
    let shared = overlap(&own.history, &other.backend.history);
    if shared.kinship() == Kinship::Other || !fits_the_log(case, source) {
        return None;
    }
    let candidate = correct(case, assess(case, &other.backend));
    let draft = &candidate.draft;
    // Where the log has lost entries that our backend applied, their rows may lie cut off from its tree.
    let is_newest = draft.revision() >= own.revision()
        && (case.end != End::Lost || draft.records.consistent_index >= case.member.backend.records.consistent_index);
    let agrees = shared.differing == 0 || overlap(&own_corrected.history, &draft.history).differing == 0;
    // With no row to compare, a copy counts as this member's if the operator says so and it knows the member.
    let is_related = shared.is_related() || candidate.confirmed > 0 || (other.is_vouched_for && other.shares_log);
    (is_complete(case, &candidate) && is_newest && agrees && is_related).then_some(candidate)
}

/// Whether a rebuild from the evidence, which does not take the tree's word, comes to the same values.
fn is_borne_out<'a>(
    case: &Case<'a>,
    evidence: &Evidence<'a>,
    others: &[OtherBackend<'a>],
    draft: &Draft<'a>,
    adopted: &Account,
) -> bool {
    let rebuilt = Salvaged::from(case.member, evidence, others, case.arena);
    let mut state = draft.state(case.member.version);
    state.apply_all(case.member.log.entries_after(state.index, rebuilt.records.consistent_index));
    let theirs = rebuilt.state(case.member.version).keys;
    let is_shared = |row: Row<'_>, other: &Keyspace<'_>| {
        other.get(row.key).is_some_and(|same| same.value == row.value) || adopted.ruled_on.contains(row.key)
    };
    // A key that only the rebuild has, and doubts, comes from a freed page.
    let is_leftover = |row: Row<'_>| rebuilt.open.keys.get(row.key) == Some(&Doubt::MaybeDeleted);
    state.keys.live().all(|row| is_shared(row, &theirs))
        && theirs.live().all(|row| is_shared(row, &state.keys) || is_leftover(row))
}

fn passes_audit(
    case: &Case<'_>,
    evidence: &Evidence<'_>,
    draft: &Draft<'_>,
    foundation: Option<&Backend<'_>>,
    adopted: &Account,
) -> bool {
    let foundation = foundation.map(|backend| (&backend.history, backend.revision()));
    let candidate = Candidate { history: &draft.history, records: &draft.records, foundation };
    let keys = unaccounted(&case.member.log, evidence, candidate);
    keys.iter().all(|key| adopted.ruled_on.contains(key))
}

fn assess<'a>(case: &Case<'a>, backend: &Backend<'a>) -> Damaged<'a> {
    let mut draft = Draft::of(backend);
    let mut holes = backend.holes();
    holes.extend(row_faults(&draft.history, &draft.records).into_iter().filter_map(|fault| match fault {
        RowFault::Gap { first, position } => Some(first..=draft.history.rows()[position].revision().before()),
        _ => None,
    }));
    let (log, is_own) = (&case.member.log, std::ptr::eq(backend.file, case.member.backend.file));
    let is_blank = is_own && case.member.has_blank_backend();
    if is_own && is_schedule_wrong(&case.member.backend, log) {
        draft.records.scheduled_compaction = draft.records.finished_compaction;
    }
    if is_blank || !backend.buckets.contains_key(bucket::KEY) {
        holes.push(Revision::default()..=Revision::LAST);
    }
    let has_records = !is_blank
        && backend.has_all_records()
        && backend.buckets.contains_key(bucket::META)
        && !case.diagnosis.findings().iter().any(|finding| {
            std::ptr::eq(backend, &case.member.backend)
                && finding.code == &etcdfsck_check::catalogue::backend::DB_BUCKET
        });
    if !has_records && draft.records.consistent_index == 0 {
        // It will have been about as far as the log.
        draft.records.consistent_index = case.member.committed();
    }
    Damaged { draft, holes: merge_holes(holes), has_records, is_own }
}

fn overlap<'a>(ours: &History<'a>, theirs: &History<'a>) -> Overlap {
    Overlap::of(ours.decoded(), theirs.decoded())
}

/// Whether the log leads from `index` to its end without a gap.
fn reaches_the_end(case: &Case<'_>, index: u64) -> bool {
    let log = &case.member.log;
    log.reach_from(index)
        >= if matches!(case.end, End::Torn { .. }) { case.member.committed() } else { log.last_index() }
}

fn is_complete(case: &Case<'_>, corrected: &Corrected<'_>) -> bool {
    let draft = &corrected.draft;
    corrected.is_proven
        && reaches_the_end(case, draft.records.consistent_index)
        && row_faults(&draft.history, &draft.records).is_empty()
}

/// A copy may be ahead of the log only on a sole voter, where no peer counts on the log.
fn fits_the_log(case: &Case<'_>, source: &Source<'_>) -> bool {
    let (member, index) = (case.member, source.records.consistent_index);
    let same_term = source.records.term.zip(member.log.term_at(index)).is_none_or(|(stored, logged)| stored == logged);
    same_term && (index <= member.log.last_index() || (member.is_sole_voter() && case.end == End::Lost))
}

fn name_refusals(
    case: &Case<'_>,
    corrected: &Corrected<'_>,
    evidence: &Evidence<'_>,
    others: &[OtherBackend<'_>],
    account: &mut Account,
) {
    let result = corrected.draft.state(case.member.version).keys;
    let witnesses = Witnesses { member: case.member, rows: &evidence.history, others };
    account.unproven.extend(witnesses.loss(&corrected.refused, &result));
}

fn accept<'a>(case: &Case<'_>, from: &str, corrected: Corrected<'a>, account: &mut Account) -> Draft<'a> {
    announce(case, from, account);
    account.steps.extend(corrected.steps);
    corrected.draft
}

fn announce(case: &Case<'_>, from: &str, account: &mut Account) {
    let cause = case.diagnosis.backend_faults().next().or(case.diagnosis.error_in(Concern::Copies));
    let cause = cause.map(|finding| format!(" This fixes {}: {}.", finding.code.name, finding.message));
    account.steps.push(format!("Write a new db from {from}.{}", cause.unwrap_or_default()));
}
