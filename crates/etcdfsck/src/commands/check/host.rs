//! `check` without a path: the etcd of this host.

use std::io::Write;
use std::path::Path;

use etcdfsck_check::words::{defuse, shell_path};
use etcdfsck_source::installed::{Installation, Search};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Args, Document};
use crate::failure::{Cause, Failure};
use crate::output::{Format, Output};

/// An etcd installation on this host.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "check.found")]
pub struct Found {
    /// What `path` is, for people.
    what: &'static str,
    /// The file or directory by which it was found.
    path: String,
}

/// Says what it found, and fails if that is nothing.
pub(super) fn search(args: &Args, out: &mut Output, document: &mut Document) -> anyhow::Result<Vec<Installation>> {
    let Search { found, passed_over, places } = Search::under(args.config.root.as_deref().unwrap_or(Path::new("/")));
    if found.is_empty() {
        let places = Vec::from_iter(places.iter().map(|place| place.to_string_lossy()));
        let what = if args.cluster.is_some() { "an endpoint" } else { "its data directory or configuration" };
        let message = format!("found no etcd; give {what}. Looked at {}", places.join(" "));
        anyhow::bail!(Failure::new(Cause::NotFound, message));
    }
    if out.format == Format::Text {
        for Installation { what, place, .. } in &found {
            writeln!(out, "Found {what}: {}", defuse(&shell_path(place)))?;
        }
        for Installation { what, place, .. } in &passed_over {
            writeln!(out, "Skipped {what} that points to no data: {}", defuse(&shell_path(place)))?;
        }
    }
    let describe = |it: &Installation| Found { what: it.what, path: it.place.to_string_lossy().into() };
    (document.found, document.passed_over) =
        (found.iter().map(describe).collect(), passed_over.iter().map(describe).collect());
    Ok(found)
}
