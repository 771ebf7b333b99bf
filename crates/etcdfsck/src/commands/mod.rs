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

use crate::output::{Format, Output};

const EXIT_CODES: &str = "Exit status:
  0  sound, done, or shown
  1  damage or a difference found, a change refused, or something not found
  2  could not run: usage, no such path, not etcd data, no permission, or in use by a running etcd";

/// Checks and repairs etcd data directories, backups and clusters.
#[derive(clap::Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Cli {
    /// Output format
    #[arg(long, short = 'w', visible_alias = "write-out", global = true, value_enum, default_value_t = Format::Text)]
    #[arg(overrides_with = "format")]
    pub format: Format,

    /// Read ssh:// paths as root, with sudo on their host
    #[arg(long, global = true)]
    pub sudo: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether a data directory, backup or running cluster is sound, and whether etcd will start on it
    Check(Box<check::Args>),
    /// Say whether the members of a cluster agree, and which is the best survivor
    Compare(compare::Args),
    /// Say whether a migration, restore or upgrade kept everything
    Diff(Box<diff::Args>),
    /// Say which backups in a directory or bucket would restore
    Audit(audit::Args),
    /// Say what a finding or an etcd log means, and what to do
    Explain(explain::Args),
    /// Bring a damaged member back with every byte that survives
    Repair(repair::Args),
    /// Make a new data directory from a backup, at any revision that it or a surviving log reaches
    Restore(Box<restore::Args>),
    /// Make a backup of a stopped member, the committed end of its log included
    Backup(backup::Args),
    /// List or rewrite the membership, without a quorum
    #[command(subcommand)]
    Member(member::MemberCommand),
    /// Delete or put keys, or switch authentication off, offline
    Edit(Box<edit::Args>),
    /// Take stray copies and leftovers out of a data directory and its surroundings
    Prune(prune::Args),
    /// Compact, defragment and clear NOSPACE, offline
    Shrink(shrink::Args),
    /// Show what takes the room
    Space(space::Args),
    /// Reverse the last write to a data directory
    Undo(undo::Args),
    /// Show IDs, indexes, members, leases, users, alarms and hashes, or one page of the backend
    Inspect(inspect::Args),
    /// List the log's entries, each with its effect
    Wal(wal::Args),
    /// List the keys that etcd would serve
    Keys(keys::Args),
    /// Print the value of one key
    Get(get::Args),
    /// List every version of a key that the backend, its freed pages or the log still hold
    History(history::Args),
    /// List deleted keys, and write their last values
    Undelete(undelete::Args),
    /// Write keys and Kubernetes objects as they are, or were at some time, ready to be put back
    Export(export::Args),
    /// Write an archive for a bug report, with the damage and without the values
    Bundle(Box<bundle::Args>),
    /// Print the script with which a shell completes commands and flags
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
            Self::Wal(args) => wal::run(&args, out),
            Self::Keys(args) => keys::run(&args, out),
            Self::Get(args) => get::run(&args, out),
            Self::History(args) => history::run(&args, out),
            Self::Undelete(args) => undelete::run(&args, out),
            Self::Export(args) => export::run(&args, out),
            Self::Bundle(args) => bundle::run(&args, out),
            Self::Completions(args) => completions::run(&args, out),
            Self::ManPages(args) => man_pages::run(&args),
            Self::Schemas(args) => schemas::run(&args),
        }
    }
}
