//! Running clusters as inputs: etcdctl's flags, and a member read either key by key or as a snapshot.

mod flags;
mod side;
mod snapshot;

pub use flags::{DestinationFlags, Flags};
pub use side::LiveSide;
pub use snapshot::{Input, Snapshot};

use std::path::Path;

use anyhow::Context;
use etcdfsck_remote::live::{Connection, Endpoint, Status, is_endpoint};

use crate::failure::Failure;

/// The URLs in a PATH argument, if that is what it holds. Several are separated by commas, as for etcdctl.
pub fn urls(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| is_endpoint(text))
}

/// The first of `urls` that answers.
fn connect(urls: &str, connection: &Connection) -> anyhow::Result<(Endpoint, Status)> {
    anyhow::ensure!(!urls.contains('@'), Failure::usage("an endpoint takes no user name or password; use --user"));
    let attempt = |url: &str| {
        let answered = Endpoint::connect(url, connection).and_then(|endpoint| Ok((endpoint.status()?, endpoint)));
        answered.map(|(status, endpoint)| (endpoint, status)).with_context(|| url.to_owned())
    };
    let (first, others) = urls.split_once(',').unwrap_or((urls, ""));
    attempt(first).or_else(|error| others.split_terminator(',').find_map(|url| attempt(url).ok()).ok_or(error))
}
