//! Several members side by side, and one member's copies of the membership.

mod compare;
mod copies;
mod difference;
mod divergence;
mod log_end;
mod mentions;
mod survivors;

pub use compare::{Comparison, Contender, Standing, compare};
pub use copies::{MembershipCopy, Source, effective_cluster, fingerprint, membership_copies};
pub use difference::Difference;
pub use divergence::{Divergence, Support, divergences};
pub use log_end::LogEnd;
pub use mentions::{Mentions, find_address};
pub use survivors::{Coverage, Survivors};
