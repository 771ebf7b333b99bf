//! The backend against backups and peers: equal rows under equal revisions, and who is right where they are not.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_model::replay::Keyspace;
use etcdfsck_model::{Bitmap, End, Member, Pair, Sequel, pair_rows};
use etcdfsck_source::Kind;

use super::{at_row, in_backend};
use crate::catalogue::{Concern, backend as codes};
use crate::words::quote;
use crate::{Finding, Findings, Rows, Seal, Severity, Source};

/// A row that a source has and the backend has not, or not like that.
#[derive(Clone, Debug)]
pub struct Dispute {
    /// A position among the sources.
    pub source: usize,
    pub revision: Revision,
    /// As the source has it.
    pub key: Vec<u8>,
    pub ruling: Ruling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    BackendIsRight,
    SourceIsRight,
    /// One word against another.
    Undecided,
    /// The two go different ways from some revision on, so that neither row can replace the other.
    Forked,
}

/// Histories that have forked can make the same few writes again, but hardly this many.
const ROWS_TO_MEET_AGAIN: usize = 8;

/// What is known of one row in dispute.
#[derive(Clone, Copy, Debug, Default)]
struct Testimony {
    our_log_confirms: bool,
    their_log_confirms: bool,
    /// The sources that agree with the backend.
    for_us: usize,
    /// Of those, the other members. A backup or a copy may only repeat this member's damage.
    members_for_us: usize,
    against_us: usize,
    members_against_us: usize,
    /// The source is an earlier state of this very file, under a SHA-256.
    is_own_backup: bool,
    /// Our row is missing or differs in one byte, and the two are one history after it.
    looks_like_decay: bool,
    /// The rows in dispute with this source that come after the two were last one history.
    trailing: usize,
}

impl Testimony {
    /// The dangerous decision: [`Ruling::SourceIsRight`] lets a repair change a row without consent, and
    /// [`Ruling::BackendIsRight`] lets `check` pass.
    fn rule(self) -> Ruling {
        let is_proven =
            self.their_log_confirms || self.members_against_us >= 2 || (self.is_own_backup && self.for_us == 0);
        if self.our_log_confirms || (self.members_for_us >= self.against_us && !self.their_log_confirms) {
            Ruling::BackendIsRight
        } else if self.trailing > 1 {
            Ruling::Forked
        } else if is_proven && self.looks_like_decay {
            Ruling::SourceIsRight
        } else {
            Ruling::Undecided
        }
    }
}

/// One source, row by row.
struct Witness<'s> {
    number: usize,
    source: &'s Source<'s>,
    /// By position in the backend.
    equal: Bitmap,
    /// Its rows that the backend has otherwise, or should have and has not.
    claims: BTreeMap<Revision, Row<'s>>,
    /// Up to here the two are one history.
    together_until: Revision,
    is_own_backup: bool,
}

/// Gives the rows that the log or a source confirms, and the disputes. `logged` are those that the log confirms.
pub(crate) fn check(
    member: &Member<'_>,
    logged: &Bitmap,
    sources: &[Source<'_>],
    findings: &mut Findings,
) -> (Bitmap, Vec<Dispute>) {
    // With its own rows gone, this member says nothing about a copy, which may be just what repairs it.
    let can_judge =
        member.backend.meta.is_some() && !(member.backend.history.rows().is_empty() && findings.has_errors());
    let mut witnesses = Vec::new();
    for (number, source) in sources.iter().enumerate() {
        let flaw = source.flaw().unwrap_or_else(|| "has too little in common with this db".to_owned());
        let message = format!("{} {flaw}", source.name());
        match source.rows {
            Rows::Related => witnesses.push(Witness::hear(member, number, source)),
            Rows::FailedChecksum | Rows::Damaged => findings.push(Finding::new(&codes::COPY_DAMAGED, message)),
            Rows::Unproven if !can_judge => {}
            Rows::Unproven | Rows::OtherHistory | Rows::Itself => {
                findings.push(Finding::new(&codes::COPY_UNRELATED, message));
            }
        }
    }

    let (mut verified, mut disputes) = (logged.clone(), Vec::new());
    for witness in &witnesses {
        verified.insert_all(&witness.equal);
        if witness.claims.is_empty() {
            findings.extend(later_writes(member, logged, witness.source));
        }
        for row in witness.claims.values() {
            let ruling = witness.testimony(member, logged, &witnesses, row).rule();
            findings.push(describe(member, witness.source, row, ruling));
            if ruling != Ruling::BackendIsRight {
                disputes.push(Dispute {
                    source: witness.number,
                    revision: row.revision,
                    key: row.key.to_vec(),
                    ruling,
                });
            }
        }
    }
    (verified, disputes)
}

impl<'s> Witness<'s> {
    fn hear(member: &'s Member<'s>, number: usize, source: &'s Source<'s>) -> Self {
        let (backend, theirs) = (&member.backend, source.member().served().keys);
        let (mut equal, mut claims) = (Bitmap::new(backend.history.rows().len()), BTreeMap::new());
        let shared = theirs.rows().take_while(|row| row.revision.main <= backend.revision());
        let (is_whole, mut position) = (backend.is_whole(), 0);
        for pair in pair_rows(backend.history.decoded(), shared) {
            match pair {
                Pair::Equal(_) => _ = equal.insert(position),
                Pair::Differing { theirs, .. } => _ = claims.insert(theirs.revision, theirs),
                Pair::OnlyOurs(_) => {}
                Pair::OnlyTheirs(row) => {
                    // What is missing because of a bad page is told with that page.
                    if is_whole && outlasts(&theirs, &row, backend.records.compacted()) {
                        claims.insert(row.revision, row);
                    }
                    continue;
                }
            }
            position += 1;
        }
        let listed = &source.member().backend.records.membership.members;
        // A repair or a defragmentation counts bbolt's transactions anew, and may have mended what the backup still has.
        let transactions = backend.meta.zip(source.member().backend.meta);
        let is_own_backup = transactions.is_some_and(|(ours, theirs)| ours.transaction >= theirs.transaction)
            && source.diagnosis.seal == Seal::Valid
            && source.member().files.endpoint.is_none()
            && member.id().is_some_and(|id| listed.keys().eq([&id]));
        let mut newest_equal = (0..position).rev().filter(|position| equal.contains(*position));
        let met = newest_equal.nth(ROWS_TO_MEET_AGAIN - 1);
        let together_until = met.map(|position| backend.history.rows()[position].revision()).unwrap_or_default();
        Self { number, source, equal, claims, together_until, is_own_backup }
    }

    fn testimony(&self, member: &Member<'_>, logged: &Bitmap, all: &[Self], row: &Row<'_>) -> Testimony {
        let position = member.backend.history.position_of(row.revision);
        let agreeing: Vec<_> = all.iter().filter(|other| position.is_some_and(|at| other.equal.contains(at))).collect();
        let against: Vec<_> = all.iter().filter(|other| other.claims.get(&row.revision) == Some(row)).collect();
        let theirs = &self.source.diagnosis;
        let is_small = match position {
            Some(position) => differs_in_one_byte(&member.backend.history.row(position), row),
            // A row that we lack may have been superseded at any revision up to our compaction.
            None => self.together_until.main >= member.backend.records.compacted(),
        };
        // Members that were restored from one backup all have its damage.
        let may_be_inherited = member.log.is_born_from_restore() && peers(&against, member) == 0;
        Testimony {
            our_log_confirms: position.is_some_and(|position| logged.contains(position)),
            their_log_confirms: theirs
                .member
                .backend
                .history
                .position_of(row.revision)
                .is_none_or(|at| theirs.logged.contains(at)),
            for_us: agreeing.len(),
            members_for_us: if may_be_inherited { 0 } else { peers(&agreeing, member) },
            against_us: against.len(),
            members_against_us: peers(&against, member),
            is_own_backup: self.is_own_backup,
            looks_like_decay: is_small && self.together_until > row.revision,
            trailing: self.claims.range(self.together_until..).count(),
        }
    }
}

/// A sole voter has all writes of its cluster, unless it has lost some.
fn later_writes(member: &Member<'_>, logged: &Bitmap, source: &Source<'_>) -> Option<Finding> {
    let (copy, last) = (source.member(), member.log.last_index());
    let (index, revision) = (copy.backend.records.consistent_index, copy.backend.revision());
    let is_ahead = member.files.kind == Kind::DataDir
        && member.is_sole_voter()
        && member.membership().voters().count() == 1
        && member.log_end() != End::Lost
        && index > last.max(member.backend.records.consistent_index)
        && member.id().is_some_and(|id| copy.backend.records.membership.members.contains_key(&id));
    if !(is_ahead && member.backend.is_whole()) {
        return None;
    }
    // Before its first write, a member that was restored on purpose is behind every later backup.
    let (own, rows) = (member.served().keys.revision(), member.backend.history.rows().len());
    let has_written =
        own > member.backend.revision() || rows.checked_sub(1).is_some_and(|newest| logged.contains(newest));
    if !(has_written && member.sequel_in(copy) == Sequel::Shown) {
        return None;
    }
    let message = format!("This member ends at revision {own}, but {} continues to {revision}", source.name());
    (revision > own).then(|| Finding::new(&codes::COPY_AHEAD, message))
}

/// How many other members of its cluster these sources are known to be.
fn peers(witnesses: &[&Witness<'_>], member: &Member<'_>) -> usize {
    let summaries = witnesses.iter().filter_map(|witness| witness.source.diagnosis.report.member.as_ref());
    let cluster_id = member.log.identity.map(|identity| identity.cluster_id);
    let of_cluster = summaries.filter(|summary| cluster_id.is_none_or(|id| summary.cluster_id.0 == id));
    let ids: BTreeSet<u64> = of_cluster.map(|summary| summary.id.0).filter(|id| Some(*id) != member.id()).collect();
    ids.len()
}

/// A number that differs counts as one byte.
fn differs_in_one_byte(ours: &Row<'_>, theirs: &Row<'_>) -> bool {
    let bytes = ours.key.iter().zip(theirs.key).chain(ours.value.iter().zip(theirs.value));
    let numbers = |row: &Row<'_>| [row.create_revision, row.mod_revision, row.version, row.lease];
    let differing = bytes.filter(|(ours, theirs)| ours != theirs).count()
        + numbers(ours).into_iter().zip(numbers(theirs)).filter(|(ours, theirs)| ours != theirs).count();
    let shape = |row: &Row<'_>| (row.key.len(), row.value.len(), row.tombstone);
    differing == 1 && shape(ours) == shape(theirs)
}

/// A copy shows that a row outlasted our compaction only if it reaches that far itself.
fn outlasts(copy: &Keyspace<'_>, row: &Row<'_>, compacted: i64) -> bool {
    row.revision.main > compacted || (copy.revision() >= compacted && copy.get_at(row.key, compacted) == Some(*row))
}

fn describe(member: &Member<'_>, source: &Source<'_>, theirs: &Row<'_>, ruling: Ruling) -> Finding {
    let (revision, name) = (theirs.revision, source.name());
    let finding = match member.backend.history.position_of(revision) {
        Some(position) => {
            let key = quote(member.backend.history.row(position).key);
            at_row(
                member,
                position,
                &codes::COPY_DIFFERS,
                format!("Key {key} at revision {revision} differs from {name}"),
            )
        }
        None => {
            let message = format!("Key {} at revision {revision} is in {name} but not here", quote(theirs.key));
            in_backend(member, &codes::COPY_DIFFERS, message).revision(revision.main).key(theirs.key)
        }
    };
    match ruling {
        Ruling::BackendIsRight => finding
            .severity(Severity::Warning)
            .about(Concern::Source)
            .detail("The WAL or another member confirms this member, so that copy is the damaged one.")
            .next_step(codes::COPY_DAMAGED.next_step),
        Ruling::SourceIsRight => finding.detail("The copy is right."),
        Ruling::Undecided => {
            finding.detail("It is not known which is right. Another copy, given with --from, may show it.")
        }
        Ruling::Forked => finding.detail("The two have different histories after some revision."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_overrules_the_backend_only_with_proof() {
        use Ruling::*;
        let tie = Testimony { against_us: 1, looks_like_decay: true, ..Testimony::default() };
        let backup = Testimony { is_own_backup: true, ..tie };
        for (testimony, ruling) in [
            (tie, Undecided),
            (Testimony { against_us: 2, ..tie }, Undecided),
            (Testimony { against_us: 2, members_against_us: 2, ..tie }, SourceIsRight),
            (Testimony { their_log_confirms: true, ..tie }, SourceIsRight),
            (Testimony { their_log_confirms: true, for_us: 1, ..tie }, SourceIsRight),
            (Testimony { for_us: 2, ..tie }, Undecided),
            (Testimony { for_us: 1, members_for_us: 1, ..tie }, BackendIsRight),
            (backup, SourceIsRight),
            (Testimony { for_us: 1, ..backup }, Undecided),
            (Testimony { their_log_confirms: true, looks_like_decay: false, ..tie }, Undecided),
            (Testimony { our_log_confirms: true, their_log_confirms: true, ..backup }, BackendIsRight),
            (Testimony { looks_like_decay: false, trailing: 1, ..backup }, Undecided),
            (Testimony { looks_like_decay: false, trailing: 2, ..backup }, Forked),
            (Testimony { trailing: 2, ..backup }, Forked),
        ] {
            assert_eq!(testimony.rule(), ruling, "{testimony:?}");
        }
    }
}
