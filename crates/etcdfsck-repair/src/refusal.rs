//! Why nothing is changed, and how to get further.

use etcdfsck_check::moment::NoEvidence;
use etcdfsck_check::{Advice, Command, Diagnosis, Finding, Source};
use serde::Serialize;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
    /// What the operator can safely do instead.
    pub ways_on: Vec<Advice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["needs-accept-loss", "unsafe-for-cluster", "no-space", "unrepairable"]))]
pub enum RefusalKind {
    NeedsAcceptLoss,
    UnsafeForCluster,
    NoSpace,
    Unrepairable,
}

impl Refusal {
    pub fn new(kind: RefusalKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), ways_on: Vec::new() }
    }

    pub(crate) fn unrepairable(reason: impl Into<String>) -> Self {
        Self::new(RefusalKind::Unrepairable, reason)
    }

    /// A time was given that nothing places.
    pub fn for_lack_of(evidence: &NoEvidence) -> Self {
        Self::unrepairable(format!("For --at, {evidence}."))
    }

    pub(crate) fn unsafe_for_cluster(reason: impl Into<String>) -> Self {
        Self::new(RefusalKind::UnsafeForCluster, reason)
    }

    /// Because of a finding, whose remedy is the way on. `context` is a sentence to go before it.
    pub(crate) fn because_of(context: &str, finding: &Finding, diagnosis: &Diagnosis<'_>) -> Self {
        let reason = format!("{context} {} ({}).", finding.message, finding.code.name);
        Self::unrepairable(reason).advising(diagnosis.report.subject.advice_for(finding))
    }

    /// Because `other` has the member's cluster ID and another history.
    pub(crate) fn of_two_histories(diagnosis: &Diagnosis<'_>, other: &Source<'_>) -> Self {
        let name = other.name();
        let diff = Command::new(["diff"]).with_path(other.path()).with_path(&diagnosis.report.path);
        Self::unsafe_for_cluster(format!(
            "This member and {name} have the same IDs but different histories, for example after a restore. Each may \
             hold writes that the other does not have, so neither can replace the other."
        ))
        .offering("To see how they differ:", diff)
        .instead(format!(
            "To keep this member's history, leave out {name}, and give --from only this member's current peers."
        ))
        .instead(format!(
            "To keep the other history, run `etcdfsck member solo` on {name}, and add the other members again."
        ))
    }

    pub(crate) fn advising(mut self, advice: Advice) -> Self {
        self.ways_on.push(advice);
        self
    }

    pub(crate) fn instead(self, what: impl Into<String>) -> Self {
        self.advising(Advice::Person { what: what.into(), command: None })
    }

    /// A command that takes a decision.
    pub(crate) fn offering(self, what: impl Into<String>, command: Command) -> Self {
        self.advising(Advice::Person { what: what.into(), command: Some(command) })
    }
}
