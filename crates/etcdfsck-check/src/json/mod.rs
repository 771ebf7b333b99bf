//! How stored bytes and paths, which need not be UTF-8, are spelt in JSON.

pub mod named;

use std::path::PathBuf;

use serde::{Serialize, Serializer};

/// For `serialize_with`, on a path or an optional one that is read and never fed back.
pub fn lossy_path<'a, S: Serializer>(path: impl Into<Option<&'a PathBuf>>, serializer: S) -> Result<S::Ok, S::Error> {
    path.into().map(|path| path.to_string_lossy()).serialize(serializer)
}
