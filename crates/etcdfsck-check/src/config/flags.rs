//! Settings that etcd rejects whatever the directory holds, and the quota.

use etcdfsck_source::config::{FlagKind, Objection, Setting, Source};

use super::{Reviewer, at};
use crate::Severity;
use crate::catalogue::config::{INVALID, QUOTA};
use crate::space::DEFAULT_QUOTA;
use crate::words::size;

const MAX_ELECTION_TIMEOUT: i128 = 50_000;

impl Reviewer<'_> {
    pub(super) fn flags(&mut self) {
        let config = self.config;
        config.objections.iter().for_each(|objection| self.objection(objection));
        for (flag, setting) in config.parsed() {
            match FlagKind::of(flag).filter(|_| self.has_flag(flag)) {
                Some(kind) => self.value(flag, kind, setting),
                None => self.foreign_flag(flag, setting),
            }
        }
        self.combinations();
        self.timing();
        self.quota();
    }

    pub(super) fn has_flag(&self, flag: &str) -> bool {
        !self.version.predates_flag(flag) && self.version.dropped_flags().all(|dropped| dropped != flag)
    }

    /// A flag that etcd does not know is fatal. A variable or a line of YAML is passed over.
    fn foreign_flag(&mut self, flag: &str, setting: &Setting) {
        let version = self.version;
        let (lacks, advice, is_certain) = if version.dropped_flags().any(|dropped| dropped == flag) {
            let advice = "Remove it, or use the replacement that the upgrade notes of that release name.";
            ("no longer has", advice, true)
        } else if version.predates_flag(flag) {
            // The data does not show that an upgrade is about to happen.
            (
                "does not yet have",
                "Remove it. If a later etcd will start, name it with --etcd-version.",
                self.is_version_named,
            )
        } else {
            ("does not have", "Correct its spelling, or remove it.", version.has_listed_flags())
        };
        if setting.source != Source::Flag {
            let finding = at(&setting.origin, &INVALID, format!("etcd {version} {lacks} {flag}, and ignores it"));
            return self.report(finding.severity(Severity::Note).next_step(advice));
        }
        let finding =
            at(&setting.origin, &INVALID, format!("etcd {version} {lacks} the flag --{flag}")).next_step(advice);
        if is_certain && !setting.may_be_absent() {
            self.report_fatal(finding);
        } else {
            self.report(finding.severity(Severity::Warning));
        }
    }

    fn combinations(&mut self) {
        let config = self.config;
        let is_proxy = config.get("proxy").is_some_and(|mode| mode.value != "off");
        if config.has("listen-client-urls") && config.lacks("advertise-client-urls") && !is_proxy && !config.is_yaml {
            self.invalid("listen-client-urls", "listen-client-urls also needs advertise-client-urls".into());
        }
        let mut ways_to_begin = vec!["initial-cluster", "discovery", "discovery-srv", "discovery-endpoints"];
        ways_to_begin.retain(|flag| config.known(flag).is_some() && self.has_flag(flag));
        // In YAML, an initial cluster that equals the default counts as unset.
        if let ([first, second, ..], false) = (&ways_to_begin[..], config.is_yaml) {
            self.invalid(second, format!("{first} and {second} cannot be used together"));
        }
        let stage = config.known("v2-deprecation").filter(|stage| stage.value != "not-yet");
        if stage.is_some() && config.is_on("enable-v2") && self.has_flag("enable-v2") && self.has_flag("v2-deprecation")
        {
            self.invalid("enable-v2", "enable-v2 needs v2-deprecation to be not-yet".into());
        }
    }

    fn timing(&mut self) {
        let milliseconds = |flag, default| {
            if self.config.lacks(flag) { Some(default) } else { self.config.known(flag)?.as_number() }
        };
        let (Some(heartbeat), Some(election)) =
            (milliseconds("heartbeat-interval", 100), milliseconds("election-timeout", 1000))
        else {
            return;
        };
        if heartbeat == 0 {
            self.invalid("heartbeat-interval", "heartbeat-interval must be more than 0".into());
        } else if !(heartbeat.saturating_mul(5)..=MAX_ELECTION_TIMEOUT).contains(&election) {
            let flag = if self.config.has("election-timeout") { "election-timeout" } else { "heartbeat-interval" };
            let rule = format!("from 5 heartbeats of {heartbeat} ms to {MAX_ELECTION_TIMEOUT} ms");
            self.invalid(flag, format!("The election timeout is {election} ms, but must be {rule}"));
        }
    }

    pub(super) fn invalid(&mut self, flag: &str, message: String) {
        self.report_fatal(self.about(flag, &INVALID, message));
    }

    fn objection(&mut self, objection: &Objection) {
        // The word itself is not shown: it could be a secret that has lost its flag.
        self.report_fatal(match objection {
            Objection::StrayArgument { origin, after: Some(flag) } => {
                at(origin, &INVALID, format!("The word after --{flag} is neither a flag nor that flag's value"))
                    .next_step(format!("Write --{flag}=VALUE, with no space in it."))
            }
            Objection::StrayArgument { origin, after: None } => {
                at(origin, &INVALID, "An argument is not a flag".into())
            }
            Objection::JoinedArgument { origin, flag } => {
                at(origin, &INVALID, format!("--{flag} and its value are one argument, joined by a space"))
                    .next_step(format!("Write --{flag}=VALUE."))
            }
            Objection::MissingValue { origin, flag } => at(origin, &INVALID, format!("--{flag} has no value")),
            Objection::Shadowed { flag, .. } if !self.version.refuses_shadowed_variables() || !self.has_flag(flag) => {
                return;
            }
            Objection::Shadowed { origin, flag, variable } => {
                at(origin, &INVALID, format!("--{flag} is also set as a variable, at {variable}"))
                    .next_step("Remove one of the two.")
            }
        });
    }

    fn quota(&mut self) {
        const FLAG: &str = "quota-backend-bytes";
        let bytes =
            if self.config.lacks(FLAG) { Some(0) } else { self.config.known(FLAG).and_then(Setting::as_number) };
        // A negative quota is none.
        let quota = match bytes.map(u64::try_from) {
            Some(Ok(0)) => DEFAULT_QUOTA,
            Some(Ok(bytes)) => bytes,
            _ => return,
        };
        let used = self.stored.backend_bytes;
        if used < quota - quota / 10 {
            return;
        }
        let message = format!("The db uses {} of a quota of {}", size(used), size(quota));
        let severity = if used >= quota { Severity::Error } else { Severity::Warning };
        self.report(self.about(FLAG, &QUOTA, message).severity(severity).expected(quota, used));
    }
}
