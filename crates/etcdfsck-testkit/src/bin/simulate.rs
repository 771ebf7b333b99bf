//! Runs simulated outages against an `etcdfsck` binary. See `docs/simulator.md`.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread::available_parallelism;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use etcdfsck_testkit::simulator::{Campaign, Case, CaseName, Life, Selection, Tool, fast_scratch, lay_out};

/// Judge an etcdfsck binary on simulated outages. The exit status is 1 if a case fails
#[derive(Parser)]
struct Cli {
    /// Keep recorded lives here, and reuse them [default: record anew, and keep nothing]
    #[arg(long, global = true, value_name = "DIR")]
    lives: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Args)]
struct Run {
    /// The etcdfsck to judge
    #[arg(long, value_name = "PATH", default_value = "target/release/etcdfsck")]
    bin: PathBuf,
    /// How many cases to run; 0 only records the lives
    #[arg(long, value_name = "N", default_value_t = 1000)]
    cases: usize,
    /// The first seed of each life's cases
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Use the lives numbered from 0 to below this, on each series
    #[arg(long, value_name = "N", default_value_t = 8)]
    lives_per_series: u64,
    /// Only these series, lives or cases, and only with this fault and source (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Boot real etcd on about one result in so many; 0 for none
    #[arg(long, value_name = "N", default_value_t = 100)]
    boot_every: u64,
    /// How many cases run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a case out, with the keys that are due and the command that repairs it
    Make {
        /// Such as 3.5-7/123
        case: CaseName,
        /// A new directory
        dir: PathBuf,
    },
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    match cli.command {
        Some(Command::Make { case, dir }) => make(&cli.lives.context("make needs --lives")?, case, &dir),
        None => run(cli.lives, cli.run),
    }
}

fn run(lives_dir: Option<PathBuf>, options: Run) -> Result<ExitCode> {
    let scratch = fast_scratch()?;
    let campaign = Campaign {
        tool: Tool::new(&options.bin)?,
        lives_dir: lives_dir.unwrap_or_else(|| scratch.path().to_owned()),
        selection: Selection {
            count: options.cases,
            first_seed: options.seed,
            ..Selection::of(&options.only, options.lives_per_series)
        },
        boot_every: options.boot_every,
        jobs: options.jobs.map_or_else(available_parallelism, Ok)?.get(),
    };
    let report = campaign.run(|line| println!("{line}"))?;
    println!("{report}");
    Ok(if report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn make(lives_dir: &Path, name: CaseName, dir: &Path) -> Result<ExitCode> {
    ensure!(!dir.exists(), "{} exists", dir.display());
    let life = Life::load(lives_dir, name.life)?;
    print!("{}", lay_out(&Case::new(&life, name.seed), dir)?);
    Ok(ExitCode::SUCCESS)
}
