//! What a person sees: wrapping, tables, colours, the spellings of JSON, and the first line.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use etcdfsck_testkit::fixtures::{Fixture, sample, testdata, unpack};
use etcdfsck_testkit::{Result, Series, files, scratch};
use nix::pty::{Winsize, openpty};

use crate::run::{Run, command};
use crate::specimens::Specimen;
use crate::{etcdfsck, etcdfsck_json};

/// What a run in `dir` prints on a terminal of 80 columns.
fn on_terminal(dir: &Path, words: &[impl AsRef<OsStr>]) -> Result<String> {
    let size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(&size, None)?;
    let (stdout, stderr) = (terminal.slave.try_clone()?, terminal.slave);
    let mut child =
        command().current_dir(dir).args(words).env("TERM", "xterm").stdout(stdout).stderr(stderr).spawn()?;
    let mut shown = Vec::new();
    // The end of the output is an error here.
    let _ = File::from(terminal.master).read_to_end(&mut shown);
    child.wait()?;
    Ok(String::from_utf8(shown)?.replace('\r', ""))
}

#[test]
fn a_terminal_gets_colours_and_its_width_and_a_pipe_neither() -> Result<()> {
    let piped = etcdfsck!("explain", "wal-checksum").exits(0).stdout;
    assert!(piped.lines().any(|line| line.len() > 200) && !piped.contains('\x1b'), "{piped}");
    assert!(etcdfsck!("explain", "--color", "wal-checksum").exits(0).stdout.starts_with('\x1b'));
    assert!(etcdfsck!("--color=always", "explain", "--no-such-flag").exits(2).stderr.starts_with('\x1b'));

    let here = Path::new(".");
    assert!(on_terminal(here, &["explain", "wal-checksum"])?.starts_with('\x1b'));
    let shown = on_terminal(here, &["explain", "wal-checksum", "--color", "never"])?;
    assert!(shown.lines().all(|line| line.len() <= 80), "{shown}");
    assert!(shown.split_whitespace().eq(piped.split_whitespace()), "{shown}");
    Ok(())
}

#[test]
fn only_a_command_or_a_single_word_is_wider_than_80_columns() -> Result<()> {
    let (specimen, kubernetes) = (Specimen::unpack("manager-three")?, unpack("corpus/v35-kubernetes.tar.xz")?);
    let (migration, damaged) = (sample("migration")?, testdata("damaged"));
    let cases: [(&Path, &[&str]); 4] = [
        (&specimen.path(""), &["compare vol-a vol-b vol-c", "member list vol-a", "audit store", "member solo vol-a"]),
        (kubernetes.path(), &["inspect .", "space .", "wal .", "keys . --long", "undelete ."]),
        (&migration.path().join("migration"), &["diff before key-copy", "explain", "--help", "repair --help"]),
        (&damaged, &["check .", "repair .", "history . /shop/orders/0042", "check --root ."]),
    ];
    for (dir, lines) in cases {
        for line in lines {
            let screen = on_terminal(dir, &Vec::from_iter(line.split(' ').chain(["--color=never"])))?;
            assert!(screen.len() > 80, "{line}: {screen}");
            for shown in screen.lines().filter(|shown| shown.chars().count() > 80) {
                let text = shown.trim_start();
                assert!(text.starts_with("etcdfsck ") || !text.contains(' '), "too wide: {shown}\n{screen}");
            }
        }
    }
    Ok(())
}

#[test]
fn commands_keys_and_values_are_never_broken() -> Result<()> {
    let root = scratch()?;
    let (name, text) = ("a directory with a long name, ".repeat(3), "many words ".repeat(20));
    files::sparse_copy(&testdata("damaged"), &root.path().join(&name))?;
    std::fs::write(root.path().join("value"), &text)?;
    let run = |words: &[&str]| Run::of(command().current_dir(root.path()).args(words).env("COLUMNS", "80"));
    run(&["check", &name]).exits(1).says(&format!("\n  etcdfsck repair '{name}'\n"));
    run(&["repair", &name, "--apply"]).exits(0);
    run(&["edit", &name, "--put", &text, "--value-file", "value", "--apply"]).exits(0);
    assert_eq!(run(&["get", &name, &text]).exits(0).stdout, text);
    assert_eq!(run(&["keys", &name, "--long"]).exits(0).stdout.lines().count(), 1 + 61);
    let shows_text = |words: &[&str]| -> Result<()> {
        let screen = on_terminal(root.path(), words)?;
        assert!(screen.contains(text.trim_end()), "{words:?}: {screen}");
        Ok(())
    };
    shows_text(&["keys", &name, "many"])?;
    shows_text(&["keys", &name, "many", "--long"])?;
    shows_text(&["history", &name, &text, "--values"])?;
    Ok(())
}

#[test]
fn json_has_four_spellings() {
    let damaged = testdata("damaged");
    let expected = etcdfsck_json!("repair", damaged).exits(0).json()["next"].take();
    for spelling in [&["--json"][..], &["-o", "json"], &["-ojson"], &["-w", "json"]] {
        assert_eq!(Run::of(command().arg("repair").arg(&damaged).args(spelling)).json()["next"], expected);
        let wrong = Run::of(command().args(["check", "--no-such-flag"]).args(spelling)).exits(2);
        assert_eq!(wrong.json()["error"]["code"], "usage");
    }
    assert_eq!(etcdfsck!("--json", "check", damaged).exits(1).target()["restart"], "refuses");
    assert!(!etcdfsck!("--json", "check", damaged, "-o", "text").exits(1).stdout.starts_with('{'));
}

#[test]
fn without_arguments_it_says_where_to_start() {
    let run = Run::of(&mut command()).exits(2).says("  etcdfsck check  ").says("etcdfsck --help");
    assert!(run.stderr.lines().count() < 24 && run.stderr.lines().all(|line| line.len() <= 80), "{run}");
}

#[test]
fn the_headline_says_whether_it_is_a_plan_or_done() -> Result<()> {
    let root = scratch()?;
    let data = root.path().canonicalize()?.join("data");
    files::sparse_copy(&testdata("damaged"), &data)?;
    let headline = |run: &Run| run.stdout.lines().next().unwrap().replace(data.to_str().unwrap(), "DIR");
    assert_eq!(headline(&etcdfsck!("repair", data).exits(0)), "DIR: plan for repair");
    let done = etcdfsck!("repair", data, "--apply").exits(0);
    assert_eq!((headline(&done).as_str(), done.stderr.as_str()), ("DIR: repair done", ""));

    let refused = etcdfsck!("edit", data, "--delete", "/shop/orders/0042", "--apply").exits(1);
    assert_eq!((headline(&refused).as_str(), refused.stderr.as_str()), ("DIR: edit LOSES DATA", ""));
    let lossy = etcdfsck!("edit", data, "--delete", "/shop/orders/0042", "--apply", "--accept-loss").exits(0);
    assert_eq!(headline(&lossy), "DIR: edit done, WITH LOSSES");
    assert!([&lossy.stdout, &lossy.stderr].iter().all(|text| text.contains("\n  \"/shop/orders/0042\"")), "{lossy}");
    let screen = on_terminal(&data, &["edit", ".", "--delete", "/shop/orders/0043", "--apply", "--accept-loss"])?;
    assert_eq!(screen.matches("\n  \"/shop/orders/0043\"").count(), 1, "{screen}");
    Ok(())
}

#[test]
fn unverified_values_of_a_healthy_member_come_with_a_reason_and_a_way_to_verify_them() -> Result<()> {
    let fixture = Fixture::purged_log(Series::V3_5)?;
    for path in [&fixture.data_dir, &fixture.backup] {
        let run = etcdfsck!("check", path).exits(0).says("unverified").says("That is normal").says("add --from");
        assert!(!run.stdout.contains("Verified 0") && !run.stdout.contains('>'), "{run}");
    }
    let run = etcdfsck!("check", fixture.data_dir, "--from", fixture.backup).exits(0).says("Verified 139 of 139");
    assert!(!run.stdout.contains("That is normal"), "{run}");
    Ok(())
}
