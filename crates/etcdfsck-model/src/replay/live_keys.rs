//! The keys that exist now, in order.
//!
//! A range is read by walking every key that it ever held. That needs no upkeep, and is quick unless most of those are
//! deleted or yet to come, as in a work queue. Once such steps have cost more than this set would, it is made.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Keeping a key in the set costs about so many steps.
const STEPS_PER_ROW: usize = 4;

#[derive(Default)]
pub(super) struct LiveKeys<'a> {
    pub set: Option<BTreeSet<&'a [u8]>>,
    wasted_steps: AtomicUsize,
}

impl LiveKeys<'_> {
    pub fn note_wasted_step(&self) {
        self.wasted_steps.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_due(&mut self, rows: usize) -> bool {
        self.set.is_none() && *self.wasted_steps.get_mut() > rows.saturating_mul(STEPS_PER_ROW)
    }
}

impl Clone for LiveKeys<'_> {
    fn clone(&self) -> Self {
        Self { set: self.set.clone(), wasted_steps: self.wasted_steps.load(Ordering::Relaxed).into() }
    }
}
