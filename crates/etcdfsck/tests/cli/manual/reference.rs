//! `docs/commands.md` is made from `--help`, and the other pages name only the commands and flags that it has.

use std::collections::BTreeMap;
use std::fs;

use etcdfsck_testkit::Result;

use super::markdown::{Page, repository};
use crate::run::{Run, command};

const REGENERATE: &str = "ETCDFSCK_WRITE_DOCS=1 cargo test --test cli manual::reference";
const SHARED: [&str; 5] = ["  -w, --format", "      --json", "      --color", "      --sudo", "  -h, --help"];

/// Each command, such as `etcdfsck member list`, with its help, in the order of the help.
fn helps(name: &str) -> Vec<(String, String)> {
    let help = Run::of(command().args(name.split(' ').skip(1)).arg("--help").env("COLUMNS", "120")).exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let children = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below =
        children.filter(|child| !["", "help"].contains(child)).flat_map(|child| helps(&format!("{name} {child}")));
    std::iter::once((name.to_owned(), help.clone())).chain(below).collect()
}

/// The help without blank lines inside it, and without the options that the top of the page gives for all commands.
fn condensed(help: &str, is_top: bool) -> String {
    let (mut lines, mut is_shared) = (Vec::new(), false);
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        if !line.starts_with("          ") {
            is_shared = !is_top && SHARED.iter().any(|option| line.starts_with(option));
        }
        if !line.starts_with(' ') && !lines.is_empty() {
            lines.push("");
        }
        lines.extend((!is_shared).then_some(line));
    }
    lines.join("\n").trim_end_matches("\n\nOptions:").to_owned()
}

#[test]
fn the_commands_page_is_the_help() -> Result<()> {
    let helps = helps("etcdfsck");
    let link = |(name, _): &(String, _)| Some(format!("[{}](#{})", name.split_once(' ')?.1, name.replace(' ', "-")));
    let mut page = format!(
        "# Commands\n\nWritten from `--help` by `{REGENERATE}`.\nEvery command also takes the options of `etcdfsck` itself.\n\n{}\n",
        helps.iter().filter_map(link).collect::<Vec<_>>().join(" ·\n")
    );
    for (position, (name, help)) in helps.iter().enumerate() {
        page.push_str(&["\n## ", name, "\n\n```help\n", &condensed(help, position == 0), "\n```\n"].concat());
    }
    let path = repository().join("docs/commands.md");
    if std::env::var_os("ETCDFSCK_WRITE_DOCS").is_some() {
        fs::write(&path, &page)?;
    }
    assert!(fs::read_to_string(path)? == page, "docs/commands.md is stale; run `{REGENERATE}`");
    Ok(())
}

/// Code within a sentence is often half a command line, so only its names can be checked.
#[test]
fn sentences_name_real_commands_and_flags() -> Result<()> {
    let helps = BTreeMap::from_iter(helps("etcdfsck"));
    let mut wrong = Vec::new();
    for page in Page::all()? {
        for span in page.spans() {
            let line = format!("etcdfsck {} ", span.strip_prefix("etcdfsck ").unwrap_or(span));
            let (name, help) =
                helps.iter().rfind(|(name, _)| line.starts_with(&format!("{name} "))).expect("the top matches all");
            if name == "etcdfsck" && !span.starts_with("etcdfsck ") {
                continue;
            }
            let rest: Vec<_> = line[name.len()..].split_whitespace().take_while(|word| !word.contains('|')).collect();
            let is_word = |word: &&str| word.starts_with(char::is_lowercase);
            let lacks_command = help.contains("\nCommands:") && rest.first().is_some_and(is_word);
            let known: Vec<_> = help.split([' ', '\n', '[', ']', ',']).collect();
            let mut flags = rest.iter().filter(|word| word.starts_with("--")).filter_map(|word| word.split('=').next());
            // The one hidden flag, which writes a page of this manual.
            if lacks_command || flags.any(|flag| !known.contains(&flag) && flag != "--markdown") {
                wrong.push(format!("{}: {span}", page.path.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "no such command or flag: {wrong:#?}");
    Ok(())
}
