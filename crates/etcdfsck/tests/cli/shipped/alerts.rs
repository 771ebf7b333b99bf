//! The alert rules, judged by Prometheus's own tool.

use std::fs::{self, File};
use std::process::Command;

use etcdfsck_testkit::{Result, output, programs, scratch};

use super::{example, yaml};
use crate::contract::metrics;

const RULES: [&str; 2] = ["alerts", "check-alerts"];

#[test]
fn the_rules_and_their_tests_use_only_metrics_and_labels_that_are_printed() -> Result<()> {
    RULES.into_iter().try_for_each(assert_real)
}

fn assert_real(name: &str) -> Result<()> {
    let real = metrics::shapes(&metrics::printed()?.replace(r#",shard="0""#, ""));
    let rules = fs::read_to_string(example(&format!("prometheus/{name}.yaml")))?;
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("etcdfsck_")).collect();
    let is_real = |name: &&str| real.iter().any(|shape| shape.starts_with(&format!("{name}{{")));
    assert!(!used.is_empty() && used.iter().all(is_real), "{used:?}\n{real:?}");

    // The rules' tests show that the rules fit these series, so the series must be as the real ones.
    let tests = yaml(&format!("prometheus/{name}.test.yaml"))?;
    for input in tests["tests"].as_array().unwrap().iter().filter_map(|test| test["input_series"].as_array()).flatten()
    {
        let shapes = metrics::shapes(input["series"].as_str().unwrap());
        assert!(shapes.is_subset(&real), "{input}\n{real:?}");
    }
    Ok(())
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_pass_their_tests() -> Result<()> {
    if !programs::available("promtool") {
        return Ok(());
    }
    let (program, dir) = (programs::path("promtool", "promtool")?, scratch()?);
    let promtool = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command.args(arguments).current_dir(example("prometheus"));
        command
    };
    for name in RULES {
        output(&mut promtool(&["check", "rules", &format!("{name}.yaml")]))?;
        output(&mut promtool(&["test", "rules", &format!("{name}.test.yaml")]))?;
    }
    fs::write(dir.path().join("metrics"), metrics::printed()?)?;
    let linted = promtool(&["check", "metrics"]).stdin(File::open(dir.path().join("metrics"))?).output()?;
    assert!(linted.status.success(), "{}", String::from_utf8_lossy(&linted.stderr));
    Ok(())
}
