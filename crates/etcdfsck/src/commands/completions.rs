//! `completions`: a shell's completion script, for hosts that have only the binary.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Cli, Exit};
use crate::output::{Format, Output};

#[derive(clap::Args)]
pub struct Args {
    /// The shell; in bash, try: source <(etcdfsck completions bash)
    shell: Shell,
}

/// A shell's completion script.
#[derive(Serialize, JsonSchema)]
pub struct Document<'a> {
    /// The shell.
    shell: String,
    /// The script.
    script: &'a str,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    // The generator panics when a write fails, so it does not get standard output.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "etcdfsck", &mut script);
    match out.format {
        Format::Json => out.json(&Document { shell: args.shell.to_string(), script: str::from_utf8(&script)? })?,
        _ => out.write_all(&script)?,
    }
    Ok(Exit::Fine)
}
