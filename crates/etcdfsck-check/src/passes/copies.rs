//! The backend against a backup or a peer: equal rows under equal revisions.

use etcdfsck_model::{Bitmap, Member};

use super::{at_row, in_backend};
use crate::catalogue::backend as codes;
use crate::words::quote;
use crate::{Finding, Findings, Severity};

pub(crate) fn check(member: &Member<'_>, copy: &Member<'_>, verified: &mut Bitmap, findings: &mut Findings) {
    let (backend, theirs, name) = (&member.backend, copy.served().keys, copy.files.path().display());
    if member.backend_file.zip(copy.backend_file).is_some_and(|(own, other)| own.is_same_file(other)) {
        return findings.push(Finding::new(&codes::COPY_UNRELATED, format!("{name} is this very backend")));
    }
    let (history, compacted) = (&backend.history, backend.records.compacted());
    // With its own rows gone, this member says nothing about the copy, which may be just what repairs it.
    if history.rows().is_empty() && findings.has_errors() {
        return;
    }
    let (mut equal, mut differing, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
    for row in theirs.rows().take_while(|row| row.revision.main <= backend.revision()) {
        // The copy shows that a row outlasted our compaction only if it reaches that far itself.
        let is_due = || {
            row.revision.main > compacted
                || (theirs.revision() >= compacted && theirs.get_at(row.key, compacted) == Some(row))
        };
        match history.position_of(row.revision) {
            Some(position) if history.row(position) == row => equal.push(position),
            Some(position) => differing.push(position),
            None if is_due() => lacking.push((row.revision, row.key)),
            None => {}
        }
    }
    if equal.len() <= differing.len() {
        let reason =
            if differing.is_empty() { "shares no revision with this backend" } else { "is of another history" };
        return findings.push(Finding::new(&codes::COPY_UNRELATED, format!("{name} {reason}")));
    }
    for position in differing {
        let row = history.row(position);
        let message = format!("Key {} at revision {} differs from {name}", quote(row.key), row.revision);
        let finding = at_row(member, position, &codes::COPY_DIFFERS, message);
        findings.push(match verified.contains(position) {
            true => finding
                .severity(Severity::Warning)
                .detail("The log confirms this member, so the copy is the damaged one."),
            false => finding,
        });
    }
    for (revision, key) in lacking.into_iter().filter(|_| backend.is_whole()) {
        let message = format!("Key {} at revision {revision} is in {name} but not here", quote(key));
        findings.push(in_backend(member, &codes::COPY_DIFFERS, message).revision(revision.main).key(key));
    }
    for position in equal {
        verified.insert(position);
    }
}
