//! The flags of every command that changes a directory, and the printing around its write.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use etcdfsck_check::Command;
use etcdfsck_remote::ssh;
use etcdfsck_repair::{Begun, Call, Plan, Request, Session};

use crate::commands::Exit;
use crate::documents::fix::OwnFields;
use crate::failure::Failure;
use crate::input::Input;
use crate::output::{Output, with_progress};
use crate::render;

#[derive(Clone, clap::Args)]
pub struct FixArgs {
    /// Apply the plan in place. Without this flag, the plan is only shown
    #[arg(long)]
    pub apply: bool,

    /// Confirm that you accept the losses that the plan lists
    #[arg(long)]
    pub accept_loss: bool,

    /// Write the result to this new directory, and do not change DIR. --apply is not needed
    #[arg(long, value_name = "NEW", conflicts_with_all = ["undo_dir", "no_undo"])]
    pub out: Option<PathBuf>,

    /// Where undo records are kept [default: DIR.undo]
    #[arg(long, value_name = "PATH")]
    pub undo_dir: Option<PathBuf>,

    /// Do not save an undo record. Use this when the disk is full
    #[arg(long, conflicts_with = "undo_dir")]
    pub no_undo: bool,

    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    pub wal_dir: Option<PathBuf>,
}

/// Locks `dir` and deals with any interrupted write. `None` means that this was all there is to do, and is printed.
pub fn begin(command: &str, dir: &Path, args: &FixArgs, out: &mut Output) -> anyhow::Result<Option<Session>> {
    out.allow(&[])?;
    let FixArgs { apply, accept_loss, out: new_dir, undo_dir, no_undo, wal_dir } = args.clone();
    let elsewhere = || Failure::unsuitable(dir, "only a local directory can be changed; run this command on that host");
    anyhow::ensure!(!ssh::is_url(dir), elsewhere());
    let input = Input::new(dir, wal_dir.as_deref());
    let target = input.open_stored()?;
    // A configuration file names the WAL directory too.
    let configured = input.config(None).and(target.separate_wal_dir()).map(Path::to_owned);
    let wal_dir = wal_dir.or(configured);
    let request = Request::new(command, std::env::args_os().skip(1).filter(|word| word != "--accept-loss"));
    let command_line = repeatable(std::env::args_os().skip(1));
    let call = Call { request, command_line, apply, accept_loss, out: new_dir, undo_dir, no_undo, wal_dir };
    match with_progress(|| Session::begin(target, call))? {
        Begun::Ready(session) => Ok(Some(*session)),
        Begun::Ended(outcome) => {
            render::fix::begin(out, &outcome, false)?;
            render::fix::show(out, &outcome, &OwnFields::default(), args).map(|_| None)
        }
    }
}

/// Applies the plan if that was asked for and nothing speaks against it, and prints the outcome.
pub fn finish(session: Session, plan: Plan, own: &OwnFields, args: &FixArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let prepared = session.prepare(plan)?;
    render::fix::begin(out, &prepared.outcome, prepared.will_write())?;
    match with_progress(|| prepared.run()) {
        Ok(outcome) => render::fix::show(out, &outcome, own, args),
        Err(error) => {
            // The error says more than a failure to print could.
            let _ = render::fix::failed(out);
            Err(error.into())
        }
    }
}

/// A command line without its format, which depends on who reads it next, and without its password.
fn repeatable(mut given: impl Iterator<Item = OsString>) -> Command {
    let mut words = Vec::new();
    while let Some(word) = given.next() {
        let text = word.to_string_lossy();
        let (flag, value) = text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value.into())));
        match flag {
            "--" => words.extend([word].into_iter().chain(given.by_ref())),
            "--format" | "--write-out" | "-w" | "-o" | "--password" => _ = value.or_else(|| given.next()),
            "--user" => {
                let login = value.or_else(|| given.next()).unwrap_or_default();
                words.extend(["--user", login.to_string_lossy().split(':').next().unwrap_or_default()].map(Into::into));
            }
            _ if flag == "--json" || flag.starts_with("-w") || flag.starts_with("-o") => {}
            _ => words.push(word),
        }
    }
    Command::new(words)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_repeated_command_line_has_no_password_and_no_format() {
        for (given, repeated) in [
            ("repair d --format json --apply", "repair d --apply"),
            ("-wjson repair d --write-out=json", "repair d"),
            ("repair d --user root:secret --from e", "repair d --user root --from e"),
            ("repair d --user=root:se=cret --password secret --password=secret", "repair d --user root"),
            ("repair d -o json --json -ojson --out e", "repair d --out e"),
            ("repair -- -w", "repair -- -w"),
        ] {
            assert_eq!(super::repeatable(given.split(' ').map(Into::into)).to_string(), format!("etcdfsck {repeated}"));
        }
    }
}
