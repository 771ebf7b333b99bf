//! `check VOLUME` on faults that no specimen has. The volumes are laid out here; real servers wrote their data.

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_format::Message;
use etcdfsck_source::manager::{Cluster, Node, State};
use etcdfsck_testkit::fixtures::sample;
use etcdfsck_testkit::{Member, Result, Series, files, scratch};

use crate::run::Run;
use crate::{etcdfsck, etcdfsck_json};

fn state(token: &str, version: &str) -> State {
    let node = Node { name: "etcd-a".into(), peer_urls: vec!["http://127.0.0.1:26032".into()], ..Node::default() };
    let cluster = Cluster { token: token.into(), nodes: vec![node], ..Cluster::default() };
    State { cluster: Some(cluster), etcd_version: version.into(), ..State::default() }
}

/// Makes `parent/name`, with each directory of `parent` that `dirs` names copied to its place.
fn volume(parent: &Path, name: &str, state: Option<&State>, dirs: &[(&str, &str)]) -> Result<PathBuf> {
    let root = parent.join(name);
    fs::create_dir_all(root.join("data"))?;
    for (place, source) in dirs {
        fs::create_dir_all(root.join(place).parent().unwrap())?;
        files::sparse_copy(&parent.join(source), &root.join(place))?;
    }
    state.map(|state| fs::write(root.join("state"), state.encode_to_vec())).transpose()?;
    Ok(root)
}

#[track_caller]
fn finds(root: &Path, errors: &[&str], warnings: &[&str]) -> Run {
    let run = etcdfsck_json!("check", root);
    assert!(
        run.codes("error") == errors && run.codes("warning") == warnings,
        "expected {errors:?} {warnings:?}\n{run}"
    );
    run.exits(i32::from(!errors.is_empty()))
}

#[test]
fn adoption_copy_and_their_failures() -> Result<()> {
    let sample = sample("migration")?;
    let parent = sample.path().join("migration");
    let adopted = [("data/-t", "in-place"), ("data-trashcan/-t", "before")];
    let root = volume(&parent, "adopted", Some(&state("-t", "3.5.16")), &adopted)?;
    assert_eq!(finds(&root, &[], &[]).target()["assumed_version"], "3.5.16");
    etcdfsck!("diff", parent.join("before"), root).exits(0);

    let rewrite = |state: State| fs::write(root.join("state"), state.encode_to_vec());
    rewrite(State { quarantined: true, ..state("-t", "3.5.16") })?;
    finds(&root, &[], &["manager-unfinished"]);
    rewrite(state("-t", "3.4.13"))?;
    finds(&root, &["version-too-old"], &[]);
    let mut moved = state("-t", "3.5.16");
    moved.cluster.as_mut().unwrap().nodes[0].peer_urls = vec!["http://127.0.0.1:1".into()];
    rewrite(moved)?;
    finds(&root, &[], &["manager-disagrees"]);
    for broken in [Vec::new(), b"\x12\x7f".to_vec(), state("other", "3.5.16").encode_to_vec()] {
        fs::write(root.join("state"), broken)?;
        finds(&root, &["dir-empty", "manager-state"], &[]).says("42 keys at revision 85");
        etcdfsck!("check", root, "--fail-on", "restart", "--allow-empty").exits(1);
    }
    rewrite(state("-t", "3.5.16"))?;

    // The old directory could not go to the trashcan, where the adoption's original has its name.
    let copied = [("data/new", "key-copy"), ("data/old", "before"), ("data-trashcan/old", "before")];
    let copy = volume(&parent, "copied", Some(&state("new", "3.2.21")), &copied)?;
    let warnings = ["kube-no-lease", "manager-leftover", "manager-loss", "manager-loss"];
    finds(&copy, &[], &warnings).says("fell from 85 to 43").says("data/new/member/snap/db");
    etcdfsck!("check", root, copy).exits(1).says("cluster token differs");
    Ok(())
}

#[test]
fn legacy_manifests() -> Result<()> {
    let sample = sample("migration")?;
    let root = volume(&sample.path().join("migration"), "legacy", None, &[("var/etcd/data", "before")])?;
    fs::create_dir_all(root.join("k8s.io/manifests"))?;
    let write = |name: &str, port: u16| {
        let manifest = format!(
            "kind: Pod\nspec:\n  containers:\n  - name: etcd-container\n    command:\n    - /bin/sh\n    - -c\n    \
             - mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec /usr/local/bin/etcd > /tmp/pipe 2>&1\n    \
             env:\n    - {{name: ETCD_NAME, value: {name}}}\n    \
             - {{name: ETCD_INITIAL_CLUSTER, value: '{name}=http://127.0.0.1:{port}'}}\n"
        );
        fs::write(root.join("k8s.io/manifests/etcd.manifest"), manifest)
    };
    write("etcd-a", 2380)?;
    assert_eq!(finds(&root, &[], &[]).target()["backend"]["keys"], 42);
    write("etcd-b", 7001)?;
    finds(&root, &[], &["manager-disagrees", "manager-disagrees"]);
    fs::remove_dir_all(root.join("var"))?;
    finds(&root, &["dir-empty", "manager-state"], &[]).says("fails to adopt");
    Ok(())
}

#[test]
fn a_copy_that_stopped_half_way_and_data_left_in_v2() -> Result<()> {
    let series = Series::V3_2;
    if !series.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut state = state("new", "3.2.21");
    let mut member = Member::new(series, scratch.path())?;
    member.name = "etcd-a".into();
    state.cluster.as_mut().unwrap().nodes[0].peer_urls = vec![member.peer_url.clone()];
    for (name, keys) in [("source", "dcba"), ("half", "ab"), ("v2", "")] {
        let server =
            member.in_dir(scratch.path().join(name)).flag(format!("--initial-cluster-token={name}")).start()?;
        keys.chars().try_for_each(|key| server.client().put(format!("/{key}"), "value").map(drop))?;
        if keys.is_empty() {
            server.client().put_v2("/registry/pods/a", "value")?;
        } else if name == "half" {
            server.client().put("compact_rev_key", "5")?;
        }
        server.stop()?;
    }
    let dirs = [("data/new", "half"), ("data-trashcan/source", "source"), ("data-trashcan/retry", "half")];
    let root = volume(scratch.path(), "stopped", Some(&state), &dirs)?;
    finds(&root, &["manager-loss"], &["kube-revision-back", "manager-loss"]).says("stopped before");
    finds(&volume(scratch.path(), "left", Some(&state), &[("data/new", "v2")])?, &["manager-v2"], &[]);
    Ok(())
}

#[test]
fn a_marker_that_asks_for_a_new_cluster() -> Result<()> {
    let sample = sample("migration")?;
    let root =
        volume(&sample.path().join("migration"), "marked", Some(&state("t", "3.5.16")), &[("data/t", "in-place")])?;
    finds(&root, &[], &[]);
    fs::write(root.join("please-create-new-cluster"), "")?;
    assert_eq!(finds(&root, &[], &["manager-unfinished"]).findings()[0]["file"], "please-create-new-cluster");
    Ok(())
}

#[test]
fn a_legacy_member_that_ran_on_after_it_was_copied() -> Result<()> {
    let series = Series::V3_5;
    if !series.available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let mut legacy = Member::new(series, scratch.path().join("legacy"))?;
    legacy.name = "etcd-a".into();
    let mut state = state("t", "3.5.16");
    state.cluster.as_mut().unwrap().nodes[0].peer_urls = vec![legacy.peer_url.clone()];
    let run = |member: &Member, key: Option<&str>| {
        let server = member.start()?;
        key.map(|key| server.client().put(key, "value")).transpose()?;
        server.stop()
    };
    let copy = |name: &str| {
        let copy = legacy.in_dir(scratch.path().join(name));
        files::sparse_copy(&legacy.data_dir, &copy.data_dir).map(|()| copy)
    };
    let beside_adopted =
        |name, place| volume(scratch.path(), name, Some(&state), &[("data/t", "adopted"), (place, "legacy")]);
    run(&legacy, Some("/before"))?;
    run(&copy("adopted")?, Some("/after"))?;
    finds(&beside_adopted("sound", "data-trashcan/t")?, &[], &[]);
    finds(&beside_adopted("kept", "var/etcd/data")?, &[], &["manager-leftover"]).says("legacy pod has run again");

    // With no write of a key, only the logs tell that the two have parted.
    run(&legacy, None)?;
    finds(&beside_adopted("parted", "data-trashcan/t")?, &["manager-loss"], &[]).says("which was copied from here");

    run(&legacy, Some("/only-here"))?;
    let root = beside_adopted("written", "var/etcd/data")?;
    let found = finds(&root, &["manager-loss"], &["manager-leftover", "manager-loss"]).findings();
    assert_eq!(found[0]["evidence"]["keys"][0]["key"], "/only-here");
    assert_eq!(legacy.in_dir(root.join("data/t")).start()?.client().get("/only-here")?, None);
    Ok(())
}
