//! The completion scripts and manual pages that the binary makes.

use std::fs;
use std::process::Command;

use etcdfsck_testkit::fixtures::testdata;
use etcdfsck_testkit::{Result, output, scratch};

use crate::etcdfsck;
use crate::safety::tool_works;

#[test]
fn bash_completes_commands_flags_and_values() -> Result<()> {
    let dir = scratch()?;
    let script = dir.path().join("completions");
    fs::write(&script, etcdfsck!("completions", "bash").exits(0).stdout)?;
    let complete = r#"source "$0"; COMP_WORDS=(etcdfsck "$@"); COMP_CWORD=$#
        _etcdfsck etcdfsck "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in
        [("rep", "repair"), ("member solo --keep", "--keep-cluster-id"), ("check --fail-on r", "restart")]
    {
        assert_eq!(
            output(Command::new("bash").args(["-c", complete]).arg(&script).args(typed.split(' ')))?.trim(),
            offered
        );
    }
    Ok(())
}

#[test]
fn every_command_has_a_manual_page_with_its_flags() -> Result<()> {
    if !tool_works(Command::new("groff").arg("--version")) {
        return Ok(());
    }
    let dir = scratch()?;
    etcdfsck!("man-pages", dir.path()).exits(0);
    let pinned = fs::read_to_string(testdata("../crates/etcdfsck/tests/cli/contract/pinned/commands.txt"))?;
    let commands = pinned.lines().filter(|line| pinned.contains(&format!("\n{line} --")) && !line.contains(" -"));
    for command in commands {
        let page = dir.path().join(command.replace(' ', "-") + ".1");
        let shown = Command::new("groff").args(["-man", "-ww", "-Tascii", "-P-cbou"]).arg(page).output()?;
        assert!(shown.status.success() && shown.stderr.is_empty(), "{}", String::from_utf8_lossy(&shown.stderr));
        let text = String::from_utf8(shown.stdout)?;
        let flags = pinned.lines().filter_map(|line| line.strip_prefix(command)?.strip_prefix(" --"));
        for flag in flags.filter_map(|rest| rest.split([' ', '=', '[']).next()) {
            assert!(text.contains(&format!("--{flag}")) && text.contains("EXIT STATUS"), "{flag}\n{text}");
        }
    }
    assert!(dir.path().join("etcdfsck-member-solo.1").exists() && !dir.path().join("etcdfsck-man-pages.1").exists());
    Ok(())
}
