//! `inspect`: everything about a member or backup but its keys.

mod facts;
mod gather;
mod page;
mod text;

use etcdfsck_check::Diagnosis;
use etcdfsck_check::view::View;
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_kube::Keyring;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::past::{Journal, Timeline};
use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Exit;
use crate::look::Subject;
use crate::look::listing::report_missing;
use crate::look::times::At;
use crate::output::{Format, Output, with_progress};

#[derive(clap::Args)]
#[command(mut_arg("rev", |rev| rev.help("Compute HashKV at this revision")))]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    #[command(flatten)]
    at: At,

    /// Show this page of the db, and the pages that point to it
    #[arg(long, value_name = "N", conflicts_with_all = ["rev", "at"])]
    page: Option<u64>,
}

/// Everything about a member or backup except its keys. With `--page`, one page of the db.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Document<'a> {
    Member(&'a facts::Inspection<'a>),
    Page(&'a page::Shown<'a>),
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let files = args.subject.open()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let member = &diagnosis.member;
    if let Some(id) = args.page {
        return page::show(member, id, out);
    }
    let arena = Arena::default();
    let salvaged = diagnosis.salvage(&arena);
    let view = View::of(&diagnosis, salvaged.as_ref(), KeyRange::ALL);
    let asked =
        args.at.resolve(out, || with_progress(|| Timeline::of(&Journal::of(member), None, &Keyring::default())))?;
    let mut inspection = gather::inspect(&files.name, asked.as_ref().map_or(0, |asked| asked.revision), member, &view);
    match asked {
        Ok(asked) => inspection.at = asked.at,
        Err(why) => {
            (inspection.hashkv, inspection.served_hashkv) = (None, None);
            inspection.missing.push(why);
        }
    }
    if let Some(endpoint) = &files.endpoint {
        inspection.add_live(endpoint);
    }
    match out.format {
        Format::Json => out.json(&Document::Member(&inspection))?,
        _ => inspection.write_text(out)?,
    }
    Ok(report_missing(out, &inspection.missing)?)
}
