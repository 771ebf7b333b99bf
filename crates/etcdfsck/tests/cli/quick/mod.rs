//! The quick tier: tests of every directory in `testdata`, sound and damaged, that need no server and no network.

pub mod cases;
mod losses;
mod projection;
mod snapshots;
