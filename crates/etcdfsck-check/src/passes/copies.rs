//! The backend against backups and peers: equal rows under equal revisions, and who is right where they are not.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_model::replay::Keyspace;
use etcdfsck_model::{Bitmap, Member, Pair, pair_rows};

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

/// What is known of one row in dispute.
#[derive(Clone, Copy, Debug, Default)]
struct Testimony {
    our_log_confirms: bool,
    their_log_confirms: bool,
    /// The sources that agree with the backend, without its own later backups, which only repeat it.
    for_us: usize,
    against_us: usize,
    /// Of those, the different members. Several backups may all come from one.
    members_against_us: usize,
    /// The source is an earlier state of this very file, under a SHA-256.
    is_own_backup: bool,
    /// The two share an equal row that was written later.
    meets_again: bool,
    /// The rows in dispute with this source that come after their last equal one.
    trailing: usize,
}

impl Testimony {
    /// The dangerous decision: only [`Ruling::SourceIsRight`] lets a repair change a row without consent.
    fn rule(self) -> Ruling {
        let is_proven = self.their_log_confirms || self.is_own_backup || self.members_against_us >= 2;
        if self.our_log_confirms || (self.for_us >= self.against_us && !self.their_log_confirms) {
            Ruling::BackendIsRight
        } else if self.trailing > 1 {
            Ruling::Forked
        } else if is_proven && self.meets_again {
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
    trailing: usize,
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
        let flaw = source.flaw().unwrap_or_else(|| "shares too little with this backend".to_owned());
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
        let is_own_backup = source.diagnosis.seal == Seal::Valid
            && source.member().files.endpoint.is_none()
            && member.id().is_some_and(|id| listed.keys().eq([&id]));
        let trailing = claims.range(source.overlap.newest_equal..).count();
        Self { number, source, equal, claims, trailing, is_own_backup }
    }

    fn testimony(&self, member: &Member<'_>, logged: &Bitmap, all: &[Self], row: &Row<'_>) -> Testimony {
        let position = member.backend.history.position_of(row.revision);
        let agrees_with_us = |other: &&Self| position.is_some_and(|position| other.equal.contains(position));
        let repeats_us = |other: &&Self| other.is_own_backup && other.applied() >= self.applied();
        let against: Vec<_> = all.iter().filter(|other| other.claims.get(&row.revision) == Some(row)).collect();
        let members: BTreeSet<u64> = against.iter().filter_map(|other| other.member_id()).collect();
        let theirs = &self.source.diagnosis;
        let newest_equal = self.source.overlap.newest_equal;
        Testimony {
            our_log_confirms: position.is_some_and(|position| logged.contains(position)),
            their_log_confirms: theirs
                .member
                .backend
                .history
                .position_of(row.revision)
                .is_none_or(|at| theirs.logged.contains(at)),
            for_us: all.iter().filter(agrees_with_us).filter(|other| !repeats_us(other)).count(),
            against_us: against.len(),
            members_against_us: members.len(),
            is_own_backup: self.is_own_backup,
            // A row that we lack may have been superseded at any revision up to our compaction.
            meets_again: newest_equal > row.revision
                && (position.is_some() || newest_equal.main >= member.backend.records.compacted()),
            trailing: self.trailing,
        }
    }

    fn applied(&self) -> u64 {
        self.source.member().backend.records.consistent_index
    }

    fn member_id(&self) -> Option<u64> {
        self.source.diagnosis.report.member.as_ref().map(|member| member.id.0)
    }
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
            .detail("The log or another copy confirms this member, so that copy is the damaged one.")
            .next_step(codes::COPY_DAMAGED.next_step),
        Ruling::SourceIsRight => finding.detail("The copy is right."),
        Ruling::Undecided => finding.detail("Nothing shows which is right. A further --from may."),
        Ruling::Forked => finding.detail("The two go different ways from some revision on."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_overrules_the_backend_only_with_proof() {
        use Ruling::*;
        let tie = Testimony { against_us: 1, meets_again: true, ..Testimony::default() };
        let backup = Testimony { is_own_backup: true, ..tie };
        for (testimony, ruling) in [
            (tie, Undecided),
            (Testimony { against_us: 2, ..tie }, Undecided),
            (Testimony { against_us: 2, members_against_us: 2, ..tie }, SourceIsRight),
            (Testimony { their_log_confirms: true, ..tie }, SourceIsRight),
            (Testimony { their_log_confirms: true, for_us: 1, ..tie }, SourceIsRight),
            (Testimony { for_us: 1, ..tie }, BackendIsRight),
            (backup, SourceIsRight),
            (Testimony { for_us: 1, ..backup }, BackendIsRight),
            (Testimony { our_log_confirms: true, their_log_confirms: true, ..backup }, BackendIsRight),
            (Testimony { meets_again: false, trailing: 1, ..backup }, Undecided),
            (Testimony { meets_again: false, trailing: 2, ..backup }, Forked),
            (Testimony { trailing: 2, ..backup }, Forked),
        ] {
            assert_eq!(testimony.rule(), ruling, "{testimony:?}");
        }
    }
}
