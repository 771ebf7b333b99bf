//! What counts as damage, before a write and after it.

use etcdfsck_check::catalogue::{Code, directory};
use etcdfsck_check::{Finding, Options, Severity, check};

use crate::layout::Layout;

/// Errors that say how a directory is run or what it is upgraded to, while all of its data is intact.
pub const NOT_DAMAGE: [&Code; 4] =
    [&directory::DIR_MODE, &directory::MEMBERSHIP_DIFFERS, &directory::V2_CONTENT, &directory::VERSION_TOO_OLD];

pub(crate) fn first_damage(findings: &[Finding]) -> Option<&Finding> {
    first_error(findings, &NOT_DAMAGE)
}

fn first_error<'f>(findings: &'f [Finding], tolerated: &[&Code]) -> Option<&'f Finding> {
    findings.iter().find(|finding| finding.severity == Severity::Error && !tolerated.contains(&finding.code))
}

/// The ordinary check of a staged directory: it may have no error but the `tolerated` ones.
pub fn verify(staged: &Layout, tolerated: &[&Code]) -> Result<(), String> {
    let files = staged.open().map_err(|error| error.to_string())?;
    let report = check(&files, &Options::default());
    first_error(&report.findings, tolerated)
        .map_or(Ok(()), |error| Err(format!("{}: {}.", error.code.name, error.message)))
}
