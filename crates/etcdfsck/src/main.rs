//! The command line.

mod age;
mod commands;
mod documents;
mod failure;
mod fix;
mod html;
mod input;
mod live;
mod look;
mod output;
mod render;
mod schema;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod static_glibc;
mod terminal;
mod time;
mod usage;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use etcdfsck_source::store::Store;

use crate::commands::{Cli, Exit};
use crate::failure::Failure;
use crate::output::Output;

#[global_allocator]
static ALLOCATOR: etcdfsck_source::HugePages = etcdfsck_source::HugePages;

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    static_glibc::use_built_in_name_services();
    etcdfsck_source::exit_on_bus_error();
    etcdfsck_source::interrupt::watch();
    etcdfsck_source::allow_many_open_files();
    let exit = match parse() {
        Ok(cli) => run(cli),
        Err(error) => usage::report(error),
    };
    ExitCode::from(exit as u8)
}

fn parse() -> Result<Cli, clap::Error> {
    // A width of 0 leaves the lines of the help as they are.
    let command = Cli::command().term_width(terminal::width_of(std::io::stdout()).unwrap_or(0));
    Cli::from_arg_matches(&live::without_empty_variables(command).try_get_matches_from(usage::arguments())?)
}

fn run(cli: Cli) -> Exit {
    etcdfsck_source::store::set_connector(if cli.sudo { connect::<true> } else { connect::<false> });
    cli.colour.apply();
    let mut out = Output::new(if cli.json { usage::last_format() } else { cli.format });
    let result = cli.command.run(&mut out);
    if let Err(error) = &result {
        // Standard output may be the very thing that failed.
        let _ = out.failure(&Failure::of(error));
    }
    let flushed = out.flush();
    match result.and_then(|exit| Ok(flushed.map(|()| exit)?)) {
        Ok(exit) => exit,
        Err(error) => {
            complain(&error);
            Exit::CouldNotRun
        }
    }
}

fn connect<const USES_SUDO: bool>(url: &str) -> Option<std::io::Result<Box<dyn Store>>> {
    etcdfsck_remote::ssh::connect(url, USES_SUDO).or_else(|| etcdfsck_remote::store::connect(url))
}

fn complain(error: &anyhow::Error) {
    if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
        output::tell(&Failure::of(error).to_string());
    }
}
