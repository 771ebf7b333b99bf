//! Running members are reached wherever etcdctl reaches them.

mod tls;

use etcdfsck_testkit::{Cluster, Member, Result, Series, scratch};

use crate::run::{Run, command};
use crate::{etcdfsck, etcdfsck_json};

#[test]
fn a_learner_is_read_by_its_snapshot_and_passed_over_for_a_voter() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let mut cluster = Cluster::new(Series::V3_6, root.path(), 1, &[])?;
    cluster.start_all()?;
    let added = cluster.add(true)?;
    cluster.client(0).put("/kept", "value")?;
    cluster.settle()?;
    let backup = root.path().join("backup.db");
    cluster.client(0).save_backup(&backup)?;
    let (voter, learner) = (cluster.client(0).url(), cluster.client(added).url());

    let member = etcdfsck_json!("check", learner).exits(0).target()["member"].take();
    assert!(member["name"] == "member-1" && member["voters"] == 1 && member["sole_voter"] == false, "{member}");
    etcdfsck!("keys", learner).exits(0).says("/kept");
    etcdfsck!("compare", voter, learner).exits(0);
    let both = etcdfsck_json!("check", format!("{learner}, {voter}")).exits(0).json();
    assert_eq!(both["targets"][1]["path"], voter);
    etcdfsck!("diff", backup, format!("{learner},{voter}")).exits(0);
    etcdfsck!("diff", backup, learner).exits(2).says("name a voting member");
    Ok(())
}

#[test]
fn without_a_scheme_through_a_socket_and_with_empty_variables() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let member = Member::new(Series::V3_6, root.path().join("data"))?;
    let (url, socket) = (member.client_url(), format!("unix://{}", root.path().join("etcd.sock").display()));
    let server = member.flag(format!("--listen-client-urls={url},{socket}")).start()?;
    server.client().put("/kept", "value")?;

    let empty = ["CACERT", "CERT", "KEY", "INSECURE_SKIP_TLS_VERIFY", "USER", "DIAL_TIMEOUT"];
    for endpoint in [url.trim_start_matches("http://"), &socket] {
        let mut keys = command();
        keys.envs(empty.map(|name| (format!("ETCDCTL_{name}"), ""))).args(["keys", endpoint]);
        Run::of(&mut keys).exits(0).says("/kept");
    }
    Ok(())
}
