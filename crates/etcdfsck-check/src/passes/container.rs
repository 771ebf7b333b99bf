//! The compressed file or archive that the target came out of is whole.

use etcdfsck_source::Files;
use etcdfsck_source::container::Damage;

use crate::catalogue::store as codes;
use crate::words::{count, quote};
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
        let message = format!("{} is a link, a device or a name that leads elsewhere", quote(name.as_bytes()));
        findings.push(Finding::new(&codes::CONTAINER_SKIPPED, message));
    }
}

pub(crate) fn finding(damage: &Damage) -> Finding {
    Finding::new(if damage.cut { &codes::CONTAINER_TRUNCATED } else { &codes::CONTAINER_CORRUPT }, damage.to_string())
}
