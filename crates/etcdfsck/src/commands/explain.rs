//! `explain`: the catalogue of findings, and what etcd's failure lines really mean.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anstyle::Style;
use anyhow::{Context, bail};
use etcdfsck_check::Severity;
use etcdfsck_check::catalogue::{self, Code};
use etcdfsck_check::failure_lines::{self, Match};
use etcdfsck_check::words::{count, defuse};
use schemars::JsonSchema;
use serde::Serialize;

use super::Exit;
use crate::failure::Failure;
use crate::output::{Format, Output};

#[derive(clap::Args)]
pub struct Args {
    /// The code of a finding, such as wal-checksum. Without a code, all codes are listed
    code: Option<String>,

    /// Explain the failures in an etcd log (plain, JSON or journald). Use - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "code")]
    log: Option<PathBuf>,

    /// Print the findings page of the manual
    #[arg(long, hide = true, exclusive = true)]
    markdown: bool,
}

/// Finding codes, or with `--log` the failures in a log.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Document<'a> {
    Codes(Codes),
    Log(Log<'a>),
}

/// Without `--log`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "explain.codes")]
pub struct Codes {
    /// The code that was asked for, or all.
    codes: Vec<Explained>,
}

#[derive(Serialize, JsonSchema)]
struct Explained {
    /// Its name.
    code: &'static Code,
    /// Its usual severity.
    severity: Severity,
    /// A short description.
    title: &'static str,
    /// What it means.
    explanation: &'static str,
    /// What to do.
    next_step: &'static str,
}

/// With `--log`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "explain.log")]
pub struct Log<'a> {
    /// Each failure, listed once. Fatal failures come first, starting with the newest.
    matches: &'a [Match],
}

impl Explained {
    fn of(code: &'static Code) -> Self {
        let Code { severity, title, explanation, next_step, .. } = *code;
        Self { code, severity, title, explanation, next_step }
    }
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    if let Some(path) = &args.log {
        return explain_log(path, out);
    }
    let codes: Vec<&Code> = match &args.code {
        Some(name) => match catalogue::find(name) {
            Some(code) => vec![code],
            None => bail!(Failure::usage(format!("unknown finding code {name}; `etcdfsck explain` lists all codes"))),
        },
        None => catalogue::all().collect(),
    };
    if args.markdown {
        out.unwrapped(write_page)?;
    } else if out.format == Format::Json {
        out.json(&Document::Codes(Codes { codes: codes.into_iter().map(Explained::of).collect() }))?;
    } else if let [code] = codes[..] {
        let heading = out.paint(Style::new().bold(), format!("{}[{}] {}", code.severity.name(), code.name, code.title));
        writeln!(out, "{heading}\n\n{}\n\nNext: {}", code.explanation, code.next_step)?;
    } else {
        for code in codes {
            writeln!(out, "{:28} {:8} {}", code.name, code.severity.name(), code.title)?;
        }
    }
    Ok(Exit::Fine)
}

fn write_page(out: &mut Output) -> io::Result<()> {
    writeln!(
        out,
        "# Findings\n\nWritten by `etcdfsck explain --markdown`. `etcdfsck explain CODE` prints one of them."
    )?;
    for section in catalogue::SECTIONS {
        writeln!(out, "\n## {}", section.heading)?;
        for Code { name, severity, title, explanation, next_step, .. } in section.codes {
            writeln!(out, "\n### {name}\n\n**{title}** ({}). {explanation}\n\nNext: {next_step}", severity.name())?;
        }
    }
    Ok(())
}

fn explain_log(path: &Path, out: &mut Output) -> anyhow::Result<Exit> {
    let name = || path.display().to_string();
    let log: Box<dyn BufRead> = if path == Path::new("-") {
        Box::new(io::stdin().lock())
    } else {
        Box::new(BufReader::new(File::open(path).with_context(name)?))
    };
    let matches = failure_lines::recognise(log).with_context(name)?;
    if out.format == Format::Json {
        out.json(&Document::Log(Log { matches: &matches }))?;
    } else if matches.is_empty() {
        writeln!(
            out,
            "No known failure was found in the log. To check the data itself, run `etcdfsck check` on the directory."
        )?;
    } else {
        for found in &matches {
            write_match(found, out)?;
        }
    }
    Ok(if matches.iter().any(|found| found.harmful) { Exit::Problem } else { Exit::Fine })
}

fn write_match(found: &Match, out: &mut Output) -> io::Result<()> {
    let heading = out.paint(Style::new().bold(), format!("\"{}\"", defuse(&found.text)));
    let fatal = if found.fatal { "fatal: " } else { "" };
    let last = if found.times > 1 { format!(", last on line {}", found.last_line) } else { String::new() };
    writeln!(out, "{fatal}{heading} on line {} ({}{last})", found.line, count(found.times, "time"))?;
    writeln!(out, "  {}", found.meaning)?;
    if let Some(line) = found.ready_line.filter(|_| found.fatal) {
        writeln!(out, "  etcd started after that, on line {line}.")?;
    }
    writeln!(out, "  Next: {}", found.next_step)?;
    if let Some(code) = found.code {
        writeln!(out, "  More: etcdfsck explain {}", code.name)?;
    }
    writeln!(out)
}
