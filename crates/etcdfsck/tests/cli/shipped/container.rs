//! The container file. `packaging/prove` runs what it copies in an empty root; no test builds an image.

use std::fs;

use etcdfsck_testkit::Result;

use super::{assert_guards_a_start, example, yaml};

#[test]
fn every_stage_starts_the_program_that_it_copies() -> Result<()> {
    let text = fs::read_to_string(example("Containerfile"))?;
    let stages: Vec<_> = text.split("\nFROM ").skip(1).collect();
    assert_eq!(stages.len(), 2);
    for stage in stages {
        let after = |start| stage.lines().find_map(|line| line.strip_prefix(start)).unwrap();
        assert_eq!(serde_json::from_str::<[&str; 1]>(after("ENTRYPOINT "))?, [after("COPY bin/etcdfsck ")]);
    }
    Ok(())
}

#[test]
fn its_docker_run_line_guards_a_start() -> Result<()> {
    let text = fs::read_to_string(example("Containerfile"))?;
    let line = text.lines().find(|line| line.contains("docker run")).unwrap();
    let (_, arguments) = line.split_once(concat!(" etcdfsck:", env!("CARGO_PKG_VERSION"), " ")).unwrap();
    assert_guards_a_start(&Vec::from_iter(["etcdfsck"].into_iter().chain(arguments.split(' '))), "/var/lib/etcd")
}

#[test]
fn the_manifests_name_the_images_that_it_builds() -> Result<()> {
    let text = fs::read_to_string(example("Containerfile"))?;
    let (pod, job) = (yaml("kubernetes/etcd+strategic.yaml")?, yaml("kubernetes/audit-cronjob.yaml")?);
    let job = &job["spec"]["jobTemplate"]["spec"]["template"];
    for (container, rest) in [(&pod["spec"]["initContainers"][0], "."), (&job["spec"]["containers"][0], "--target")] {
        let (_, tag) = container["image"].as_str().unwrap().rsplit_once('/').unwrap();
        assert!(text.contains(&format!("-t {tag} {rest}")), "{tag}");
    }
    Ok(())
}
