//! Takes one case through what an operator would do, and has each result judged.

use std::path::PathBuf;

use anyhow::Result;

use super::case::{Case, Scene, Source};
use super::evidence::Evidence;
use super::judge::{Claim, Failure, Judge, Judgement};
use super::reading::Reading;
use super::tool::{Plan, Tool};
use super::{boot, fast_scratch};

/// What became of one case.
#[derive(Debug, Default)]
pub struct Outcome {
    pub judgement: Judgement,
    /// Whether there was a result to judge.
    pub is_served: bool,
    pub needed_consent: bool,
    /// One of three voters was rightly left to its peers.
    pub is_refused: bool,
    pub is_booted: bool,
}

/// An error is the simulator's own. Whatever the tool does wrong is in the outcome.
pub fn try_case(case: &Case<'_>, tool: &Tool, wants_boot: bool) -> Result<Outcome> {
    let scratch = fast_scratch()?;
    let scene = case.write(scratch.path())?;
    let evidence = Evidence::gather(case, &scene)?;
    let mut trial = Trial { case, tool, scene: &scene, evidence: &evidence, outcome: Outcome::default() };
    let result = trial.operate();
    let mut outcome = trial.outcome;
    match result {
        Err(error) => outcome.judgement.fail(Failure::Crash, format!("{error:#}")),
        // Damage that leaves no trace is bound to show as divergence.
        Ok(Some(served)) if outcome.judgement.failures.is_empty() && outcome.judgement.traceless == 0 => {
            // `keys` reads past damage at which etcd stops, so it cannot vouch for a broken tree that was left alone.
            outcome.is_booted = wants_boot || !served.is_rewritten && evidence.tree.is_none();
            if outcome.is_booted
                && let Err(error) = boot::confirm(case, &scene.data_dir, &served.reading, scratch.path())
            {
                let failure = if served.is_rewritten { Failure::Down } else { Failure::Missed };
                outcome.judgement.fail(failure, format!("{error:#}").lines().next().unwrap_or_default());
            }
        }
        Ok(_) => {}
    }
    Ok(outcome)
}

struct Served {
    reading: Reading,
    is_rewritten: bool,
}

struct Trial<'a> {
    case: &'a Case<'a>,
    tool: &'a Tool,
    scene: &'a Scene,
    evidence: &'a Evidence,
    outcome: Outcome,
}

impl Trial<'_> {
    /// Gives what the directory serves in the end, if it gets that far. An error is a crash of the tool.
    fn operate(&mut self) -> Result<Option<Served>> {
        let Scene { data_dir, sources } = self.scene;
        let mut as_it_is = None;
        match self.tool.check(data_dir, sources)? {
            None => as_it_is = Some(self.read_and_judge(Claim::Sound)?),
            Some(codes) if self.case.is_harmless() => {
                self.outcome.judgement.fail(Failure::FalseAlarm, codes);
            }
            Some(_) => {}
        }
        if !self.outcome.judgement.failures.is_empty() {
            return Ok(None);
        }

        let mut plan = self.repair(sources)?;
        if plan.refusal.is_some() && !self.case.source.is_right() {
            // To refuse a stale or foreign source is right. The operator then leaves it out.
            plan = self.repair(&[])?;
        }
        if self.outcome.needed_consent && self.case.is_harmless() {
            self.outcome.judgement.fail(Failure::FalseAlarm, "repair refuses, or asks for consent");
            return Ok(None);
        }
        if let Some(refusal) = plan.refusal {
            self.outcome.is_served = false;
            self.outcome.is_refused = self.case.life.members() > 1 && !matches!(self.case.source, Source::Peers);
            if !self.outcome.is_refused {
                self.outcome.judgement.fail(Failure::Down, format!("{refusal}: {}", plan.reason.unwrap_or_default()));
            }
            return Ok(None);
        }
        if !plan.applied
            && let Some(reading) = as_it_is
        {
            return Ok(Some(Served { reading, is_rewritten: false }));
        }

        let claim = if self.outcome.needed_consent { Claim::Loses(&plan.losses) } else { Claim::Lossless };
        let reading = self.read_and_judge(claim)?;
        if let Some(codes) = self.tool.check(data_dir, &[])? {
            self.outcome.judgement.fail(Failure::Down, format!("check fails the result: {codes}"));
        }
        Ok(Some(Served { reading, is_rewritten: plan.applied }))
    }

    /// Gives consent only when it is asked for.
    fn repair(&mut self, sources: &[PathBuf]) -> Result<Plan> {
        let dir = &self.scene.data_dir;
        let mut plan = self.tool.apply(&["repair"], dir, sources)?;
        self.outcome.needed_consent = plan.refusal.is_some();
        if plan.refusal.as_deref() == Some("needs-accept-loss") {
            plan = self.tool.apply(&["repair", "--accept-loss"], dir, sources)?;
        }
        // A hole in the log may hide a second voter. The operator knows that there is none.
        if plan.refusal.is_some() && self.case.life.members() == 1 {
            plan = self.tool.apply(&["member", "solo", "--accept-loss"], dir, sources)?;
        }
        Ok(plan)
    }

    fn read_and_judge(&mut self, claim: Claim<'_>) -> Result<Reading> {
        let reading = self.tool.read(&self.scene.data_dir)?;
        let judge = Judge { history: &self.case.life.history, evidence: self.evidence, reading: &reading, claim };
        self.outcome.judgement = judge.judge();
        self.outcome.is_served = true;
        Ok(reading)
    }
}
