//! Several members side by side, and one member's copies of the membership.

mod compare;
mod copies;
mod difference;
mod divergence;
mod mentions;
mod next;
mod running;

pub use compare::{Comparison, Standing, compare, describe_coverage};
pub use copies::{MembershipCopy, Source, fingerprint, listing_obstacle, membership_copies, served_membership};
pub use difference::Difference;
pub use divergence::{Divergence, Support, divergences};
pub use mentions::{Mentions, find_address};
pub use next::Step;
pub use running::{Survey, Unseen, outrun, survey};
