//! Running clusters: etcdctl's flags, and a member that is read key by key.

mod flags;
mod side;

use anyhow::Context;
use etcdfsck_remote::live::{Connection, Endpoint, Status};
pub use flags::{DestinationFlags, Flags, without_empty_variables};
pub use side::LiveSide;

use crate::failure::Failure;

pub struct Answer<'a> {
    pub url: &'a str,
    pub endpoint: Endpoint,
    pub status: Status,
}

/// The first of `urls` that answers.
pub fn connect<'a>(urls: &'a str, connection: &Connection) -> anyhow::Result<Answer<'a>> {
    anyhow::ensure!(!urls.contains('@'), Failure::usage("an endpoint takes no user name or password; use --user"));
    let attempt = |url: &'a str| {
        let endpoint = Endpoint::connect(url, connection).with_context(|| url.to_owned())?;
        Ok(Answer { url, status: endpoint.status().with_context(|| url.to_owned())?, endpoint })
    };
    let (first, others) = urls.split_once(',').unwrap_or((urls, ""));
    attempt(first).or_else(|error| others.split_terminator(',').find_map(|url| attempt(url).ok()).ok_or(error))
}
