//! What a replay notes beside its state: doubts, guesses, and how well it agreed with the evidence.

use std::collections::BTreeSet;

use etcdfsck_format::mvcc::Revision;
use foldhash::{HashMap, HashSet};

use super::pins::Pin;

/// What a replay leaves besides its state.
#[derive(Default)]
pub(super) struct Ledger<'s> {
    /// Keys whose last change may have been misjudged.
    pub doubted: HashSet<&'s [u8]>,
    /// Keys, and the rows of theirs, whose revisions and version are estimates.
    pub recounted: HashSet<&'s [u8]>,
    pub recounted_rows: HashSet<Revision>,
    /// Entries whose outcome was a guess.
    pub guessed: HashSet<u64>,
    /// Keys that such an entry may have changed since their last sure write.
    pub at_stake: HashSet<&'s [u8]>,
    /// Keys that were shown to be gone at a revision, so that none of their earlier rows counts.
    pub forgotten: HashMap<&'s [u8], i64>,
    /// Rows of the evidence that the log confirms, by position.
    pub confirmed: HashSet<usize>,
    /// Other backends with a row that the log contradicts.
    pub refuted: BTreeSet<usize>,
    pub revoked: HashSet<i64>,
    pub has_swept: bool,
    /// How much later the run may begin: the writes that were guessed before its count was first seen to be right.
    pub slack: i64,
    pub agreements: usize,
    pub clashes: usize,
    /// Guesses that had to be turned round for the count to come out.
    pub strains: usize,
    /// For each time that the count went wrong, the guesses that may be to blame.
    pub troubles: Vec<Trouble>,
    pub turns: Turns,
}

/// What earlier replays have shown about guesses, by entry.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Turns {
    /// To be taken the other way.
    pub turned: BTreeSet<u64>,
    /// Those, and the ones that would have mended the count just as well.
    pub suspected: BTreeSet<u64>,
}

#[derive(Clone)]
pub(super) struct Trouble {
    pub index: u64,
    /// Each with the revision before it.
    pub suspects: Vec<Pin>,
}

impl<'s> Ledger<'s> {
    /// For a short replay that is only scored.
    pub fn for_trial(turns: Turns) -> Self {
        Self { has_swept: true, turns, ..Self::default() }
    }

    pub fn turning(turns: Turns) -> Self {
        Self { turns, ..Self::default() }
    }

    pub fn score(&self) -> i64 {
        4 * self.agreements as i64 - 8 * self.clashes as i64 - self.strains as i64
    }
}
