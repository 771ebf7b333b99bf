//! `man-pages`: a manual page for each command, from the same text as its `--help`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::{Cli, EXIT_CODES, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write to
    dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut root = Cli::command().disable_help_subcommand(true).after_help(None::<&str>);
    root.build();
    write_pages(&root, &args.dir).with_context(|| args.dir.display().to_string())?;
    Ok(Exit::Fine)
}

fn write_pages(command: &Command, dir: &Path) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("etcdfsck ", env!("CARGO_PKG_VERSION"))).manual("etcdfsck");
    // An empty date would leave a gap in the title line, and shift the fields after it.
    let man = man.date("\"\"");
    let mut rendered = Vec::new();
    man.render(&mut rendered)?;
    // A hyphenated flag could not be pasted.
    let mut page = String::from_utf8_lossy(&rendered).replacen(".SH NAME", ".nh\n.ad l\n.SH NAME", 1).into_bytes();
    writeln!(page, ".SH \"EXIT STATUS\"")?;
    for (status, meaning) in EXIT_CODES.lines().skip(1).filter_map(|line| line.trim().split_once("  ")) {
        writeln!(page, ".TP\n{status}\n{meaning}")?;
    }
    writeln!(page, ".SH \"SEE ALSO\"\n\\fBetcdfsck\\fR(1), and the manual in \\fIshare/doc/etcdfsck\\fR")?;
    writeln!(page, "below \\fI/usr\\fR or \\fI/usr/local\\fR.")?;
    std::fs::write(dir.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_pages(inner, dir))
}
