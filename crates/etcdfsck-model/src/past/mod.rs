//! What happened before: each log entry with its effect, and every version of a key that survives anywhere.

mod deleted;
mod infer;
mod journal;
mod v2;
mod versions;

pub use deleted::{DeletedKey, LastValue, Present, deleted_keys};
pub use journal::{Certainty, Item, Journal, Standing, Step};
pub use versions::{Api, KeyVersion, Past, Source};
