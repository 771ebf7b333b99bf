//! `edit`: delete or put keys, or switch auth off, while etcd is stopped.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::ArgGroup;
use etcdfsck_check::words::size;
use etcdfsck_check::{Diagnosis, Key};
use etcdfsck_repair::edit::{Decision, Edit, LARGEST_VALUE, Planned};

use super::space::Quota;
use crate::commands::Exit;
use crate::documents::fix::OwnFields;
use crate::failure::Failure;
use crate::fix::{self, FixArgs};
use crate::output::{Output, with_progress};
use crate::{input, live, look};

#[derive(clap::Args)]
#[command(group(
    ArgGroup::new("change")
        .args(["delete", "delete_prefix", "put", "disable_auth", "compact", "plan"])
        .required(true)
        .multiple(true)
))]
pub struct Args {
    /// The data directory of a stopped member
    dir: PathBuf,

    /// Delete this key (repeatable)
    #[arg(long, value_name = "KEY")]
    delete: Vec<OsString>,

    /// Delete every key with this prefix (repeatable)
    #[arg(long, value_name = "PREFIX")]
    delete_prefix: Vec<OsString>,

    /// Set this key to the value in --value-file, or to its value in a --from copy (repeatable with --from)
    #[arg(long, value_name = "KEY")]
    put: Vec<OsString>,

    /// The value for --put, byte for byte
    #[arg(long, value_name = "FILE", requires = "put")]
    value_file: Option<PathBuf>,

    /// Disable authentication. Users and roles are kept
    #[arg(long)]
    disable_auth: bool,

    /// Remove all history and clear the NOSPACE alarm. While that alarm is raised, a delete does this automatically
    #[arg(long)]
    compact: bool,

    /// The keys and prefixes are given in base64, so that they can contain any byte
    #[arg(long)]
    key_base64: bool,

    /// Another member's data directory, or a backup or copy that has the value for --put. It is only read (repeatable)
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,

    /// Save this edit to a file, to apply the same edit on the other hosts with --plan
    #[arg(long, value_name = "FILE")]
    save_plan: Option<PathBuf>,

    /// Use the edit that was saved with --save-plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "save_plan"])]
    plan: Option<PathBuf>,

    #[command(flatten)]
    quota: Quota,

    #[command(flatten)]
    live: live::Flags,

    // Ends the heading of the flags above.
    #[command(flatten, next_help_heading = None::<&str>)]
    fix: FixArgs,
}

impl Args {
    fn edit(&self) -> anyhow::Result<Edit> {
        let edit = Edit {
            delete: self.keys("--delete", &self.delete)?,
            delete_prefixes: self.keys("--delete-prefix", &self.delete_prefix)?,
            put: self.keys("--put", &self.put)?,
            disable_auth: self.disable_auth,
            compact: self.compact,
        };
        let has_values = self.value_file.is_some() || !self.from.is_empty() || self.plan.is_some();
        ensure!(edit.put.is_empty() || has_values, Failure::usage("--put needs --value-file FILE or --from PATH"));
        ensure!(
            edit.put.len() <= 1 || self.value_file.is_none(),
            Failure::usage("--value-file works with only one --put")
        );
        Ok(edit)
    }

    fn keys(&self, flag: &str, given: &[OsString]) -> anyhow::Result<BTreeSet<Key>> {
        let mut keys = BTreeSet::new();
        for word in given {
            let key = look::key_bytes(word, self.key_base64)?;
            // As a prefix it would match every key, and it is what an unset shell variable gives.
            ensure!(!key.is_empty(), Failure::usage(format!("{flag} is empty")));
            keys.insert(Key(key));
        }
        Ok(keys)
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    let edit = args.edit()?;
    let value = args.value_file.as_deref().map(read_value).transpose()?;
    let followed = args.plan.as_deref().map(Decision::load).transpose()?;
    ensure!(
        edit == Edit::default() || followed.as_ref().is_none_or(|saved| saved.is_for(&edit, value.as_deref())),
        Failure::usage("this plan was saved with different arguments; use --plan without the edit's arguments")
    );

    let Some(session) = fix::begin("edit", &args.dir, &args.fix, out)? else { return Ok(Exit::Fine) };
    let copies = input::Sources::copies(&args.from, &args.live)?;
    let files = session.open()?;
    let diagnosis = with_progress(|| Diagnosis::of(&files));
    let decision =
        followed.unwrap_or_else(|| with_progress(|| Decision::new(&diagnosis, &copies, &edit, value.as_deref())));
    let Planned { plan, figures } =
        with_progress(|| decision.plan(&diagnosis, args.quota.bytes(), args.save_plan.as_deref()))?;
    fix::finish(session, plan, &OwnFields { edit: figures, ..OwnFields::default() }, &args.fix, out)
}

fn read_value(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut value = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_VALUE + 1).read_to_end(&mut value));
    let length = read.with_context(|| path.display().to_string())?;
    let problem = format!("larger than {}, which is too much for one value", size(LARGEST_VALUE));
    ensure!(length as u64 <= LARGEST_VALUE, Failure::unsuitable(path, problem));
    Ok(value)
}
