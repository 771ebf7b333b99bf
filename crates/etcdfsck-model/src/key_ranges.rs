//! Which of many ranges of keys was the last to cover a key.

use etcdfsck_format::mvcc::KeyRange;
use rangemap::RangeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge<'a> {
    Key(&'a [u8]),
    End,
}

/// Ranges, each with a mark. A later one paints over the earlier ones.
pub(crate) struct KeyRanges<'a, T>(RangeMap<Edge<'a>, T>);

impl<T> Default for KeyRanges<'_, T> {
    fn default() -> Self {
        Self(RangeMap::new())
    }
}

impl<'a, T: Copy + Eq> KeyRanges<'a, T> {
    /// `range` has an end. Single keys are better kept in a hash table.
    pub fn insert(&mut self, range: KeyRange<'a>, mark: T) {
        let (start, end) = (Edge::Key(range.key), if range.end == [0] { Edge::End } else { Edge::Key(range.end) });
        if start < end {
            self.0.insert(start..end, mark);
        }
    }

    pub fn last(&self, key: &[u8]) -> Option<T> {
        let ranges: &RangeMap<Edge<'_>, T> = &self.0;
        ranges.get(&Edge::Key(key)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_range_that_holds_a_key_counts() {
        let ranges = [("b", "f"), ("d", "e"), ("x", "\0"), ("m", "k"), ("a", "c"), ("y", "y")];
        let ranges = ranges.map(|(key, end)| KeyRange { key: key.as_bytes(), end: end.as_bytes() });
        let mut painted = KeyRanges::default();
        for (number, range) in ranges.iter().enumerate() {
            painted.insert(*range, number);
        }
        for key in (b'A'..=b'z').flat_map(|letter| [vec![letter], vec![letter, 0]]) {
            assert_eq!(painted.last(&key), ranges.iter().rposition(|range| range.contains(&key)), "{key:?}");
        }
    }
}
