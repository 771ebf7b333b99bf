//! What happened before, and when: each log entry with its effect, and every version of a key that survives anywhere.

mod clocks;
mod deleted;
mod earlier;
mod infer;
mod inferred;
mod journal;
mod known;
mod number;
mod readings;
mod timeline;
mod v2;
mod versions;

pub use deleted::{DeletedKey, LastValue, Present, deleted_keys};
pub use earlier::{Earlier, OutOfReach};
pub use journal::{Certainty, Item, Journal, Standing, Step};
pub use timeline::{Deletion, Located, Span, Timeline, Unlocated};
pub use v2::V2Change;
pub use versions::{Api, KeyVersion, Past, Source, known_keys};
