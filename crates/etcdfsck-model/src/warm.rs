//! Rows and entries lie far apart in their files, so most of the time of a pass over them is spent waiting for memory.
//!
//! These read a byte here and there with nothing in between, so that the cache misses overlap.

const CACHE_LINE: usize = 64;
/// About as many misses as a processor has under way at once.
pub(crate) const HANDFUL: usize = 32;

/// The first two cache lines of each part, which hold a row's key and counters.
#[inline]
pub(crate) fn warm_heads<'b>(parts: impl Iterator<Item = &'b [u8]>) {
    let mut sum = 0;
    for part in parts {
        sum ^= part.first().unwrap_or(&0) ^ part.get(CACHE_LINE).unwrap_or(&0);
    }
    std::hint::black_box(sum);
}

/// Both ends of each part, where a Kubernetes object has the fields around its bulk.
#[inline]
pub fn warm_ends<'b>(parts: impl Iterator<Item = &'b [u8]>) {
    let mut sum = 0;
    for part in parts {
        let last = part.len().wrapping_sub(1);
        for at in [0, CACHE_LINE, 2 * CACHE_LINE, last.wrapping_sub(CACHE_LINE), last] {
            sum ^= part.get(at).unwrap_or(&0);
        }
    }
    std::hint::black_box(sum);
}
