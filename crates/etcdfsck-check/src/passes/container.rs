//! The compressed file, archive or chain of deltas that the target came out of is whole.

use etcdfsck_model::Member;
use etcdfsck_source::Files;
use etcdfsck_source::container::Damage;
use etcdfsck_source::store::chain::DeltaFlaw;

use crate::catalogue::{Concern, store as codes};
use crate::words::{count, quote, span};
use crate::{Finding, Findings};

pub(crate) fn check(files: &Files, findings: &mut Findings) {
    let Some(unpacked) = &files.unpacked else { return };
    findings.extend(unpacked.damage.as_ref().map(finding));
    if let Some(first) = unpacked.passed_over.first() {
        let (backups, first) = (count(unpacked.passed_over.len(), "backup"), quote(first.as_bytes()));
        let message = format!("The archive also holds {backups}, such as {first}. Only its data directory was read");
        findings.push(Finding::new(&codes::CONTAINER_HOLDS_MORE, message));
    }
    for name in unpacked.skipped() {
        let message =
            format!("{} is a link, a device or a path that points outside the archive", quote(name.as_bytes()));
        findings.push(Finding::new(&codes::CONTAINER_SKIPPED, message));
    }
}

pub(crate) fn finding(damage: &Damage) -> Finding {
    Finding::new(if damage.cut { &codes::CONTAINER_TRUNCATED } else { &codes::CONTAINER_CORRUPT }, damage.to_string())
}

pub(crate) fn delta_finding(flaw: &DeltaFlaw) -> Finding {
    match flaw {
        DeltaFlaw::Container(damage) => finding(damage),
        DeltaFlaw::Content(fault) => Finding::new(&codes::DELTA_CORRUPT, fault.to_string()),
    }
}

pub(crate) fn broken_chain(member: &Member<'_>) -> Option<Finding> {
    let deltas = member.files.deltas.as_ref()?;
    let reached = member.served().keys.revision();
    let first = reached.checked_add(1).filter(|first| *first <= deltas.goal)?;
    let missing = span("revision", "revisions", first, deltas.goal);
    let finding = match &deltas.obstacle {
        // Unlike a damaged archive, it casts no doubt on what was read before it.
        Some((path, flaw)) => Finding::new(&codes::DELTA_CORRUPT, flaw.to_string()).in_file(path),
        None if member.files.db.is_none() => {
            Finding::new(&codes::CHAIN_BROKEN, "No full snapshot comes before the deltas")
        }
        None => Finding::new(&codes::CHAIN_BROKEN, format!("No delta holds revision {first}")),
    };
    Some(
        finding
            .about(Concern::Files)
            .detail(format!("So the chain is missing {missing}."))
            .revisions(first, deltas.goal),
    )
}
