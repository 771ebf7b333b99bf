//! The compressed file or archive that the target came out of is whole.

use etcdfsck_source::Files;
use etcdfsck_source::container::Damage;

use crate::catalogue::store as codes;
use crate::words::quote;
use crate::{Finding, Findings};

pub(crate) fn check(files: &Files, findings: &mut Findings) {
    let Some(unpacked) = &files.unpacked else { return };
    findings.extend(unpacked.damage.as_ref().map(finding));
    for name in unpacked.skipped() {
        let message = format!("{} is a link, a device or a name that leads elsewhere", quote(name.as_bytes()));
        findings.push(Finding::new(&codes::CONTAINER_SKIPPED, message));
    }
}

pub(crate) fn finding(damage: &Damage) -> Finding {
    Finding::new(if damage.cut { &codes::CONTAINER_TRUNCATED } else { &codes::CONTAINER_CORRUPT }, damage.to_string())
}
