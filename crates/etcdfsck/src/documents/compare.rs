//! The JSON of `compare`.

use etcdfsck_check::cluster::{self, Comparison, Standing, Step, Support};
use etcdfsck_check::{Command, Key, Report};
use schemars::JsonSchema;
use serde::Serialize;

use super::text;

/// Whether the members agree, and which member is best to recover from.
#[derive(Serialize, JsonSchema)]
pub struct Document<'a> {
    /// In the order given.
    targets: Vec<Target<'a>>,
    /// The `next` of the targets that have an error.
    next: Vec<Command>,
    /// If several members have an error, or one on another host: what to run for each of them, in this order.
    steps: Vec<Step<'a>>,
    /// The path of the best member to recover from.
    best: Option<String>,
    /// Why it is the best.
    best_reason: Option<&'a str>,
    /// False only if every possible majority of the voting members includes a member whose WAL is intact.
    writes_may_be_missing: bool,
    /// How many voting members the cluster has.
    voters: Option<usize>,
    /// How many of their WALs were given and are intact.
    intact_logs: Option<usize>,
    /// How many intact WALs are needed so that every possible majority includes one.
    logs_needed: Option<usize>,
    /// Differences that lag and compaction do not explain.
    divergences: Vec<Divergence<'a>>,
}

/// What `check` says about one member, and how it compares with the others.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "compare.target")]
struct Target<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    standing: &'a Standing,
}

/// Two groups of members whose data differs.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "compare.divergence")]
struct Divergence<'a> {
    /// The paths on each side.
    sides: [Vec<String>; 2],
    /// The side that is correct, if that is known.
    right: Option<Vec<String>>,
    /// The evidence that this side is correct.
    supported_by: Option<Support>,
    /// The oldest revision at which key versions differ.
    first_revision: Option<i64>,
    /// The keys that differ at that revision.
    first_keys: Vec<Key>,
    /// The keys that a client would read differently.
    keys: Vec<Key>,
    /// What differs outside the keys, such as a lease.
    records: &'a [String],
}

impl<'a> Document<'a> {
    pub fn new(comparison: &'a Comparison) -> Self {
        let targets = &comparison.reports;
        let faulty = targets.iter().filter(|report| report.findings.has_errors());
        let best = comparison.best.as_ref();
        let coverage = comparison.coverage.as_ref();
        Self {
            targets: targets
                .iter()
                .zip(&comparison.standings)
                .map(|(report, standing)| Target { report, standing })
                .collect(),
            next: faulty.flat_map(|report| report.next.clone()).collect(),
            steps: comparison.steps(),
            best: best.and_then(|(position, _)| path_at(targets, *position)),
            best_reason: best.map(|(_, why)| why.as_str()),
            writes_may_be_missing: coverage.is_none_or(|coverage| !coverage.is_complete()),
            voters: coverage.map(|coverage| coverage.voters),
            intact_logs: coverage.map(|coverage| coverage.intact),
            logs_needed: coverage.map(|coverage| coverage.needed),
            divergences: comparison.divergences.iter().map(|found| Divergence::new(targets, found)).collect(),
        }
    }
}

impl<'a> Divergence<'a> {
    fn new(targets: &[Report], found: &'a cluster::Divergence) -> Self {
        let paths = |side: &Vec<usize>| side.iter().filter_map(|position| path_at(targets, *position)).collect();
        let difference = &found.difference;
        Self {
            sides: found.sides.each_ref().map(paths),
            right: found.right.and_then(|(side, _)| found.sides.get(side)).map(paths),
            supported_by: found.right.map(|(_, support)| support),
            first_revision: difference.first_revision,
            first_keys: difference.first_keys.iter().cloned().map(Key).collect(),
            keys: difference.keys.iter().cloned().map(Key).collect(),
            records: &difference.records,
        }
    }
}

fn path_at(targets: &[Report], position: usize) -> Option<String> {
    targets.get(position).map(|target| text(&target.path))
}
