//! `audit`, `restore` and `backup`, and the containers and object stores that every command reads.

mod audit;
mod backup;
mod buckets;
mod containers;
mod distributions;
mod flaky_server;
mod gardener;
mod pack;
mod restore;
mod roll_forward;
mod stores;
