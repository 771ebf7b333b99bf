//! The check of a result, before it takes the place of anything.

use etcdfsck_check::Diagnosis;
use etcdfsck_check::catalogue::{Concern, log};

use crate::layout::Layout;

/// A staged directory must be a member, and free of damage. How it is run and upgraded is not the write's concern.
pub(crate) fn verify(staged: &Layout, awaits_leader: bool) -> Result<(), String> {
    let files = staged.open().map_err(|error| error.to_string())?;
    for finding in Diagnosis::of(&files).findings().iter() {
        let is_fault = finding.is_damage() || (finding.is_error() && finding.concern() == Concern::Identity);
        if is_fault && !(awaits_leader && finding.code == &log::WAL_ENTRIES_LOST) {
            return Err(format!("{}: {}.", finding.code.name, finding.message));
        }
    }
    Ok(())
}
