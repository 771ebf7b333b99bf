//! Whether two copies are one history. Rows decide: a row never changes once it is written, while IDs and indexes are
//! used again after a restore.

use std::cmp::Ordering;

use etcdfsck_format::mvcc::{Revision, Row};

/// What two copies hold under one revision.
#[derive(Clone, Copy, Debug)]
pub enum Pair<'a> {
    Equal(Row<'a>),
    Differing { ours: Row<'a>, theirs: Row<'a> },
    OnlyOurs(Row<'a>),
    OnlyTheirs(Row<'a>),
}

/// Walks two copies' rows, each in order of revision, side by side.
pub fn pair_rows<'a>(
    ours: impl Iterator<Item = Row<'a>>,
    theirs: impl Iterator<Item = Row<'a>>,
) -> impl Iterator<Item = Pair<'a>> {
    let (mut ours, mut theirs) = (ours.peekable(), theirs.peekable());
    std::iter::from_fn(move || {
        let order = match (ours.peek(), theirs.peek()) {
            (Some(our), Some(their)) => our.revision.cmp(&their.revision),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        Some(match order {
            Ordering::Less => Pair::OnlyOurs(ours.next()?),
            Ordering::Greater => Pair::OnlyTheirs(theirs.next()?),
            Ordering::Equal => {
                let (ours, theirs) = (ours.next()?, theirs.next()?);
                // Two commits of one file share most of their pages, whose values need not be read.
                let is_same_place = std::ptr::eq(ours.key, theirs.key) && std::ptr::eq(ours.value, theirs.value);
                if is_same_place || ours == theirs { Pair::Equal(ours) } else { Pair::Differing { ours, theirs } }
            }
        })
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    /// They share rows, and all of those are equal.
    Same,
    /// Most shared rows are equal. The others have decayed in one copy, or the history forks late.
    Mostly,
    /// They share too little to tell.
    Unknown,
    Other,
}

/// The rows that two copies both have.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overlap {
    pub equal: usize,
    pub differing: usize,
    /// Of the rows that are equal.
    pub newest_equal: Revision,
}

impl Overlap {
    pub fn of<'a>(ours: impl Iterator<Item = Row<'a>>, theirs: impl Iterator<Item = Row<'a>>) -> Self {
        let mut overlap = Self::default();
        for pair in pair_rows(ours, theirs) {
            match pair {
                Pair::Equal(row) => {
                    overlap.equal += 1;
                    overlap.newest_equal = row.revision;
                }
                Pair::Differing { .. } => overlap.differing += 1,
                Pair::OnlyOurs(_) | Pair::OnlyTheirs(_) => {}
            }
        }
        overlap
    }

    pub fn kinship(&self) -> Kinship {
        match (self.equal, self.differing) {
            (1.., 0) => Kinship::Same,
            (equal, differing) if equal > differing => Kinship::Mostly,
            // One wrong row may be damage.
            (equal, differing) if differing > equal.max(1) => Kinship::Other,
            _ => Kinship::Unknown,
        }
    }

    pub fn is_related(&self) -> bool {
        matches!(self.kinship(), Kinship::Same | Kinship::Mostly)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is the value at that revision, and a space no row.
    fn rows(values: &str) -> impl Iterator<Item = Row<'_>> {
        let row = |(value, main)| Row { revision: Revision { main, sub: 0 }, key: b"k", value, ..Row::default() };
        values.as_bytes().chunks(1).zip(1..).filter(|(value, _)| *value != b" ").map(row)
    }

    #[test]
    fn shared_rows_decide() {
        for (ours, theirs, kinship, newest_equal) in [
            ("abc", "abcde", Kinship::Same, 3),
            (" b d", "abc", Kinship::Same, 2),
            ("aXc", "abc", Kinship::Mostly, 3),
            ("abcXY", "abcde", Kinship::Mostly, 3),
            ("ab", "  cd", Kinship::Unknown, 0),
            ("X", "a", Kinship::Unknown, 0),
            ("aX", "ab", Kinship::Unknown, 1),
            ("aXY", "abc", Kinship::Other, 1),
            ("XY", "ab", Kinship::Other, 0),
        ] {
            let overlap = Overlap::of(rows(ours), rows(theirs));
            assert_eq!((overlap.kinship(), overlap.newest_equal.main), (kinship, newest_equal), "{ours} {theirs}");
        }
    }
}
