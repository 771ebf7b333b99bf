//! What happened before: each log entry with its effect, and every version of a key that survives anywhere.

mod infer;
mod journal;
mod v2;
mod versions;

pub use journal::{Certainty, Item, Journal, Standing, Step};
pub use versions::{Api, KeyVersion, Past, Source};
