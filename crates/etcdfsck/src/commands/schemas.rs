//! `schemas`: the files of `schema/`, from the types that the commands print.

use std::path::PathBuf;

use anyhow::Context;

use super::{Exit, check, completions, explain, export, get, history, inspect, keys, space, undelete, wal};
use crate::documents::{compare, fix, members};
use crate::render::diff;
use crate::schema::Schemas;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write to
    dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut schemas = Schemas::new();
    schemas.document::<etcdfsck_check::audit::Audit>("audit");
    schemas.document::<fix::BackupDocument>("backup");
    schemas.document::<etcdfsck_bundle::Bundle>("bundle");
    schemas.document::<check::Document>("check");
    schemas.document::<compare::Document>("compare");
    schemas.document::<completions::Document>("completions");
    schemas.document::<diff::Document>("diff");
    schemas.document::<explain::Document>("explain");
    schemas.document::<get::Document>("get");
    schemas.document::<inspect::Document>("inspect");
    schemas.document::<members::Document>("member list");
    schemas.document::<fix::RestoreDocument>("restore");
    schemas.document::<space::Report>("space");
    for command in ["edit", "prune", "repair", "shrink", "undo"] {
        schemas.document::<fix::PlanDocument>(command);
    }
    for edit in ["promote", "readdress", "reconcile", "remove", "solo"] {
        schemas.document::<fix::PlanDocument>(&format!("member {edit}"));
    }
    schemas.listing::<export::Exported, export::Summary>("export", "exported");
    schemas.listing::<history::Listed, history::Summary>("history", "versions");
    schemas.listing::<keys::Listed, keys::Summary>("keys", "keys");
    schemas.listing::<undelete::Deleted, undelete::Summary>("undelete", "deleted");
    schemas.listing::<wal::Record, wal::Summary>("wal", "entries");
    schemas.may_precede_failure::<etcdfsck_check::Report>("check", "targets");
    schemas.may_precede_failure::<etcdfsck_check::Command>("check", "next");

    std::fs::create_dir_all(&args.dir).with_context(|| args.dir.display().to_string())?;
    for (name, schema) in schemas.into_files() {
        let path = args.dir.join(format!("{name}.json"));
        std::fs::write(&path, format!("{schema:#}\n")).with_context(|| path.display().to_string())?;
    }
    Ok(Exit::Fine)
}
