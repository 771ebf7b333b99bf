//! What the failure lines of etcd, bbolt and etcdutl really mean.

mod known;
mod line;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::io::{self, BufRead, Read};

use etcdfsck_model::Version;
use schemars::JsonSchema;
use serde::Serialize;

use self::known::{Effect, Known};
use self::line::{Level, Line};
use crate::catalogue::Code;
use crate::words::without_logins;

/// A longer line is looked at in pieces of this size.
const LONGEST_LINE: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 400;
/// Of the lines that are quoted, only the newest are kept.
const MOST_QUOTES: usize = 20;

/// One failure, however often it appears.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Match {
    /// Where it first appears.
    pub line: u64,
    /// Where it last appears.
    pub last_line: u64,
    /// How often it appears.
    pub times: u64,
    /// The fragment that matched. If the fragment says too little, this is the line's message and error, without its
    /// other fields.
    pub text: String,
    /// What it means.
    pub meaning: &'static str,
    /// What to do.
    pub next_step: &'static str,
    /// False for lines that only look alarming.
    pub harmful: bool,
    /// Whether the program ended with it.
    pub fatal: bool,
    /// False for a panic or fatal line that etcdfsck cannot explain.
    pub known: bool,
    /// The line after `last_line` on which etcd was ready to serve, if there is one.
    pub ready_line: Option<u64>,
    /// The finding that check would give.
    pub code: Option<&'static Code>,
    #[serde(skip)]
    row: &'static Known,
}

/// The failures in a log: the fatal ones first, newest first, then the other harmful ones, then the rest.
pub fn recognise(mut log: impl BufRead) -> io::Result<Vec<Match>> {
    let mut reader = Reader::default();
    let (mut bytes, mut number, mut is_binary) = (Vec::new(), 1_u64, false);
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
        let text = String::from_utf8_lossy(&bytes);
        // Log rotation and power cuts leave runs of zeros before a line.
        let text = text.trim_matches('\0');
        is_binary |= number == 1 && text.contains('\0');
        reader.read(&Line::parse(text), number);
        number += u64::from(bytes.ends_with(b"\n"));
        bytes.clear();
    }
    let mut matches = reader.matches;
    if is_binary && matches.is_empty() {
        return Err(io::Error::other("not a text file; unpack it, or save it as UTF-8"));
    }
    matches.sort_by_key(|found| (Reverse(found.fatal.then_some(found.last_line)), Reverse(found.harmful)));
    Ok(matches)
}

#[derive(Default)]
struct Reader {
    matches: Vec<Match>,
    /// The release that last announced itself.
    version: Option<Version>,
    /// Go prints the message of a logged panic a second time.
    last_words: Option<String>,
}

impl Reader {
    fn read(&mut self, line: &Line, number: u64) {
        self.version = line.version.or(self.version);
        if line.is_ready() {
            self.matches.retain(|found| found.fatal || !found.row.ends_with_a_start());
            for found in &mut self.matches {
                found.ready_line.get_or_insert(number);
            }
            return;
        }
        match line.level {
            Level::Fatal => self.last_words = line.last_words(),
            Level::Crash if self.last_words.take().is_some_and(|words| line.message.contains(&words)) => return,
            _ => {}
        }
        let text = line.text();
        if let Some((row, fragment)) = known::find(&text, line.level, self.version) {
            let text = if row.is_quoted { quote(&text) } else { fragment.trim_end_matches(['(', ' ']).to_owned() };
            self.count(row, text, line.level, number);
        }
    }

    fn count(&mut self, row: &'static Known, text: String, level: Level, number: u64) {
        let fatal = level.is_fatal() || row.effect == Effect::Stops;
        let harmful = fatal || row.is_harmful();
        let is_same = |seen: &&mut Match| seen.meaning == row.meaning && (!row.is_quoted || seen.text == text);
        if let Some(seen) = self.matches.iter_mut().find(is_same) {
            seen.times += 1;
            (seen.last_line, seen.ready_line) = (number, None);
            seen.fatal |= fatal;
            seen.harmful |= harmful;
            return;
        }
        if self.matches.iter().filter(|seen| seen.row.is_quoted).count() >= MOST_QUOTES
            && let Some(oldest) = self.matches.iter().position(|seen| seen.row.is_quoted)
        {
            self.matches.remove(oldest);
        }
        self.matches.push(Match {
            line: number,
            last_line: number,
            times: 1,
            text,
            meaning: row.meaning,
            next_step: row.next_step,
            harmful,
            fatal,
            known: !row.fragments.is_empty(),
            ready_line: None,
            code: row.code,
            row,
        });
    }
}

fn quote(text: &str) -> String {
    without_logins(text).chars().take(LONGEST_QUOTE).collect()
}
