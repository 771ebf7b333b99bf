//! Chooses how to get the backend back, trying the ways that can be proven first:
//!
//! 1. its own rows, corrected and completed from the log;
//! 2. a whole copy, with the log replayed on top;
//! 3. a patchwork of every row that survives anywhere.

use etcdfsck_check::catalogue::Concern;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::{Backend, History, RowFault, is_schedule_wrong, merge_holes, row_faults};
use etcdfsck_model::{End, Kinship, Overlap};

use super::case::{Account, Case};
use super::correct::{Corrected, Damaged, correct};
use super::draft::Draft;
use super::sources::{self, Provenance, Source};
use super::{adopt, guess, patchwork, remains};

/// `None`: the file stays as it is.
pub(super) fn recover<'a>(case: &Case<'a>, account: &mut Account) -> Option<Draft<'a>> {
    let member = case.member;
    let could_be_newer = case.end == End::Lost
        && member.is_sole_voter()
        && !(case.diagnosis.sources.is_empty() && case.leftovers.is_empty());
    let disputes = adopt::disputes(case);
    let is_sound = case.diagnosis.has_sound_backend()
        && disputes.is_empty()
        && reaches_the_end(case, member.backend.records.consistent_index);
    if is_sound && !could_be_newer {
        return None;
    }
    let mut own = assess(case, &member.backend);
    if !disputes.is_empty() {
        own.draft = adopt::take_rows(case, &disputes, &own.draft, account);
    }
    let first = correct(case, own.clone());
    // Without its newer meta page, the file may hold a later commit than the log can make up for.
    let may_hide_more = could_be_newer || (case.end == End::Lost && member.backend.metas.previous().is_none());
    if is_complete(case, &first) && !may_hide_more {
        return Some(accept(case, "its sound rows and the log", first, account));
    }

    let sources = case.sources();
    let floor = is_complete(case, &first).then_some(first.left.draft.records.consistent_index);
    let mut relatives = Vec::new();
    for source in sources.iter().filter(|source| floor.is_none_or(|floor| source.consistent_index > floor)) {
        let backend = source.read();
        let shared = overlap(&own.draft.history, &backend.history);
        let is_related = source.origin == Provenance::OwnFile || shared.is_related();
        if backend.page_faults.is_empty()
            && backend.is_whole()
            && shared.kinship() != Kinship::Other
            && fits_the_log(case, source, &backend)
        {
            let candidate = correct(case, assess(case, &backend));
            // Where the log has lost entries that our backend applied, their rows may lie cut off from its tree.
            let is_newest = candidate.left.draft.revision() >= own.draft.revision()
                && (case.end != End::Lost
                    || candidate.left.draft.records.consistent_index >= member.backend.records.consistent_index);
            let agrees = shared.differing == 0
                || overlap(&first.left.draft.history, &candidate.left.draft.history).differing == 0;
            if is_complete(case, &candidate)
                && is_newest
                && agrees
                && (is_related || candidate.confirmed > 0 || is_vouched_for(case, source))
            {
                account.used.extend(source.path.map(Into::into));
                return Some(accept(case, &source.name, candidate, account));
            }
        }
        if is_related || (own.draft.history.rows().is_empty() && is_vouched_for(case, source)) {
            relatives.push((source, backend));
        }
    }
    match floor {
        Some(_) if is_sound => None,
        Some(_) => Some(accept(case, "its sound rows and the log", first, account)),
        None => Some(patch_together(case, own, relatives, account)),
    }
}

pub(super) fn bump<'a>(case: &Case<'a>, draft: Option<Draft<'a>>, by: i64, account: &mut Account) -> Draft<'a> {
    // The unapplied entries compare against today's revisions, so they go first.
    let draft = guess::roll_to_the_end(case, draft.unwrap_or_else(|| Draft::of(&case.member.backend)), account);
    let mut contents = draft.contents();
    contents.bump_revision(by);
    account.steps.push(format!(
        "Raise the revision from {} to {} and compact there, so that clients such as the Kubernetes API server drop their caches.",
        draft.revision(),
        contents.keys.revision()
    ));
    draft.replaced_by(contents, case.arena)
}

fn assess<'a>(case: &Case<'a>, backend: &Backend<'a>) -> Damaged<'a> {
    let mut draft = Draft::of(backend);
    let mut holes = backend.holes();
    holes.extend(row_faults(&draft.history, &draft.records).into_iter().filter_map(|fault| match fault {
        RowFault::Gap { first, position } => Some(first..=draft.history.rows()[position].revision().before()),
        _ => None,
    }));
    let (log, is_own) = (&case.member.log, std::ptr::eq(backend.file, case.member.backend.file));
    // etcd makes a blank backend where there is none. That is the true start only of a log that begins with nothing.
    let is_blank = backend.history.rows().is_empty()
        && backend.records.consistent_index == 0
        && (log.is_born_from_restore() || log.first_index() != Some(1));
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
    Damaged { draft, holes: merge_holes(holes), has_records, is_own, is_last_resort: false }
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
    let draft = &corrected.left.draft;
    corrected.is_proven()
        && reaches_the_end(case, draft.records.consistent_index)
        && row_faults(&draft.history, &draft.records).is_empty()
}

/// A copy may be ahead of the log only on a sole voter, where no peer counts on the log.
fn fits_the_log(case: &Case<'_>, source: &Source<'_>, backend: &Backend<'_>) -> bool {
    let (member, index) = (case.member, source.consistent_index);
    let same_term = backend.records.term.zip(member.log.term_at(index)).is_none_or(|(stored, logged)| stored == logged);
    same_term && (index <= member.log.last_index() || (member.is_sole_voter() && case.end == End::Lost))
}

/// With no row to compare, a copy counts as this member's if the operator says so and it knows the member.
fn is_vouched_for(case: &Case<'_>, source: &Source<'_>) -> bool {
    matches!(source.origin, Provenance::Named | Provenance::Leader) && sources::knows_member(source, case.member)
}

fn accept<'a>(case: &Case<'_>, from: &str, corrected: Corrected<'a>, account: &mut Account) -> Draft<'a> {
    announce(case, from, account);
    account.steps.extend(corrected.steps);
    corrected.left.draft
}

fn announce(case: &Case<'_>, from: &str, account: &mut Account) {
    let cause = case.diagnosis.backend_faults().next().or(case.diagnosis.error_in(Concern::Copies));
    let cause = cause.map(|finding| format!(" It mends {}: {}.", finding.code.name, finding.message));
    account.steps.push(format!("Write a new backend from {from}.{}", cause.unwrap_or_default()));
}

fn patch_together<'a>(
    case: &Case<'a>,
    own: Damaged<'a>,
    relatives: Vec<(&Source<'a>, Backend<'a>)>,
    account: &mut Account,
) -> Draft<'a> {
    let (mut damaged, mut steps) = (own, Vec::new());
    let applied = damaged.draft.records.consistent_index;
    let fits = |(source, backend): &&(&Source<'a>, Backend<'a>)| fits_the_log(case, source, backend);
    // The newest copy becomes the base if ours has lost its list of buckets, or is older.
    if let Some((source, backend)) = relatives.iter().find(fits)
        && (!damaged.has_records && damaged.draft.history.rows().is_empty()
            || !case.member.backend.buckets.contains_key(bucket::META)
            || source.consistent_index > applied)
    {
        steps.push(format!("Take leases, users, members and what rows it has from {}.", source.name));
        account.used.extend(source.path.map(Into::into));
        damaged = assess(case, backend);
    }
    let mut others = vec![];
    for (source, backend) in relatives {
        let shared = overlap(&damaged.draft.history, &backend.history);
        // A copy from before a restore shares the early rows and then goes another way. One that has our newest row
        // has our history up to there, wherever it has gone since.
        let has_our_newest =
            damaged.draft.history.rows().last().is_some_and(|row| row.revision() == shared.newest_equal);
        if !fits_the_log(case, source, &backend) && source.origin != Provenance::OwnFile && !has_our_newest {
            continue;
        }
        if backend.is_whole()
            && backend.page_faults.is_empty()
            && shared.differing == 0
            && row_faults(&backend.history, &backend.records).is_empty()
            && patchwork::fill_from(&mut damaged, &backend, &source.name, &mut steps)
        {
            account.used.extend(source.path.map(Into::into));
        }
        if !damaged.has_records && backend.records.auth.users.len() > damaged.draft.records.auth.users.len() {
            damaged.draft.records.auth = backend.records.auth.clone();
        }
        others.push(backend);
    }
    let mut maybe_deleted = Vec::new();
    if !damaged.holes.is_empty() {
        others.push(Backend::read(case.member.backend.file).without(case.member.backend.unreadable));
        maybe_deleted = remains::fill_from_remains(case, &mut damaged, &others, &mut steps);
    }
    let mut corrected = correct(case, Damaged { is_last_resort: true, ..damaged });
    corrected.steps.splice(..0, steps);
    if is_complete(case, &corrected) {
        return accept(case, "all that survives", corrected, account);
    }
    announce(case, "all that survives", account);
    account.steps.append(&mut corrected.steps);
    let draft = guess::make_do(case, corrected, account);
    account.losses.extend(guess::name_revived(case, &draft, &maybe_deleted));
    draft
}
