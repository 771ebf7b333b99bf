//! Whether etcd will work with a configuration, given what its directory holds.

mod directories;
mod flags;
mod gates;
mod membership;
mod reach;
mod reading;
mod tls;
mod values;

use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::Version;
use etcdfsck_source::Files;
use etcdfsck_source::config::{Config, Origin, Resolver, Url};

pub use self::directories::{Directories, Unlocated, directories};
use crate::catalogue::Code;
use crate::words::without_logins;
use crate::{Diagnosis, Finding, Findings, Options, Report, Restart};

/// What the data directory says.
struct Stored {
    own_id: Option<u64>,
    members: Vec<MemberRecord>,
    /// The size that etcd holds against its quota.
    backend_bytes: u64,
}

#[derive(Default)]
struct Review {
    findings: Findings,
    /// Whether etcd exits because of a setting.
    stops_etcd: bool,
    /// Whether etcd gets another directory than the one that is meant.
    misses_its_data: bool,
    /// Whether a script may not get as far as etcd, or a setting that cannot be read decides what becomes of the data.
    is_undecided: bool,
}

/// Checks `files`, which are what was `found`, and the configuration against them. `client_urls` are the addresses that
/// clients are set to dial.
pub fn check(config: &Config, found: Directories, files: &Files, options: &Options<'_>, client_urls: &[Url]) -> Report {
    let version = options.version.or_else(|| config.image_tag.as_ref()?.parse().ok());
    // Where the configuration leads to no member, its own finding says so.
    let allow_empty = options.allow_empty || found.data.is_none();
    let is_version_named = version.is_some();
    let Diagnosis { member, version, mut report, .. } =
        gates::diagnose(config, files, &Options { version, allow_empty, ..*options });
    if !(options.allow_empty && found.may_be_first_start) {
        report.add(found.findings);
        let outcome = match (&found.data, &found.wal) {
            (None, _) => Some("it starts without any data"),
            (Some(_), None) => config.get("wal-dir").map(|_| "it begins a new WAL at each start"),
            _ => None,
        };
        if let Some(outcome) = outcome {
            (report.restart, report.restart_message) = (Restart::WrongData, Some(outcome.into()));
        }
    }

    let members = member.membership().members.into_values().collect();
    let stored = &Stored { own_id: member.id(), members, backend_bytes: member.backend.size() };
    let mut reviewer =
        Reviewer { config, stored, version, is_version_named, resolver: config.resolver(), review: Review::default() };
    reviewer.reading();
    reviewer.flags();
    reviewer.membership();
    reviewer.certificates(client_urls);
    reviewer.probes();
    reviewer.client_urls(client_urls);
    let Review { stops_etcd, misses_its_data, is_undecided, .. } = reviewer.review;
    if stops_etcd {
        (report.restart, report.restart_message) = (Restart::Refuses, None);
    } else if report.restart == Restart::Starts && misses_its_data {
        (report.restart, report.restart_message) = (Restart::WrongData, Some("it uses another directory".into()));
    } else if report.restart == Restart::Starts && is_undecided {
        report.restart = Restart::Unknown;
    }
    report.add(reviewer.review.findings);
    report
}

struct Reviewer<'a> {
    config: &'a Config,
    stored: &'a Stored,
    version: Version,
    /// False if the release is only inferred from the data.
    is_version_named: bool,
    resolver: Resolver,
    review: Review,
}

impl Reviewer<'_> {
    fn report(&mut self, finding: Finding) {
        self.review.findings.push(finding);
    }

    fn report_fatal(&mut self, finding: Finding) {
        self.review.stops_etcd = true;
        self.report(finding);
    }

    /// A finding on the line that sets `flag`, or on the whole file if it is left to its default.
    fn about(&self, flag: &str, code: &'static Code, message: String) -> Finding {
        about(self.config, flag, code, message)
    }

    /// The URLs of a flag or of its default. `None` if they are unknown or malformed.
    fn urls(&self, flag: &str) -> Option<Vec<Url>> {
        let Some(setting) = self.config.get(flag) else {
            let port = match flag {
                "listen-client-urls" => Some(2379),
                "listen-peer-urls" => Some(2380),
                _ => None,
            };
            let default = port.map(|port| Url { tls: false, host: "localhost".into(), port });
            return self.config.lacks(flag).then(|| Vec::from_iter(default));
        };
        let addresses = setting.items().filter(|item| !Url::is_socket(item));
        setting.is_known().then(|| addresses.map(|item| item.parse().ok()).collect())?
    }

    fn own(&self) -> Option<&MemberRecord> {
        self.stored.members.iter().find(|member| Some(member.id) == self.stored.own_id)
    }

    fn has_peers(&self) -> bool {
        self.stored.members.len() > 1
    }
}

fn about(config: &Config, flag: &str, code: &'static Code, message: String) -> Finding {
    match config.get(flag) {
        Some(setting) => at(&setting.origin, code, message),
        None => Finding::new(code, without_logins(&message)).in_file(&config.file),
    }
}

fn at(origin: &Origin, code: &'static Code, message: String) -> Finding {
    Finding::new(code, without_logins(&message)).in_file(&origin.file).line(origin.line)
}

fn list(urls: &[Url]) -> String {
    urls.iter().map(Url::to_string).collect::<Vec<_>>().join(", ")
}
