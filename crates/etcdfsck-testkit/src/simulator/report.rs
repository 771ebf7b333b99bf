//! A line for each failing case, and a table by kind of fault.

use std::collections::BTreeMap;
use std::fmt;

use super::case::Case;
use super::judge::Failure;
use super::trial::Outcome;

const COLUMNS: [&str; 18] = [
    "cases",
    "failed",
    "alarm",
    "missed",
    "silent",
    "unnamed",
    "avoidable",
    "mixed",
    "diverged",
    "down",
    "crash",
    "exact",
    "unasked",
    "refused",
    "traceless",
    "booted",
    "ghosts",
    "blamed",
];

/// Counts by column. `ghosts` and `blamed` are of keys, and all others of cases.
type Tally = BTreeMap<&'static str, usize>;

#[derive(Debug, Default)]
pub struct Report {
    /// One line for each failing case.
    pub failures: Vec<String>,
    by_kind: BTreeMap<&'static str, Tally>,
    total: Tally,
}

impl Report {
    pub(super) fn add(&mut self, case: &Case<'_>, outcome: &Outcome) {
        let judgement = &outcome.judgement;
        let is_exact = outcome.is_served && judgement.wrong == 0;
        let mut counts = vec![
            ("cases", 1),
            ("failed", usize::from(!judgement.failures.is_empty())),
            ("exact", usize::from(is_exact)),
            ("unasked", usize::from(is_exact && !outcome.needed_consent)),
            ("refused", usize::from(outcome.is_refused)),
            ("traceless", usize::from(judgement.traceless > 0)),
            ("booted", usize::from(outcome.is_booted)),
            ("ghosts", judgement.ghosts),
            ("blamed", judgement.blamed),
        ];
        counts.extend(judgement.failures.keys().map(|&failure| (column_of(failure), 1)));
        for (column, count) in counts {
            *self.by_kind.entry(case.kind()).or_default().entry(column).or_default() += count;
            *self.total.entry(column).or_default() += count;
        }
        self.failures.extend(failure_line(case, outcome));
    }
}

/// The table.
impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:19}", "fault")?;
        for column in COLUMNS {
            write!(formatter, " {column:>6}")?;
        }
        for (kind, tally) in self.by_kind.iter().chain([(&"all", &self.total)]) {
            write!(formatter, "\n{kind:19}")?;
            for column in COLUMNS {
                write!(formatter, " {:>width$}", tally.get(column).unwrap_or(&0), width = column.len().max(6))?;
            }
        }
        Ok(())
    }
}

pub fn failure_line(case: &Case<'_>, outcome: &Outcome) -> Option<String> {
    let mut parts = Vec::new();
    for (&failure, items) in &outcome.judgement.failures {
        parts.push(format!("{}: {}", column_of(failure), some_of(items)));
    }
    (!parts.is_empty()).then(|| format!("{case}  {}", parts.join("; ")))
}

/// The first few, and how many more there are.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 3;
    if items.len() <= SHOWN {
        return items.join(", ");
    }
    format!("{} and {} more", items[..SHOWN].join(", "), items.len() - SHOWN)
}

fn column_of(failure: Failure) -> &'static str {
    match failure {
        Failure::FalseAlarm => "alarm",
        Failure::Missed => "missed",
        Failure::Silent => "silent",
        Failure::Unnamed => "unnamed",
        Failure::Avoidable => "avoidable",
        Failure::Mixed => "mixed",
        Failure::Diverged => "diverged",
        Failure::Down => "down",
        Failure::Crash => "crash",
    }
}
