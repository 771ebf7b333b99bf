//! What to do after a comparison.

use schemars::JsonSchema;
use serde::Serialize;

use super::Comparison;
use crate::catalogue::migration::NO_LEADER;
use crate::catalogue::{Remedy, Tool};
use crate::{Advice, Command, Finding};

/// A command for one host.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "compare.step")]
pub struct Step<'a> {
    /// `[USER@]HOST[:PORT]`; null for the local host.
    pub host: Option<&'a str>,
    /// Whether etcd is running there.
    pub stop_first: bool,
    /// The command. It only shows its plan.
    pub command: Command,
}

impl Comparison {
    /// For the first member with an error. With none, the way on from the best if the cluster has lost its quorum.
    pub fn advice(&self) -> Option<Advice> {
        // A repair from both sides of an open dispute would have to guess.
        let open = self.divergences.iter().find(|divergence| divergence.right.is_none());
        let disputed = open.and_then(|divergence| self.reports.get(*divergence.sides[0].first()?));
        if let Some(report) = disputed.or(self.reports.iter().find(|report| report.findings.has_errors())) {
            return report.advice();
        }
        let best = &self.reports.get(self.best.as_ref()?.0)?.subject;
        let way_on = "Only if the members cannot form a quorum again: remove the lost ones with `etcdfsck member remove`, \
                      or continue with the best member alone.";
        best.offer(way_on, Tool::Solo)
    }

    /// If several members have errors, or one on another host: what to run for each. Empty if a person has to decide
    /// something first.
    pub fn steps(&self) -> Vec<Step<'_>> {
        let mut steps = Vec::new();
        for report in self.reports.iter().filter(|report| report.findings.has_errors()) {
            let remedy = report.most_urgent().map(Finding::remedy);
            match (remedy, report.advice()) {
                (Some(Remedy::Run(_)), Some(Advice::Run(command) | Advice::Person { command: Some(command), .. })) => {
                    steps.push(Step { host: report.subject.host(), stop_first: report.running, command });
                }
                // A running member that lacks a leader gets one when the others are back.
                _ if report.most_urgent().is_some_and(|finding| finding.code == &NO_LEADER) => {}
                _ => return Vec::new(),
            }
        }
        if steps.len() > 1 || steps.iter().any(|step| step.host.is_some()) { steps } else { Vec::new() }
    }
}
