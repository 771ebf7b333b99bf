//! Settings that etcd rejects whatever the directory holds, and the quota.

use etcdfsck_source::config::{Objection, Setting, Url};

use super::{Reviewer, at};
use crate::Severity;
use crate::catalogue::config::{INVALID, QUOTA, UNKNOWN_VALUE};
use crate::space::DEFAULT_QUOTA;
use crate::words::size;

const MAX_ELECTION_TIMEOUT: u64 = 50_000;
const URL_FLAGS: [&str; 6] = [
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-metrics-urls",
    "listen-peer-urls",
    "advertise-client-urls",
    "initial-advertise-peer-urls",
];
const OTHER_CHECKED_FLAGS: [&str; 4] = ["name", "initial-cluster", "force-new-cluster", "quota-backend-bytes"];

impl Reviewer<'_> {
    pub(super) fn flags(&mut self) {
        let config = self.config;
        config.objections.iter().for_each(|objection| self.objection(objection));
        for flag in URL_FLAGS.into_iter().chain(OTHER_CHECKED_FLAGS) {
            match config.get(flag) {
                Some(setting) if !setting.is_known() => self.unknown(flag),
                Some(setting) if URL_FLAGS.contains(&flag) => self.url_list(flag, setting),
                _ => {}
            }
        }
        let is_strict = self.version.refuses_unparsable_variables();
        let is_read = |flag: &str| self.version.dropped_flags().all(|dropped| dropped != flag);
        for (flag, setting) in Vec::from_iter(config.switches().filter(|(flag, _)| is_read(flag))) {
            if is_strict && setting.is_known() && setting.as_bool().is_none() {
                self.invalid(flag, format!("{flag} must be true or false, not {}", setting.value));
            }
        }
        let is_proxy = config.get("proxy").is_some_and(|mode| mode.value != "off");
        let lacks_advertised =
            config.get("listen-client-urls").is_some() && config.get("advertise-client-urls").is_none();
        if lacks_advertised && !is_proxy && !config.is_yaml {
            self.invalid("listen-client-urls", "listen-client-urls needs advertise-client-urls beside it".into());
        }
        self.dropped_flags();
        self.timing();
        self.quota();
    }

    /// A flag that etcd does not know is fatal. A variable or a line of YAML is passed over.
    fn dropped_flags(&mut self) {
        let (config, version) = (self.config, self.version);
        for flag in version.dropped_flags().filter(|flag| config.get(flag).is_some()) {
            let variable = format!("ETCD_{}", flag.to_uppercase().replace('-', "_"));
            let advice = "Remove it, or use what the upgrade notes of that release put in its place.";
            if config.is_yaml || config.exported.contains(&variable) {
                let finding =
                    self.about(flag, &INVALID, format!("etcd {version} no longer has {flag}, and ignores it"));
                self.report(finding.severity(Severity::Note).next_step(advice));
            } else {
                let finding = self.about(flag, &INVALID, format!("etcd {version} no longer has the flag --{flag}"));
                self.report_fatal(finding.next_step(advice));
            }
        }
    }

    fn timing(&mut self) {
        for flag in ["heartbeat-interval", "election-timeout"] {
            // Go also reads 0x64 and 1_000.
            let value = self.config.known(flag).map(|set| &set.value).filter(|value| !value.contains(['x', '_']));
            if let Some(value) = value.filter(|value| value.parse::<u64>().is_err()) {
                self.invalid(flag, format!("{flag} must be a plain number of milliseconds, not {value}"));
            }
        }
        let milliseconds = |flag, default| self.config.get(flag).map_or(Some(default), |set| set.value.parse().ok());
        let both: Option<(u64, u64)> =
            milliseconds("heartbeat-interval", 100).zip(milliseconds("election-timeout", 1000));
        let Some((heartbeat, election)) = both else { return };
        if !(heartbeat.saturating_mul(5)..=MAX_ELECTION_TIMEOUT).contains(&election) {
            let flag =
                if self.config.get("election-timeout").is_some() { "election-timeout" } else { "heartbeat-interval" };
            let rule = format!("from 5 heartbeats of {heartbeat} ms to {MAX_ELECTION_TIMEOUT} ms");
            self.invalid(flag, format!("The election timeout is {election} ms, but must be {rule}"));
        }
    }

    pub(super) fn unknown(&mut self, flag: &str) {
        self.report(self.about(flag, &UNKNOWN_VALUE, format!("What {flag} stands for is known only when etcd starts")));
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
            Objection::Quoted { origin, flag } => {
                at(origin, &INVALID, format!("The value of {flag} is in quotes, and so a string"))
                    .next_step("Remove the quotes.")
            }
            Objection::Shadowed { .. } if !self.version.refuses_shadowed_variables() => return,
            Objection::Shadowed { origin, flag, variable } => {
                at(origin, &INVALID, format!("--{flag} is also set as a variable, at {variable}"))
                    .next_step("Remove one of the two.")
            }
        });
    }

    fn url_list(&mut self, flag: &str, setting: &Setting) {
        for item in setting.items().filter(|item| !Url::is_socket(item)) {
            match item.parse::<Url>() {
                Err(rule) => self.invalid(flag, format!("{item} in {flag} {rule}")),
                Ok(url) if flag.starts_with("listen-") && url.ip().is_none() && url.host != "localhost" => {
                    self.invalid(flag, format!("{item} in {flag} has a host name; etcd listens on IP addresses only"));
                }
                Ok(_) => {}
            }
        }
    }

    fn quota(&mut self) {
        const FLAG: &str = "quota-backend-bytes";
        let quota = match self.config.get(FLAG).map(|setting| (setting, setting.value.parse::<i64>())) {
            None | Some((_, Ok(0))) => DEFAULT_QUOTA,
            Some((_, Ok(bytes))) if bytes > 0 => bytes.unsigned_abs(),
            // Go also reads `0x` and `_` in a number; a unit such as `8G` it does not.
            Some((setting, Err(_))) if setting.is_known() && !setting.value.contains(['x', '_']) => {
                return self.invalid(FLAG, format!("{FLAG} must be a plain number of bytes, not {}", setting.value));
            }
            Some(_) => return,
        };
        let used = self.stored.backend_bytes;
        if used < quota - quota / 10 {
            return;
        }
        let message = format!("The backend takes {} of a quota of {}", size(used), size(quota));
        let severity = if used >= quota { Severity::Error } else { Severity::Warning };
        self.report(self.about(FLAG, &QUOTA, message).severity(severity).expected(quota, used));
    }
}
