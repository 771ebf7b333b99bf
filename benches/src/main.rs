//! Times etcdfsck beside its peers. `rows.rs` lists what is measured.

mod clients;
mod floor;
mod inputs;
mod kubernetes;
mod load;
mod race;
mod rows;
mod shapes;
mod survey;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use etcdfsck_testkit::{Series, output, programs};
use serde_json::Value;

use inputs::Inputs;
use rows::{Bench, ROWS, SURVEYS};

const GROWTH: &str = "growth";

/// Has real etcd write the inputs, runs etcdfsck and its peers on them in turn, and prints the medians.
#[derive(Parser)]
struct Options {
    /// The rows to measure; `growth` is all that begin so [default: all]
    #[arg(value_parser = names())]
    rows: Vec<String>,
    /// Where the inputs are kept between runs; they take about 20 GB [default: `bench` in the test cache]
    #[arg(long, env = "ETCDFSCK_BENCH_DIR")]
    work: Option<PathBuf>,
    /// The size of the inputs; 1 is a large backend of 2 GiB
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Timed runs of each contender
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The series that writes the inputs and provides etcdutl
    #[arg(long, default_value = "3.5", value_parser = ["3.5", "3.6", "3.7"])]
    etcd: String,
    /// The etcdfsck to measure [default: a release build of this checkout]
    #[arg(long)]
    bin: Option<PathBuf>,
    /// Only write the inputs
    #[arg(long)]
    prepare: bool,
    /// Be a contender: read these files with a CRC-32C on all cores
    #[arg(long, hide = true, num_args = 1..)]
    checksum: Vec<PathBuf>,
    /// Be a contender: read these files from start to end
    #[arg(long, hide = true, num_args = 1..)]
    read: Vec<PathBuf>,
}

fn names() -> Vec<&'static str> {
    ROWS.iter().map(|row| row.name).chain(SURVEYS.iter().map(|survey| survey.name)).chain([GROWTH]).collect()
}

fn main() -> Result<()> {
    let options = Options::parse();
    if !options.checksum.is_empty() || !options.read.is_empty() {
        return floor::checksum(&options.checksum).and_then(|()| floor::read(&options.read));
    }
    ensure!(options.scale >= 0.01, "the smallest scale is 0.01");
    let series = Series::ALL.into_iter().find(|series| series.name() == options.etcd).context("no such series")?;
    let work = options.work.unwrap_or_else(|| programs::cache().join("bench"));
    let etcdfsck = match options.bin {
        Some(path) => path,
        None if options.prepare => PathBuf::new(),
        None => release_build()?,
    };
    let bench = Bench { inputs: Inputs::new(&work, series, options.scale)?, etcdfsck };
    let is_chosen = |name: &str| {
        options.rows.is_empty() || options.rows.iter().any(|row| row == name || row == GROWTH && name.starts_with(row))
    };
    let rows = ROWS.iter().filter(|row| is_chosen(row.name));
    let races = rows.map(|row| Ok((row, (row.race)(&bench)?))).collect::<Result<Vec<_>>>()?;
    let surveys = SURVEYS.iter().filter(|survey| is_chosen(survey.name));
    let surveys = surveys.map(|it| Ok((it, (it.subjects)(&bench.inputs)?))).collect::<Result<Vec<_>>>()?;
    if options.prepare {
        return Ok(());
    }
    println!("{}; etcd {}; scale {}; median of {} runs", hardware()?, series.release()?, options.scale, options.runs);
    for (row, race) in races {
        println!("\n{}: {}", row.name, row.about);
        race.run(options.runs.into())?;
    }
    for (survey, subjects) in surveys {
        println!("\n{}: {}", survey.name, survey.about);
        survey::run(&bench.etcdfsck, &subjects)?;
    }
    Ok(())
}

fn release_build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    let messages =
        output(cargo.args(["build", "--release", "-p", "etcdfsck", "--message-format=json-render-diagnostics"]))?;
    let executable = |line| serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(PathBuf::from);
    messages.lines().find_map(executable).context("cargo built no executable")
}

fn hardware() -> Result<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    Ok(format!("{} cores of {}", std::thread::available_parallelism()?, model.unwrap_or(std::env::consts::ARCH)))
}
