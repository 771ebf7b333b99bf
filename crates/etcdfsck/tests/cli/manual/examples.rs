//! Every `etcdfsck` command line in a block outside the runbooks, run on a stopped member of a cluster of three, or
//! with `--cluster` on a running member.

use std::fs;

use etcdfsck_testkit::fixtures::{sample, testdata};
use etcdfsck_testkit::{Member, Result, files};
use serde_json::json;

use super::markdown::{Page, repository};
use super::scene::{BACKUP, SERIES, Scene};
use crate::run::{Run, command};

/// Lines with one of these words are meant to find something. All others exit with 0.
const EXIT_WITH_1: [&str; 3] = ["check testdata/damaged", "key-copy", "etcd.log"];

/// What follows `etcdfsck` wherever a line runs it, up to the end of that command.
fn arguments_in(line: &str) -> Vec<String> {
    let words: Vec<_> = line.split(" #").next().unwrap_or_default().split_whitespace().collect();
    // After any other word it is the name of a package or a file.
    let leads_in =
        |word: &str| ["$", "sudo", "|", "&&"].contains(&word) || word.ends_with([':', ';']) || word.contains('=');
    let runs_it = |position: usize| {
        words[position].rsplit(['/', '=', '(']).next() == Some("etcdfsck")
            && words[..position].last().is_none_or(|word| leads_in(word))
    };
    let arguments = |position: usize| {
        let rest = words[position + 1..].iter().take_while(|word| !word.starts_with(['|', '&', '>', ';']));
        rest.copied().collect::<Vec<_>>().join(" ")
    };
    (0..words.len()).filter(|&position| runs_it(position)).map(arguments).filter(|rest| !rest.is_empty()).collect()
}

/// A stopped cluster, with all the files that the pages name on `node-1`.
fn furnished() -> Result<Scene> {
    let mut scene = Scene::new(3, &[])?;
    for key in ["deployments/shop/web", "secrets/shop/login", "configmaps/shop/settings", "configmaps/shop/old"] {
        let object = r#"{"apiVersion":"v1","kind":"MadeUp","metadata":{"name":"a","namespace":"shop"}}"#;
        scene.client(1).put(format!("/registry/{key}"), object)?;
    }
    scene.client(1).save_backup(&scene.path(1, BACKUP))?;
    scene.client(1).delete("/registry/configmaps/shop/old")?;
    scene.await_service()?;
    (1..=3).try_for_each(|node| scene.host(node).stop())?;

    let migration = sample("migration")?;
    for (from, to) in [
        (scene.path(1, BACKUP), "/root/backup.db"),
        (scene.data_dir(2).join("member/snap"), "/srv/etcd/member/snap"),
        (scene.data_dir(2).join("member/wal"), "/srv/wal"),
        (testdata("damaged"), "/root/testdata/damaged"),
        (migration.path().join("migration/before"), "/root/before"),
        (migration.path().join("migration/key-copy"), "/root/key-copy"),
    ] {
        files::sparse_copy(&from, &scene.path(1, to))?;
    }
    let Member { name, peer_url, .. } = scene.host(1).member.clone();
    let pod = json!({"kind": "Pod", "spec": {
        "volumes": [{"name": "data", "hostPath": {"path": "/var/lib/etcd"}}],
        "containers": [{"name": "etcd", "volumeMounts": [{"name": "data", "mountPath": "/data"}], "command": [
            "etcd", "--data-dir=/data", "--name", name,
            "--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url]}]}});
    fs::create_dir_all(scene.path(1, "/etc/kubernetes/manifests"))?;
    fs::write(scene.path(1, "/etc/kubernetes/manifests/etcd.yaml"), pod.to_string())?;
    fs::write(scene.path(1, "/root/etcd.log"), "C | etcdserver: read wal error (walpb: crc mismatch)\n")?;
    let encryption = "kind: EncryptionConfiguration\nresources: [{resources: [secrets], providers: [{identity: {}}]}]";
    fs::write(scene.path(1, "/root/encryption.yaml"), encryption)?;
    Ok(scene)
}

#[test]
fn every_command_line_runs() -> Result<()> {
    if !SERIES.available() {
        return Ok(());
    }
    let (mut scene, mut failures, mut count) = (furnished()?, Vec::new(), 0);
    let mut running = Scene::new(1, &[])?;
    let (host, pristine) = (scene.path(1, "/"), scene.path(2, "/root/node-1"));
    files::sparse_copy(&host, &pristine)?;
    let is_runbook = |page: &Page| page.path.starts_with("docs/runbooks") && !page.path.ends_with("README.md");
    for page in Page::all()?.iter().filter(|page| !is_runbook(page)) {
        let lines = page.blocks.iter().filter(|block| block.language != "help").flat_map(|block| block.lines());
        let (mut is_used, name) = (false, page.path.display());
        for line in lines {
            let commands = arguments_in(&line);
            let names_a_command =
                ["check", "repair", "audit"].iter().any(|verb| line.contains(&format!("etcdfsck {verb} ")));
            assert!(!commands.is_empty() || !names_a_command, "{name}: cannot find the command in {line:?}");
            for arguments in commands {
                let expected = i32::from(EXIT_WITH_1.iter().any(|word| arguments.contains(word)));
                let place = if arguments.contains("--cluster") { &mut running } else { &mut scene };
                match place.run(1, &format!("etcdfsck {arguments}")) {
                    Ok(run) if run.code == expected => println!("{name}: {line}"),
                    Ok(run) => failures.push(format!("{name}: expected exit status {expected}\n{run}")),
                    Err(error) => failures.push(format!("{name}: {error:#}")),
                }
                (is_used, count) = (true, count + 1);
            }
        }
        if is_used {
            fs::remove_dir_all(&host)?;
            files::sparse_copy(&pristine, &host)?;
        }
    }
    assert!(failures.is_empty(), "correct the page, or add its files to `furnished`:\n\n{}", failures.join("\n\n"));
    assert!(count >= 15, "only {count} command lines were found");
    Ok(())
}

#[test]
fn the_readme_shows_what_check_prints() -> Result<()> {
    let run = Run::of(command().current_dir(repository()).args(["check", "testdata/damaged"])).exits(1);
    // Git does not keep a directory's mode, so the note about it comes and goes.
    let shown: Vec<_> = run.stdout.split("\n\n").filter(|part| !part.starts_with("note[dir-mode]")).collect();
    let example = format!("$ etcdfsck check testdata/damaged\n{}```", shown.join("\n\n"));
    assert!(fs::read_to_string(repository().join("README.md"))?.contains(&example), "the README lacks:\n{example}");
    Ok(())
}
