//! While a run is held after one of its system calls, it is interrupted, an input shrinks, or a second run starts.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use etcdfsck_testkit::{Process, Result, files, for_each_case, output, scratch, sweep_size, wait_until};

use super::{BINARY, SEGMENT, damaged_in, run, sound_in, words};
use crate::safety::tracer::{Step, Tracer};

/// A run that is stopped, with all its locks and mappings.
struct Held(Process);

impl Held {
    fn signal(&self, name: &str) -> Result<()> {
        output(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())])).map(drop)
    }

    /// Lets it run to its end, and gives the exit status and what it printed.
    fn resume(mut self) -> Result<(i32, String)> {
        self.signal("CONT")?;
        wait_until("the run ends", || Ok(self.0.exit_status()?.is_some()))?;
        let status = self.0.exit_status()?.unwrap();
        let code = status.code().filter(|code| *code <= 2).with_context(|| format!("{status}\n{}", self.0.log()))?;
        Ok((code, self.0.log()))
    }
}

/// Holds `line` after every `stride`th chosen call, each time on a fresh copy of `template`, whose root `test` gets.
/// Gives the outcomes that `test` names.
fn hold_at_calls(
    template: &Path,
    line: &str,
    (is_chosen, stride): (fn(&Step) -> bool, usize),
    test: impl Fn(&Path, Held) -> Result<&'static str>,
) -> Result<Option<Vec<&'static str>>> {
    let scratch = scratch()?;
    let root = scratch.path().join("work");
    let Some(tracer) = Tracer::new(words(line, &root.join("data")), scratch.path().join("trace")) else {
        return Ok(None);
    };
    files::sparse_copy(template, &root)?;
    let stride = if sweep_size("ETCDFSCK_ALL_FAULTS", 0) == 0 { stride } else { 1 };
    let steps: Vec<_> = tracer.steps(&root)?.into_iter().filter(is_chosen).collect();
    let mut outcomes = Vec::new();
    for step in steps.iter().rev().step_by(stride) {
        fs::remove_dir_all(&root)?;
        files::sparse_copy(template, &root)?;
        outcomes.push(test(&root, Held(tracer.pause_after(step)?)).with_context(|| step.line.clone())?);
    }
    println!("{line}: held at {} of {} calls", outcomes.len(), steps.len());
    outcomes.sort_unstable();
    outcomes.dedup();
    Ok(Some(outcomes))
}

fn keys(data: &Path) -> String {
    run("keys DIR --format jsonl", data).stdout
}

#[test]
fn ctrl_c_drops_a_write_or_lets_it_finish() -> Result<()> {
    let (template, sound) = (scratch()?, scratch()?);
    damaged_in(template.path())?;
    let (old, served) = (files::fingerprint(template.path())?, keys(&sound_in(sound.path())?));
    let cases = [("repair DIR --apply", "data", "INT"), ("repair DIR --out DIR.new", "data.new", "TERM")];
    for_each_case(&cases, |&(line, result, signal)| {
        let outcomes = hold_at_calls(template.path(), line, (Step::is_visible, 2), |root, held| {
            held.signal(signal)?;
            let (code, said) = held.resume()?;
            let left = files::fingerprint(root)?;
            if code != 0 {
                ensure!(code == 2 && said.contains("it changed nothing") && left == old, "{said}\n{left:#?}");
                return Ok("dropped");
            }
            ensure!(!left.keys().any(|path| path.to_string_lossy().contains("etcdfsck")), "{said}\n{left:#?}");
            ensure!(run("check DIR", &root.join(result)).code == 0 && keys(&root.join(result)) == served, "{said}");
            Ok("finished")
        })?;
        ensure!(outcomes.as_ref().is_none_or(|seen| seen == &["dropped", "finished"]), "{outcomes:?}");
        Ok(())
    })
}

#[test]
fn ctrl_c_leaves_no_scratch_copy_and_nohup_is_obeyed() -> Result<()> {
    let root = scratch()?;
    let (temporary, pipe) = (root.path().join("tmp"), root.path().join("pipe"));
    fs::create_dir(&temporary)?;
    output(Command::new("mkfifo").arg(&pipe))?;
    let start = |wrapper: &[&str]| {
        let mut command = Command::new("env");
        command.arg("--default-signal").args(wrapper).args([BINARY, "check"]).arg(&pipe).env("TMPDIR", &temporary);
        // A backup that never ends keeps it copying.
        let mut feed = fs::File::options().read(true).write(true).open(&pipe)?;
        let held = Held(Process::spawn(&mut command)?);
        std::io::Write::write_all(&mut feed, &[7; 100_000])?;
        wait_until("it copies", || Ok(temporary.read_dir()?.count() > 0))?;
        anyhow::Ok((held, feed))
    };
    for signal in ["INT", "TERM", "HUP"] {
        let (held, _feed) = start(&[])?;
        held.signal(signal)?;
        assert_eq!(held.resume()?, (2, "etcdfsck: interrupted; no data directory was changed\n".into()));
        assert_eq!(temporary.read_dir()?.count(), 0);
    }
    let (held, feed) = start(&["nohup"])?;
    held.signal("HUP")?;
    drop(feed);
    let (_, said) = held.resume()?;
    assert!(said.contains("not an etcd data directory"), "{said}");
    Ok(())
}

#[test]
fn a_file_that_shrinks_ends_the_run_or_is_found_damaged() -> Result<()> {
    let template = scratch()?;
    let served = keys(&sound_in(template.path())?);
    let lines = [("check DIR", 2), ("keys DIR --format jsonl", 2), ("shrink DIR --out DIR.new", 16)];
    let cases: Vec<_> = lines.iter().flat_map(|line| [(line, "member/snap/db"), (line, SEGMENT)]).collect();
    for_each_case(&cases, |&(&(line, stride), file)| {
        let outcomes = hold_at_calls(template.path(), line, (|_| true, stride), |root, held| {
            files::truncate(&root.join("data").join(file), 4096)?;
            let before = files::strict_fingerprint(&root.join("data"))?;
            let (code, said) = held.resume()?;
            ensure!(
                files::strict_fingerprint(&root.join("data"))? == before && !said.contains("[unreadable]"),
                "{said}"
            );
            let new = root.join("data.new");
            ensure!(
                if code == 0 && new.exists() { keys(&new) == served } else { !new.join("member").exists() },
                "{said}"
            );
            ensure!(code != 0 || !line.starts_with("keys") || said == served, "{said}");
            ensure!(code != 2 || said.contains("while it was being read"), "{said}");
            Ok(["read before", "found damaged", "noticed"][code as usize])
        })?;
        ensure!(outcomes.as_ref().is_none_or(|seen| seen.contains(&"noticed")), "{outcomes:?}");
        Ok(())
    })
}

#[test]
fn a_second_run_is_turned_away_and_harms_nothing() -> Result<()> {
    let (template, sound) = (scratch()?, scratch()?);
    damaged_in(template.path())?;
    let served = keys(&sound_in(sound.path())?);
    let restore = format!("restore {}/data/member/snap/db --skip-hash-check --out DIR.new", sound.path().display());
    let restore_apart = format!("{restore} --wal-dir DIR.wal");
    let cases = [
        ("repair DIR --apply", &["repair DIR --apply", "undo DIR --apply", "prune DIR --apply"][..], "DIR"),
        ("repair DIR --out DIR.new", &[&restore], "DIR.new"),
        (&restore_apart, &[&restore_apart], "DIR.new --wal-dir DIR.wal"),
    ];
    for_each_case(&cases, |&(first, seconds, result)| {
        let outcomes = hold_at_calls(template.path(), first, (Step::is_visible, 3), |root, held| {
            let (data, mut winners) = (root.join("data"), 0);
            for line in seconds {
                let second = run(line, &data);
                let is_turned_away =
                    ["another run of etcdfsck", "already exists"].iter().any(|why| second.stderr.contains(why));
                ensure!(second.code == 0 || second.code == 2 && is_turned_away, "{second}");
                winners += usize::from(second.code == 0);
            }
            let (code, said) = held.resume()?;
            ensure!(winners + usize::from(code == 0) == 1, "{winners} others won\n{said}");
            run(&format!("check {result}"), &data).exits(0);
            ensure!(run(&format!("keys {result} --format jsonl"), &data).stdout == served);
            Ok(if code == 0 { "first" } else { "second" })
        })?;
        ensure!(outcomes.as_ref().is_none_or(|seen| seen.contains(&"first")), "{outcomes:?}");
        Ok(())
    })
}
