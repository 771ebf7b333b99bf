//! What changed between two values of a key.

use std::time::Duration;

use similar::TextDiff;

use super::values::Reader;

/// After this long the diff is still right, but may be longer than need be.
const PATIENCE: Duration = Duration::from_secs(2);
const CONTEXT_LINES: usize = 3;

/// A unified diff without its two lines of file names; empty if the two read alike. `None` stands for no value.
pub fn between(reader: &Reader, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let [old, new] = [old, new].map(|value| value.map(|value| reader.as_text(key, value)).unwrap_or_default());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
    diff.unified_diff().context_radius(CONTEXT_LINES).to_string()
}
