//! Flags with which etcd starts on data that it would refuse, or the other way round.

use etcdfsck_testkit::{Boot, Member, Port, Result, Series, scratch};

use super::Host;

impl Host {
    /// Asserts that the check and a real etcd agree on `starts`.
    #[track_caller]
    fn is_judged_right(&mut self, series: Series, flag: Option<(&'static str, &str)>, starts: bool) -> Result<()> {
        let sound = self.settings.clone();
        self.member = self.member.on(series);
        let mut member = self.member.clone();
        if let Some((name, value)) = flag {
            self.set(name, value);
            member = member.flag(format!("--{}={value}", name.to_lowercase().replace('_', "-")));
        }
        let run = self.check()?.exits(i32::from(!starts));
        assert_eq!(run.target()["restart"], if starts { "starts" } else { "refuses" }, "{run}");
        assert_eq!(matches!(member.boot()?, Boot::Refuses(_)), !starts, "{series} with {flag:?}");
        self.settings = sound;
        Ok(())
    }
}

#[test]
fn v2_deprecation_decides_whether_v2_keys_stop_etcd() -> Result<()> {
    if !(Series::V3_5.available() && Series::V3_6.available()) {
        return Ok(());
    }
    let tree = scratch()?;
    let member = Member::new(Series::V3_5, tree.path().join("data"))?;
    let server = member.clone().flag("--enable-v2").flag("--snapshot-count=5").start()?;
    server.client().put_v2("/old", "value")?;
    for number in 0..14 {
        server.client().put(format!("/{number}"), "value")?;
    }
    server.stop()?;
    let mut host = Host::around(tree, member)?;
    host.is_judged_right(Series::V3_5, Some(("V2_DEPRECATION", "write-only")), false)?;
    host.is_judged_right(Series::V3_5, Some(("V2_DEPRECATION", "write-only-skip-check")), false)?;
    host.is_judged_right(Series::V3_6, None, false)?;
    host.is_judged_right(Series::V3_6, Some(("V2_DEPRECATION", "write-only-skip-check")), true)?;
    // By now the files are those of 3.6, and the snapshot still holds the key.
    host.is_judged_right(Series::V3_6, Some(("V2_DEPRECATION", "write-only-skip-check")), true)
}

#[test]
fn max_learners_decides_whether_two_learners_stop_etcd() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let tree = scratch()?;
    let member = Member::new(Series::V3_6, tree.path().join("data"))?;
    let server = member.clone().flag("--max-learners=2").flag("--strict-reconfig-check=false").start()?;
    let ports = [Port::reserve()?, Port::reserve()?];
    for port in &ports {
        server.client().add_member(&port.url(), true)?;
    }
    server.stop()?;
    let mut host = Host::around(tree, member)?;
    host.is_judged_right(Series::V3_6, None, false)?;
    host.is_judged_right(Series::V3_6, Some(("MAX_LEARNERS", "2")), true)
}

/// No package has a 3.4 that is late enough to judge this; 3.5 shows that it has no such flag.
#[test]
fn a_late_3_4_can_be_told_to_start_on_the_data_of_3_5() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let mut host = Host::new(Series::V3_5)?;
    let file = host.path("etcd.conf");
    let verdict = |release: &str| {
        crate::etcdfsck_json!("check", "--config", file, "--etcd-version", release).target()["restart"].clone()
    };
    host.check_pod("")?;
    assert_eq!(verdict("3.4.31"), "refuses");
    host.set("NEXT_CLUSTER_VERSION_COMPATIBLE", "true").check_pod("")?;
    assert_eq!(["3.4.30", "3.4.31", "3.5"].map(verdict), ["refuses", "starts", "refuses"]);
    host.exits_with(&["--next-cluster-version-compatible"], "flag provided but not defined")
}
