//! The example files that ship with the binary. Each test runs the command line that it finds in the file.

mod alerts;
mod container;
mod cron_job;
mod kubernetes;
mod shell;
mod systemd;

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_testkit::fixtures::{Fixture, testdata};
use etcdfsck_testkit::{Damage, Result, Series};
use serde_json::Value;

use crate::run::{Run, command};

fn example(name: &str) -> PathBuf {
    testdata("../examples").join(name)
}

fn yaml(name: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(example(name))?)?)
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().expect("a list").iter().map(|item| item.as_str().expect("a string")).collect()
}

/// Runs `words`, with one directory after another in the place of the word `data_dir`.
fn assert_guards_a_start(words: &[&str], data_dir: &str) -> Result<()> {
    assert!(words[0] == "etcdfsck" && words.contains(&data_dir), "{words:?}");
    let run = |dir: &Path| {
        Run::of(command().args(words[1..].iter().map(|word| if *word == data_dir { dir } else { Path::new(word) })))
    };
    let fixture = Fixture::whole_log(Series::V3_6)?;
    let volume = fixture.beside("volume");
    run(&volume).exits(0);
    fs::create_dir(&volume)?;
    run(&volume).exits(0);
    fs::create_dir(volume.join("lost+found"))?;
    run(&volume).exits(0);

    run(&fixture.data_dir).exits(0);
    // What any power cut leaves, and etcd mends by itself.
    Damage::WalTornTail.apply(&fixture.data_dir, 1)?;
    run(&fixture.data_dir).exits(0);
    // etcd would refuse the first, and serve the second.
    for damage in [Damage::WalFlipEntry, Damage::DbFlipValue] {
        let fixture = Fixture::whole_log(Series::V3_6)?;
        damage.apply(&fixture.data_dir, 1)?;
        run(&fixture.data_dir).exits(1);
    }
    Ok(())
}
