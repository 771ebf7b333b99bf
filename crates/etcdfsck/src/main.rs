//! The command line.

mod age;
mod commands;
mod html;
mod live;
mod output;
mod render;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use etcdfsck_check::words::defuse;

use crate::commands::{Command, Exit};
use crate::output::{Format, Output};

const EXIT_CODES: &str = "Exit status:
  0  sound, done, or shown
  1  damage or a difference found, a change refused, or something not found
  2  could not run: usage, no such path, not etcd data, no permission, or in use by a running etcd";

/// Checks and repairs etcd data directories and backups, offline.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    /// Output format
    #[arg(long, short = 'w', visible_alias = "write-out", global = true, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    etcdfsck_source::exit_on_bus_error();
    etcdfsck_source::scratch::remove_on_interrupt();
    etcdfsck_source::store::set_connector(etcdfsck_remote::store::connect);
    let cli = Cli::parse();
    let mut out = Output::new(cli.format);
    let result = cli.command.run(&mut out);
    let flushed = out.flush();
    let exit = match result.and_then(|exit| Ok(flushed.map(|()| exit)?)) {
        Ok(exit) => exit,
        Err(error) => {
            complain(&error);
            Exit::CouldNotRun
        }
    };
    ExitCode::from(exit as u8)
}

/// One line on standard error.
fn complain(error: &anyhow::Error) {
    if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
        let _ = writeln!(std::io::stderr(), "etcdfsck: {}", defuse(&format!("{error:#}")));
    }
}
