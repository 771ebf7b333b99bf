//! `check --config`: the directory that a configuration names, and the configuration against it.

use std::path::{Path, PathBuf};

use etcdfsck_check::config::{Stored, directories, review};
use etcdfsck_check::{Options, Report, Restart};
use etcdfsck_source::Files;
use etcdfsck_source::config::{Config, Url};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Configuration")]
pub struct Args {
    /// An environment file, start script, etcd YAML file, systemd unit or static pod; it names the directories
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// An address that clients are set to dial (repeatable)
    #[arg(long, value_name = "URL", requires = "config", value_delimiter = ',', value_parser = client_url)]
    client_url: Vec<Url>,

    /// Where the configuration's own / is mounted [default: the tree that FILE lies in]
    #[arg(long, value_name = "DIR", requires = "config")]
    root: Option<PathBuf>,
}

fn client_url(text: &str) -> Result<Url, &'static str> {
    text.trim_end_matches('/').parse()
}

impl Args {
    /// `data` and `wal` override what `file` says. `wal` is set to the WAL directory that was used.
    pub fn check(
        &self,
        file: &Path,
        data: Option<&Path>,
        wal: &mut Option<PathBuf>,
        options: &Options<'_>,
    ) -> anyhow::Result<Report> {
        let config = Config::load(file, self.root.as_deref())?;
        let found = directories(&config, data, wal.as_deref())?;
        let version = options.version.or_else(|| config.image_tag.as_ref()?.parse().ok());
        let files = match &found.data {
            Some(data) => Files::open(data, found.wal.as_deref())?,
            None => Files::absent(file),
        };
        // Where the configuration leads to no member, its own finding says so.
        let allow_empty = options.allow_empty || found.data.is_none();
        let (mut report, stored) =
            etcdfsck_check::check_and(&files, &Options { version, allow_empty, ..*options }, Stored::of);
        if !(options.allow_empty && found.may_be_first_start) {
            report.findings.extend(found.findings);
            let outcome = match (&found.data, &found.wal) {
                (None, _) => Some("it starts without any data"),
                (Some(_), None) => config.get("wal-dir").map(|_| "it begins a new log at each start"),
                _ => None,
            };
            if let Some(outcome) = outcome {
                (report.restart, report.restart_message) = (Restart::WrongData, Some(outcome.into()));
            }
        }

        let review = review(&config, &stored, report.assumed_version.parse()?, &self.client_url);
        if review.stops_etcd {
            (report.restart, report.restart_message) = (Restart::Refuses, None);
        }
        report.findings.extend(review.findings);
        *wal = found.wal;
        Ok(report)
    }
}
