//! What the first bytes of an uncompressed backup say that it is.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A bbolt file, with or without a backup's trailer.
    Backend,
    /// One of Gardener's delta snapshots.
    Delta,
}

impl Content {
    pub fn of(head: &[u8]) -> Option<Self> {
        let mut text = head.iter().take(64).filter(|byte| !byte.is_ascii_whitespace());
        if br#"[{"etcdEvent""#.iter().all(|expected| text.next() == Some(expected)) {
            Some(Self::Delta)
        } else {
            crate::is_bolt(head).then_some(Self::Backend)
        }
    }
}
