//! The width of the terminal, and lines broken to fit it.

use std::os::fd::AsFd;

use textwrap::core::{Word, display_width};
use textwrap::{Options, WordSeparator, WordSplitter, WrapAlgorithm};

/// A narrower terminal is treated as this wide.
const NARROWEST: usize = 40;
/// The indent that keeps the first column of a listing clear.
const AFTER_FIRST_COLUMN: usize = 12;

/// From `COLUMNS`, or else of the terminal. `None` for a pipe or a file, whose lines stay as they are.
pub fn width_of(stream: impl AsFd) -> Option<usize> {
    let named = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok()).filter(|columns| *columns > 0);
    let columns: u16 = named.or_else(|| terminal_size::terminal_size_of(stream).map(|(width, _)| width.0))?;
    Some(usize::from(columns).max(NARROWEST))
}

/// Breaks one line at spaces. A command at its end gets a line of its own and stays whole, so that it can be pasted.
pub fn wrap(line: &str, width: usize) -> String {
    if display_width(line) <= width {
        return line.to_owned();
    }
    if let Some((sentence, command)) = split_off_command(line) {
        let indent = " ".repeat(indent_of(sentence) + 2);
        return format!("{}\n{indent}{command}", wrap(sentence, width));
    }
    let indent = " ".repeat(hanging_indent(line, width));
    let options = Options::new(width)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    textwrap::fill(line, options)
}

/// In every message, two spaces after a colon or a full stop introduce a command.
fn split_off_command(line: &str) -> Option<(&str, &str)> {
    let gap = [":  ", ".  "].iter().filter_map(|mark| line.find(mark)).min()?;
    let (sentence, rest) = line.split_at(gap + 1);
    Some((sentence, rest.trim_start()))
}

/// Where the text begins, after any `-` or `12.` of a list.
fn indent_of(line: &str) -> usize {
    let text = line.trim_start_matches(' ');
    let after_number = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let item = text.strip_prefix("- ").or(after_number.strip_prefix(". ")).unwrap_or(text);
    line.len() - item.len()
}

/// A sentence goes on below its own start, and a row of a table below its last column if there is space for that.
fn hanging_indent(line: &str, width: usize) -> usize {
    let start = indent_of(line);
    let Some(gap) = line.trim_end().rfind("  ").filter(|gap| *gap > start) else { return start };
    let (before, last_column) = line.split_at(gap + 2);
    let column = display_width(before);
    let longest_word = words(last_column).map(|word| display_width(&word)).max().unwrap_or(0);
    if column <= width / 2 && column + longest_word <= width { column } else { AFTER_FIRST_COLUMN }
}

/// Words with the spaces after them. A `command` or a "key" in quotation marks is one word.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut found = Vec::new();
    let mut rest = line;
    while !rest.is_empty() {
        let quoted = match rest.chars().next() {
            Some('`') => rest[1..].find('`').map_or(0, |end| end + 2),
            // What etcd will print is quoted too, but it is a sentence.
            Some('"') if rest[1..].starts_with('/') => rest[1..].find('"').map_or(0, |end| end + 2),
            _ => 0,
        };
        let end = rest[quoted..].find(' ').map_or(rest.len(), |space| quoted + space);
        let after = rest[end..].trim_start_matches(' ');
        found.push(Word::from(&rest[..rest.len() - after.len()]));
        rest = after;
    }
    Box::new(found.into_iter())
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_break_at_words_and_commands_stay_whole() {
        for (line, wrapped) in [
            ("Next:  etcdfsck check", "Next:  etcdfsck check"),
            ("  A member-diverged line that goes on too far", "  A member-diverged line that goes on\n  too far"),
            (" 12. A step that goes on for far too long here", " 12. A step that goes on for far too\n     long here"),
            (
                "  - To see the plan:  etcdfsck repair '/a path/with spaces' --apply",
                "  - To see the plan:\n      etcdfsck repair '/a path/with spaces' --apply",
            ),
            ("Stop it and then run `etcdfsck repair --apply`.", "Stop it and then run\n`etcdfsck repair --apply`."),
            ("The value that is lost is of \"/a long key\".", "The value that is lost is of\n\"/a long key\"."),
            (
                "  wal      entries 1 to 64 in one file; term 2",
                "  wal      entries 1 to 64 in one file;\n           term 2",
            ),
            (
                "  7  1908  -  the db  /a/key/as/long/as/this",
                "  7  1908  -  the db\n            /a/key/as/long/as/this",
            ),
            (
                "\x1b[1mColours\x1b[0m take no space in a line of 40",
                "\x1b[1mColours\x1b[0m take no space in a line of 40",
            ),
            ("An open ` mark, é and \" do no harm at all here", "An open ` mark, é and \" do no harm at\nall here"),
        ] {
            assert_eq!(super::wrap(line, 40), wrapped);
        }
    }
}
