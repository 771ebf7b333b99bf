//! What counts as damage, before a write and after it.

use etcdfsck_check::catalogue::{Code, directory, log};
use etcdfsck_check::{Finding, Options, Severity, check};

use crate::layout::Layout;

/// Errors that say how a directory is run or what it is upgraded to, while all of its data is intact.
pub const NOT_DAMAGE: [&Code; 4] =
    [&directory::DIR_MODE, &directory::MEMBERSHIP_DIFFERS, &directory::V2_CONTENT, &directory::VERSION_TOO_OLD];

pub(crate) fn first_damage(findings: &[Finding]) -> Option<&Finding> {
    findings.iter().find(|finding| is_damage(finding))
}

/// A log that ends before its backend may be harmless, but a write would remove the only sign that it is not.
pub(crate) fn is_damage(finding: &Finding) -> bool {
    (finding.severity == Severity::Error && !NOT_DAMAGE.contains(&finding.code))
        || finding.code == &log::WAL_ENTRIES_LOST
}

/// The ordinary check of a staged directory: it may have no error but the `tolerated` ones.
pub fn verify(staged: &Layout, tolerated: &[&Code]) -> Result<(), String> {
    let files = staged.open().map_err(|error| error.to_string())?;
    let report = check(&files, &Options::default());
    let is_fault = |finding: &&Finding| finding.severity == Severity::Error && !tolerated.contains(&finding.code);
    report
        .findings
        .iter()
        .find(is_fault)
        .map_or(Ok(()), |error| Err(format!("{}: {}.", error.code.name, error.message)))
}
