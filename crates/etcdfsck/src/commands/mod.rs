//! The commands: each parses its flags, calls the inner crates and renders the result.

mod audit;
mod backup;
mod bundle;
mod check;
mod compare;
mod completions;
mod diff;
mod edit;
mod explain;
mod export;
mod get;
mod history;
mod inspect;
mod keys;
mod man_pages;
mod member;
mod prune;
mod repair;
mod restore;
mod schemas;
mod shrink;
pub mod space;
mod undelete;
mod undo;
mod wal;

use crate::output::{Colour, Format, Output};

const EXIT_CODES: &str = "Exit status:
  0  healthy, done, or shown
  1  damage or a difference found, a change refused, or something not found
  2  could not run: bad arguments or path, no permission, or etcd is running";

/// In the help, the options of all commands stand after those of one.
const LAST: usize = 900;

/// Checks and repairs etcd data directories, backups and clusters.
#[derive(clap::Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Cli {
    /// Output format
    #[arg(long, short = 'w', visible_alias = "write-out", global = true, display_order = LAST, value_enum)]
    #[arg(default_value_t = Format::Text, visible_short_alias = 'o', overrides_with_all = ["format", "json"])]
    pub format: Format,

    /// The same as --format json
    #[arg(long, global = true, display_order = LAST, overrides_with = "json")]
    pub json: bool,

    /// When to use colors; auto means on a terminal, unless NO_COLOR is set
    #[arg(long = "color", value_name = "WHEN", global = true, display_order = LAST, value_enum)]
    #[arg(default_value_t = Colour::Auto, num_args = 0..=1, default_missing_value = "always", overrides_with = "colour")]
    pub colour: Colour,

    /// Read ssh:// paths as root, with sudo on their host
    #[arg(long, global = true, display_order = LAST)]
    pub sudo: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a data directory, a backup or a running cluster, and say whether etcd will start
    Check(Box<check::Args>),
    /// Say whether the members of a cluster agree, and which one has the best data
    Compare(compare::Args),
    /// Say whether a migration, restore or upgrade kept everything
    Diff(Box<diff::Args>),
    /// Say which backups in a directory or bucket can be restored
    Audit(audit::Args),
    /// Explain a finding code or the errors in etcd's log, and say what to do
    Explain(explain::Args),
    /// Repair a damaged member, with the least possible loss
    Repair(repair::Args),
    /// Make a new data directory from a backup, at any revision that the backup or a WAL includes
    Restore(Box<restore::Args>),
    /// Make a backup of a stopped member, including the committed entries of its WAL
    Backup(backup::Args),
    /// List or change the members of a cluster, without a quorum
    #[command(subcommand)]
    Member(member::MemberCommand),
    /// Delete or put keys, or switch authentication off, offline
    Edit(Box<edit::Args>),
    /// Remove leftover copies and files from a data directory and next to it
    Prune(prune::Args),
    /// Compact, defragment and clear NOSPACE, offline
    Shrink(shrink::Args),
    /// Show what uses the space
    Space(space::Args),
    /// Reverse the last write to a data directory
    Undo(undo::Args),
    /// Show IDs, indexes, members, leases, users, alarms and hashes, or one page of the db
    Inspect(inspect::Args),
    /// List the WAL entries, each with its effect
    Wal(wal::Args),
    /// List the keys that etcd would serve
    Keys(keys::Args),
    /// Print the value of one key
    Get(get::Args),
    /// List every version of a key that is still in the db, its free pages or the WAL
    History(history::Args),
    /// List deleted keys, and write their last values
    Undelete(undelete::Args),
    /// Write keys and Kubernetes objects to files, as they are now or were earlier
    Export(export::Args),
    /// Write an archive for a bug report that has the damage but no values
    Bundle(Box<bundle::Args>),
    /// Print a shell completion script
    Completions(completions::Args),
    /// Write a manual page for each command; for packaging
    #[command(hide = true)]
    ManPages(man_pages::Args),
    /// Write the JSON Schema of each output; for the repository
    #[command(hide = true)]
    Schemas(schemas::Args),
}

/// The exit status. Any `Err` is `CouldNotRun` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Fine = 0,
    /// Damage or a difference was found, a change was refused, or something was not found.
    Problem = 1,
    CouldNotRun = 2,
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Exit> {
        if matches!(self, Self::Wal(_) | Self::Keys(_) | Self::History(_) | Self::Undelete(_)) {
            out.wrap_only_on_terminal();
        }
        match self {
            Self::Check(args) => check::run(&args, out),
            Self::Diff(args) => diff::run(&args, out),
            Self::Audit(args) => audit::run(&args, out),
            Self::Compare(args) => compare::run(&args, out),
            Self::Member(command) => command.run(out),
            Self::Explain(args) => explain::run(&args, out),
            Self::Repair(args) => repair::run(&args, out),
            Self::Restore(args) => restore::run(&args, out),
            Self::Backup(args) => backup::run(&args, out),
            Self::Edit(args) => edit::run(&args, out),
            Self::Prune(args) => prune::run(&args, out),
            Self::Shrink(args) => shrink::run(&args, out),
            Self::Space(args) => space::run(&args, out),
            Self::Undo(args) => undo::run(&args, out),
            Self::Inspect(args) => inspect::run(&args, out),
            Self::Wal(args) if args.values => out.unwrapped(|out| wal::run(&args, out)),
            Self::Wal(args) => wal::run(&args, out),
            Self::Keys(args) => keys::run(&args, out),
            Self::Get(args) => out.unwrapped(|out| get::run(&args, out)),
            Self::History(args) => history::run(&args, out),
            Self::Undelete(args) => undelete::run(&args, out),
            Self::Export(args) => export::run(&args, out),
            Self::Bundle(args) => bundle::run(&args, out),
            Self::Completions(args) => out.unwrapped(|out| completions::run(&args, out)),
            Self::ManPages(args) => man_pages::run(&args),
            Self::Schemas(args) => schemas::run(&args),
        }
    }
}
