//! Commands about a cluster's members: `compare` and `member`.

pub mod compare;
mod list;

use std::io::{self, Write};

use comfy_table::{Table, presets};
use etcdfsck_check::words::defuse;

use super::Exit;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum MemberCommand {
    /// Show every copy of the membership, and which one etcd trusts
    List(list::Args),
}

impl MemberCommand {
    pub fn run(&self, out: &mut Output) -> anyhow::Result<Exit> {
        match self {
            Self::List(args) => list::run(args, out),
        }
    }
}

fn table(out: &mut Output, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| defuse(cell)).collect::<Vec<_>>()));
    table.lines().try_for_each(|line| writeln!(out, " {}", line.trim_end()))
}
