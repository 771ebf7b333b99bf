//! Files that do not give etcd what they seem to say.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::{Client, Process, Result, Series};

use super::{Host, finds, series, wait_for_log};
use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

impl Host {
    /// The settings as lines of a file, but for the data directory.
    fn other_lines(&self, prefix: &str) -> String {
        let others = self.settings.iter().filter(|(name, _)| **name != "DATA_DIR");
        others.map(|(name, value)| format!("{prefix}ETCD_{name}={value}\n")).collect()
    }

    fn check_unit(&self, last_lines: &str) -> Result<Run> {
        let (unit, file) = (self.path("etcd.service"), self.path("environment"));
        fs::write(&file, self.other_lines("") + last_lines)?;
        let tree = self.tree.path().display();
        fs::write(
            &unit,
            format!("[Service]\nWorkingDirectory={tree}\nEnvironmentFile={tree}/env*\nExecStart=/usr/bin/etcd\n"),
        )?;
        Ok(etcdfsck_json!("check", "--config", unit, "--allow-empty"))
    }

    /// Writes a script that ends by starting this series' etcd.
    fn write_script(&self, middle: &str) -> Result<()> {
        let etcd = self.member.series.program("etcd")?;
        Ok(fs::write(
            self.path("start"),
            format!("#!/bin/sh\n{}{middle}\nexec {}\n", self.other_lines("export "), etcd.display()),
        )?)
    }

    /// Whether the etcd that `sh` starts has the member's data.
    fn script_finds_the_data(&self) -> Result<bool> {
        let etcd = Process::spawn(Command::new("sh").env_clear().current_dir(self.tree.path()).arg("start"))?;
        wait_for_log(&etcd, &["ready to serve client requests"])?;
        Ok(Client::new(self.member.series, self.client_port.url()).get("/kept")?.is_some())
    }
}

#[test]
fn systemd_keeps_comments_and_variables_and_skips_export() -> Result<()> {
    // 3.2 passes over a variable that it cannot parse, and would listen on its default address.
    for series in series().filter(|series| *series > Series::V3_2) {
        let mut host = Host::new(series)?;
        let data = host.settings["DATA_DIR"].clone();
        finds(host.check_unit(&format!("ETCD_DATA_DIR={data}\r\n"))?, &[]);
        for (lines, says) in [
            (format!("ETCD_DATA_DIR={data} # data"), "with the comment"),
            (format!("DIR={data}\nETCD_DATA_DIR=${{DIR}}"), "which is never expanded"),
            (format!("export ETCD_DATA_DIR={data}"), "begins with `export`"),
        ] {
            // Not even --allow-empty excuses these.
            let run = finds(host.check_unit(&lines)?, &["error config-misread"]).says(says);
            assert_eq!(run.target()["restart"], "wrong-data");
        }
        let url = format!("{} # clients", host.client_port.url());
        let run = host.check_unit(&format!("ETCD_DATA_DIR={data}\nETCD_LISTEN_CLIENT_URLS={url}"))?;
        assert_eq!(finds(run, &["error config-invalid", "warning config-misread"]).target()["restart"], "refuses");

        let (_etcd, client) = host.set("DATA_DIR", format!("{data} # data")).start()?;
        assert_eq!(client.get("/kept")?, None);
        host.set("LISTEN_CLIENT_URLS", url).exits_with(&[], "ETCD_LISTEN_CLIENT_URLS")?;
    }
    Ok(())
}

#[test]
fn a_script_passes_only_if_the_etcd_that_it_starts_has_the_data() -> Result<()> {
    for series in series() {
        let host = Host::new(series)?;
        let (script, data) = (host.path("start"), &host.settings["DATA_DIR"]);
        let cases = [
            (format!("export ETCD_DATA_DIR={data} # data"), 0, "will start"),
            (format!("export ETCD_DATA_DIR={data}\r"), 1, "carriage return"),
            (format!("ETCD_DATA_DIR={data}"), 1, "not exported"),
            (format!("export ETCD_DATA_DIR=a\nlater() {{ ETCD_DATA_DIR={data}; }}"), 1, "does not exist"),
            (format!("if [ -d / ]; then D=b; else D={data}; fi\nexport ETCD_DATA_DIR=$D"), 2, "depends on a condition"),
            (format!("[ -d /no/such ] && export ETCD_DATA_DIR={data}"), 2, "depends on a condition"),
        ];
        for (middle, status, says) in cases {
            host.write_script(&middle)?;
            etcdfsck!("check", "--config", script).exits(status).says(says);
            assert_eq!(host.script_finds_the_data()?, status == 0, "{middle}");
        }
        let named = etcdfsck_json!("check", data, "--config", script);
        assert_eq!(finds(named, &["warning config-unknown-value"]).target()["restart"], "unknown");

        host.write_script(&format!(
            "export ETCD_DATA_DIR={data}\n[ -e /recover ] && export ETCD_FORCE_NEW_CLUSTER=true"
        ))?;
        finds(etcdfsck_json!("check", "--config", script), &["warning config-unknown-value"]).says("force-new-cluster");
    }
    Ok(())
}

#[test]
fn a_password_in_a_malformed_url_is_not_shown() -> Result<()> {
    if Series::V3_5.available() {
        let mut host = Host::new(Series::V3_5)?;
        let run = host.set("ADVERTISE_CLIENT_URLS", "http://root:hunter2@127.0.0.1:2379/").check()?.exits(1);
        assert!(!run.stdout.contains("hunter2"), "{run}");
    }
    Ok(())
}
