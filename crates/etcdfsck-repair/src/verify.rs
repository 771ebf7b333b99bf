//! What a staged directory must pass before it is swapped in.

use etcdfsck_check::catalogue::Code;

use crate::layout::Layout;

/// Opens the staged files.
pub fn verify(staged: &Layout, _tolerated: &[&Code]) -> Result<(), String> {
    staged.open().map(drop).map_err(|error| error.to_string())
}
