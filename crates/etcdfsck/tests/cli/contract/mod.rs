//! What scripts rely on: the JSON Schema, command lines, exit codes, finding codes and stored formats.

mod errors;
mod exit_status;
mod library;
pub mod metrics;
mod names;
pub mod schema;
mod stored;

use std::path::{Path, PathBuf};

fn beside(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/contract").join(name)
}
