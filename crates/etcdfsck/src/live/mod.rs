//! Running clusters: etcdctl's flags, and members that are read whole or key by key.

pub mod cluster;
mod flags;
mod side;
mod snapshot;

use anyhow::Context;
use etcdfsck_remote::live::{Connection, Endpoint, LiveError, Status};
pub use flags::{DestinationFlags, Flags, LiveFlag, without_empty_variables};
pub use side::LiveSide;
pub use snapshot::snapshot;

use crate::failure::Failure;

pub struct Answer<'a> {
    pub url: &'a str,
    pub endpoint: Endpoint,
    pub status: Status,
}

/// The first of `urls` that answers. A learner serves few requests, so it is taken only if no voter answers.
pub fn connect<'a>(urls: &'a str, connection: &Connection) -> anyhow::Result<Answer<'a>> {
    anyhow::ensure!(
        !urls.contains('@'),
        Failure::usage("an endpoint must not contain a user name or password; use --user")
    );
    let (mut learner, mut first_error) = (None, None);
    for url in urls.split_terminator(',').map(str::trim) {
        match ask(url, None, connection).with_context(|| url.to_owned()) {
            Ok(answer) if answer.status.is_learner => learner = learner.or(Some(answer)),
            Ok(answer) => return Ok(answer),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    learner.ok_or_else(|| first_error.unwrap_or_else(|| Failure::usage("no endpoint was given").into()))
}

fn ask<'a>(url: &'a str, voter: Option<&str>, connection: &Connection) -> Result<Answer<'a>, LiveError> {
    let endpoint = Endpoint::connect(url, voter, connection)?;
    Ok(Answer { url, status: endpoint.status()?, endpoint })
}
