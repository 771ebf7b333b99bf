//! The command line.

mod age;
mod commands;
mod fix;
mod html;
mod live;
mod look;
mod output;
mod render;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod static_glibc;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use etcdfsck_check::words::defuse;

use crate::commands::{Cli, Exit};
use crate::output::Output;

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    static_glibc::use_built_in_name_services();
    etcdfsck_source::exit_on_bus_error();
    etcdfsck_source::interrupt::watch();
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
