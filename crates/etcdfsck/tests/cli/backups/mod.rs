//! `audit`, `restore` and `backup`, and the containers and object stores that every command reads.

mod audit;
mod backup;
mod buckets;
mod containers;
pub mod distributions;
mod flaky_server;
pub mod gardener;
pub mod pack;
mod providers;
mod restore;
mod roll_forward;
pub mod stores;
