//! The commands of the manual, run as written.

mod examples;
mod links;
mod markdown;
mod reference;
mod runbooks;
mod scene;
