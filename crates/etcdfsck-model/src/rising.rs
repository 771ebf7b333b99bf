//! The most items that are in order among some that are not.

/// The positions of a longest subsequence in which each item may follow the one before. `may_precede` has to be an order.
pub(crate) fn longest_rising<T>(items: &[T], may_precede: impl Fn(&T, &T) -> bool) -> Vec<usize> {
    const NONE: usize = usize::MAX;
    // The lowest last item of a subsequence of each length.
    let (mut ends, mut before): (Vec<usize>, _) = (Vec::new(), Vec::with_capacity(items.len()));
    for (position, item) in items.iter().enumerate() {
        // Nearly all items are in order.
        let length = match ends.last() {
            Some(last) if may_precede(&items[*last], item) => ends.len(),
            _ => ends.partition_point(|end| may_precede(&items[*end], item)),
        };
        before.push(length.checked_sub(1).map_or(NONE, |shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = position,
            None => ends.push(position),
        }
    }
    for length in (1..ends.len()).rev() {
        ends[length - 1] = before[ends[length]];
    }
    ends
}
