use std::fs;
use std::path::Path;
use std::sync::Mutex;

use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, ConfChangeType, EntryType};
use etcdfsck_source::{Files, manager};
use etcdfsck_testkit::fixtures::{Fixture, sample};
use etcdfsck_testkit::{Member, Port, Result, Series, Served, files, for_each_case, scratch, wait_until};

use super::{Written, assert_holds, comes_back, dirs, running, some_series, write};
use crate::forge::append_entry;
use crate::{etcdfsck, etcdfsck_json};

/// A sole voter takes a second member by `etcdctl member add`; after a restart both serve the same.
fn grows_again(member: &Member, root: &Path, written: &Written) -> Result<Served> {
    let codes = etcdfsck_json!("check", member.data_dir).exits(0).codes("warning");
    assert!(!codes.contains(&"membership-differs".to_owned()), "{codes:?}");
    let server = member.start()?;
    assert_eq!(server.client().members()?.len(), 1);
    let mut newcomer = Member::new(member.series, root.join("newcomer"))?;
    (newcomer.name, newcomer.flags) = ("newcomer".to_owned(), member.flags.clone());
    newcomer.initial_cluster = Some(format!("{}={},newcomer={}", member.name, member.peer_url, newcomer.peer_url));
    newcomer.flags.push("--initial-cluster-state=existing".to_owned());
    server.client().etcdctl(&["member", "add", "newcomer", "--peer-urls", &newcomer.peer_url])?;
    let second = newcomer.start()?;
    wait_until("the grown cluster takes a write", || Ok(second.client().probe_write().is_ok()))?;
    drop((server, second));

    let [first, second] = [member.spawn()?, newcomer.spawn()?];
    let [first, second] = [first.ready()?, second.ready()?];
    let served = Served::read(first.client())?;
    assert_holds(&served, written);
    assert_eq!(Served::read(second.client())?.differences(&served), [""; 0]);
    Ok(served)
}

#[test]
fn three_killed_under_load_are_readdressed_one_by_one() -> Result<()> {
    for_each_case(&Vec::from_iter(Series::all_available()), |&series| {
        let (root, written) = (scratch()?, Mutex::new(Written::new()));
        let mut cluster = running(series, root.path(), 3)?;
        std::thread::scope(|scope| {
            for index in 0..3 {
                let (client, written) = (cluster.client(index).clone(), &written);
                scope.spawn(move || {
                    let keys = (0..).map(|number| format!("/load/{index}/{number}"));
                    for key in keys.take_while(|key| client.put(key, key).is_ok()) {
                        written.lock().unwrap().insert(key.clone(), key);
                    }
                });
            }
            let loaded = wait_until("the load is acknowledged", || Ok(written.lock().unwrap().len() > 70));
            cluster.kill_all();
            loaded
        })?;

        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let maps: [_; 3] =
            std::array::from_fn(|index| format!("--map={}={}", cluster.members[index].peer_url, ports[index].url()));
        let mut fingerprints = Vec::new();
        for (member, port) in cluster.members.iter_mut().zip(&ports) {
            let run = etcdfsck_json!("member", "readdress", member.data_dir, maps[0], maps[1], maps[2], "--apply");
            member.peer_url = port.url();
            let document = run.exits(0).says(&format!("--initial-advertise-peer-urls={}", port.url())).json();
            fingerprints.push(document["fingerprint"].as_str().unwrap().to_owned());
        }
        assert!(fingerprints.iter().all(|fingerprint| *fingerprint == fingerprints[0]), "{fingerprints:?}");
        comes_back(&mut cluster, &[0, 1, 2], &written.into_inner()?)
    })
}

#[test]
fn one_survivor_of_three_comes_back_and_grows() -> Result<()> {
    for_each_case(&Vec::from_iter(Series::all_available()), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        write(cluster.client(0), "all", 40, &mut written)?;
        let identity = |document: serde_json::Value| (document["member_id"].clone(), document["cluster_id"].clone());
        cluster.kill_all();
        let [dir] = dirs(&cluster);
        let old = identity(etcdfsck_json!("member", "list", dir).json());
        etcdfsck!("member", "solo", dir, "--apply").exits(0).says("Acknowledged writes could be missing");
        let new = identity(etcdfsck_json!("member", "list", dir).json());
        assert!(old.0 == new.0 && old.1 != new.1, "{old:?} {new:?}");
        etcdfsck!("member", "solo", dir, "--apply").exits(0).says("nothing for member solo to do");
        grows_again(&cluster.members[0], root.path(), &written).map(drop)
    })
}

#[test]
fn writes_that_only_a_peers_backend_still_has_are_a_loss() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        write(cluster.client(0), "all", 5, &mut written)?;
        cluster.settle()?;
        cluster.stop(0)?;
        let [behind, ahead] = dirs(&cluster);
        let (segment, earlier) = (files::segments(&ahead)?.remove(0), root.path().join("earlier.wal"));
        files::sparse_copy(&segment, &earlier)?;
        cluster.client(cluster.leader()?).put("/late", "acknowledged")?;
        cluster.settle()?;
        cluster.stop_all()?;
        fs::rename(earlier, segment)?;

        let untouched = files::fingerprint(&behind)?;
        let solo = etcdfsck_json!("member", "solo", behind, "--from", ahead, "--apply");
        let remove = etcdfsck_json!("member", "remove", behind, "member-1", "member-2", "--from", ahead, "--apply");
        for run in [solo, remove] {
            let document = run.exits(1).json();
            assert_eq!(document["refusal"], "needs-accept-loss");
            assert_eq!(document["losses"][0]["keys"][0]["key"], "/late", "{document}");
        }
        assert_eq!(files::fingerprint(&behind)?, untouched);
        etcdfsck!("member", "solo", behind, "--from", ahead, "--apply", "--accept-loss").exits(0);
        let served = Served::read(cluster.members[0].start()?.client())?;
        assert_holds(&served, &written);
        assert!(served.key("/late").is_none());
        Ok(())
    })
}

#[test]
fn a_removal_that_waits_for_a_quorum_is_committed() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_4, Series::V3_6]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 2)?;
        write(cluster.client(0), "both", 30, &mut written)?;
        cluster.settle()?;
        cluster.stop_all()?;
        let [own, other] = dirs(&cluster);
        let gone = etcdfsck_model::Member::read(&Files::open(&other, None)?).id().unwrap();
        let removal = ConfChange { change: ConfChangeType::RemoveNode as i32, node_id: gone, ..ConfChange::default() };
        append_entry(&own, EntryType::ConfChange, &removal.encode_to_vec(), false)?;
        etcdfsck!("member", "solo", own, "--apply").exits(0).says("Remove");
        grows_again(&cluster.members[0], root.path(), &written).map(drop)
    })
}

#[test]
fn a_lone_learner_comes_back_and_grows() -> Result<()> {
    for_each_case(&Vec::from_iter(Series::all_available().filter(|series| *series >= Series::V3_4)), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 2)?;
        let learner = cluster.add(true)?;
        write(cluster.client(0), "all", 30, &mut written)?;
        cluster.settle()?;
        cluster.kill_all();
        let dir = &cluster.members[learner].data_dir;
        etcdfsck!("member", "remove", dir, "member-0", "member-1", "--apply").exits(1).says("last voting member");
        etcdfsck!("member", "solo", dir, "--apply").exits(0).says("Promote the learner");
        grows_again(&cluster.members[learner], root.path(), &written).map(drop)
    })
}

#[test]
fn the_bootstrap_node_is_found_and_removed() -> Result<()> {
    let root = sample("bootstrap")?;
    let dir = root.path().join("bootstrap/master-0");
    let listing = etcdfsck_json!("member", "list", dir, "--find-address", "127.0.0.9").exits(0).json();
    assert_eq!(
        listing["mentions"]["keys"],
        serde_json::json!([{"key": "/kubernetes.io/configmaps/openshift-etcd/etcd-pod"}])
    );
    let copies = listing["copies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|copy| (copy["source"].as_str().unwrap(), copy["trusted"] == true));
    assert_eq!(Vec::from_iter(copies), [("log", true), ("snap", false), ("backend", false)]);

    etcdfsck!("member", "remove", dir, "etcd-bootstrap", "--apply").exits(0).says("Stop the removed members");
    if !Series::V3_4.available() {
        return Ok(());
    }
    let mut member = Member::new(Series::V3_4, &dir)?.flag("--heartbeat-interval=50").flag("--election-timeout=1000");
    member.name = "master-0".to_owned();
    etcdfsck!("member", "readdress", dir, format!("--map=127.0.0.1:26024={}", member.peer_url), "--apply").exits(0);
    // One of the 50 is in the uncommitted tail; the other key is the write that followed.
    assert_eq!(grows_again(&member, root.path(), &Written::new())?.keys.len(), 50 + 1);
    Ok(())
}

#[test]
fn a_removal_is_planned_once_and_applied_on_each_survivor() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_3, Series::V3_6]), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 3)?;
        write(cluster.client(0), "all", 30, &mut written)?;
        cluster.stop(1)?;
        write(cluster.client(cluster.leader()?), "late", 10, &mut written)?;
        cluster.kill_all();
        let ([ahead, behind, dead], plan) = (dirs(&cluster), root.path().join("plan"));
        let untouched = files::fingerprint(&behind)?;
        etcdfsck!("member", "remove", behind, "member-2", "--apply").exits(1).says("would stay in the cluster");
        etcdfsck!("member", "remove", behind, "member-2", "--from", ahead, "--apply").exits(1).says("--save-plan");
        etcdfsck!("member", "remove", behind, "member-2", "--from", ahead, "--save-plan", plan).exits(0);
        assert_eq!(files::fingerprint(&behind)?, untouched);

        let changed = root.path().join("changed");
        etcdfsck!("member", "readdress", behind, "--rename", "member-1=other", "--out", changed).exits(0);
        etcdfsck!("member", "remove", changed, "--plan", plan, "--apply").exits(1).says("has changed since");
        etcdfsck!("member", "remove", dead, "--plan", plan, "--apply")
            .exits(1)
            .says("not one of the surviving members");
        etcdfsck!("member", "remove", behind, "--plan", plan, "--apply").exits(0).says("from the best WAL");
        etcdfsck!("member", "remove", ahead, "member-2", "--plan", plan, "--apply").exits(0);
        etcdfsck!("member", "remove", ahead, "--plan", plan, "--apply").exits(0).says("nothing for");
        assert_eq!(etcdfsck_json!("compare", ahead, behind).exits(0).findings(), Vec::<serde_json::Value>::new());
        comes_back(&mut cluster, &[0, 1], &written)?;
        assert_eq!(cluster.client(1).members()?.len(), 2);
        Ok(())
    })
}

#[test]
fn a_promotion_restores_quorum_and_reaches_the_voter_left_out() -> Result<()> {
    let series = some_series(&[Series::V3_5, Series::V3_7]);
    for_each_case(&Vec::from_iter(series.into_iter().filter(|series| *series >= Series::V3_4)), |&series| {
        let (root, mut written) = (scratch()?, Written::new());
        let mut cluster = running(series, root.path(), 2)?;
        cluster.add(true)?;
        write(cluster.client(0), "all", 10, &mut written)?;
        cluster.settle()?;
        cluster.kill_all();
        let ([voter, _, learner], plan) = (dirs(&cluster), root.path().join("plan"));
        etcdfsck!("member", "promote", voter, "member-2", "--from", learner, "--save-plan", plan, "--apply").exits(0);
        etcdfsck!("member", "promote", learner, "--plan", plan, "--apply").exits(0);
        comes_back(&mut cluster, &[0, 2], &written)?;
        cluster.start(&[1])?;
        cluster.settle()?;
        assert!(cluster.client(1).members()?.iter().all(|listed| !listed.learner));
        Ok(())
    })
}

#[test]
fn reconciled_zombies_and_learner_flags_survive_the_upgrade() -> Result<()> {
    if ![Series::V3_4, Series::V3_5, Series::V3_6].iter().all(|series| series.available()) {
        return Ok(());
    }
    // A restore by 3.4 leaves the old member in the backend, and 3.5.16 does not store a promotion.
    let (fixture, root) = (Fixture::whole_log(Series::V3_4)?, scratch()?);
    let mut cluster = etcdfsck_testkit::Cluster::new(Series::V3_4, root.path(), 1, &[])?;
    cluster.members[0].restore(&fixture.backup, &[])?;
    cluster.members[0].series = Series::V3_5;
    cluster.start_all()?;
    let learner = cluster.add(true)?;
    cluster.client(0).promote_member(cluster.client(learner).status()?.member_id)?;
    cluster.settle()?;
    cluster.stop_all()?;
    for dir in dirs::<2>(&cluster) {
        etcdfsck!("check", dir, "--etcd-version", "3.6").exits(1).says("membership-differs");
        etcdfsck!("member", "reconcile", dir, "--apply").exits(0).says("zombie");
        etcdfsck!("member", "reconcile", dir).exits(0).says("nothing for");
        etcdfsck!("check", dir, "--etcd-version", "3.6").exits(0);
    }
    cluster.members.iter_mut().for_each(|member| member.series = Series::V3_6);
    comes_back(&mut cluster, &[0, 1], &Written::new())?;
    let learners = cluster.client(0).members()?.into_iter().map(|listed| listed.learner);
    assert_eq!(Vec::from_iter(learners), [false, false]);
    Ok(())
}

#[test]
fn impossible_edits_are_refused_with_nothing_changed() -> Result<()> {
    let root = sample("bootstrap")?;
    let (dir, untouched) = (root.path().join("bootstrap/master-0"), files::strict_fingerprint(root.path())?);
    etcdfsck!("member", "remove", dir, "nobody", "--apply").exits(1).says("No member is called");
    etcdfsck!("member", "promote", dir, "abc123", "--apply").exits(1).says("No member is called");
    etcdfsck!("member", "remove", dir, "master-0", "etcd-bootstrap", "--apply").exits(1).says("last voting member");
    etcdfsck!("member", "remove", dir, "master-0", "--apply").exits(1).says("this member itself");
    etcdfsck!("member", "readdress", dir, "--map=127.0.0.9:26022=127.0.0.1:26024", "--apply")
        .exits(1)
        .says("would both be");
    etcdfsck!("member", "readdress", dir, "--map=127.0.0.7=127.0.0.8", "--apply").exits(1).says("No member has");
    etcdfsck!("member", "readdress", dir, "--map=127.0.0.9=a b", "--apply").exits(2);
    etcdfsck!("member", "solo", dir).exits(0).says("Nothing was modified");
    assert_eq!(files::strict_fingerprint(root.path())?, untouched);
    Ok(())
}

#[test]
fn the_files_of_etcd_manager_and_k3s_follow_and_are_undone() -> Result<()> {
    let root = sample("bootstrap")?;
    let (volume, dir) = (root.path().join("volume"), root.path().join("volume/data/token"));
    fs::create_dir_all(volume.join("data"))?;
    fs::rename(root.path().join("bootstrap/master-0"), &dir)?;
    fs::write(dir.join("name"), "master-0")?;
    let state = |nodes: &[(&str, &str)]| {
        let node = |(name, url): &(&str, &str)| manager::Node {
            name: (*name).into(),
            peer_urls: vec![(*url).into()],
            ..Default::default()
        };
        let cluster =
            manager::Cluster { token: "token".into(), nodes: nodes.iter().map(node).collect(), desired_size: 0 };
        manager::State { cluster: Some(cluster), etcd_version: "3.4.23".into(), ..Default::default() }.encode_to_vec()
    };
    let both = state(&[("etcd-bootstrap", "http://127.0.0.9:26022"), ("master-0", "http://127.0.0.1:26024")]);
    fs::write(volume.join("state"), &both)?;

    let undo = root.path().join("undo");
    etcdfsck!("member", "solo", volume, "--keep-cluster-id", "--apply", "--undo-dir", undo).exits(0).says("Empty");
    fs::write(volume.join("myid"), "new-0")?;
    etcdfsck!(
        "member",
        "readdress",
        dir,
        "--map=127.0.0.1=127.0.0.2",
        "--rename=master-0=new-0",
        "--apply",
        "--undo-dir",
        undo
    )
    .exits(0);
    assert_eq!(fs::read(volume.join("state"))?, state(&[("new-0", "http://127.0.0.2:26024")]));
    assert_eq!(fs::read_to_string(dir.join("name"))?, "new-0");
    for _ in 0..2 {
        etcdfsck!("undo", dir, "--apply", "--undo-dir", undo).exits(0);
    }
    assert_eq!((fs::read(volume.join("state"))?, fs::read_to_string(dir.join("name"))?), (both, "master-0".to_owned()));
    Ok(())
}
