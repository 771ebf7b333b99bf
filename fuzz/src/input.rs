//! The fuzzer's bytes, read as a series of choices.

/// Reads as zeros once it is used up.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// A position in something of this length; 0 if it is empty.
    pub fn below(&mut self, length: usize) -> usize {
        let width = (usize::BITS - length.saturating_sub(1).leading_zeros()).div_ceil(8);
        (0..width).fold(0, |number, _| number << 8 | usize::from(self.byte())) % length.max(1)
    }

    pub fn pick<'s, T>(&mut self, items: &'s mut [T]) -> Option<&'s mut T> {
        items.get_mut(self.below(items.len()))
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    /// A number near `old`, near a power of two, or small.
    pub fn number(&mut self, old: u64) -> u64 {
        let (kind, step) = (self.byte(), i64::from(self.byte().cast_signed()));
        match kind % 8 {
            0 | 1 => old.wrapping_add_signed(step),
            2 => old ^ 1 << (step & 63),
            3 => step.cast_unsigned(),
            4 => u64::MAX.wrapping_add_signed(step / 32),
            5 => (i64::MAX as u64).wrapping_add_signed(step / 32),
            6 => u64::from(u32::MAX).wrapping_add_signed(step / 32),
            _ => u64::from(kind >> 3) << 8 | u64::from(step as u8),
        }
    }

    /// Overwrites, inserts, removes or cuts off bytes.
    pub fn splice(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len() + 1);
        let (new, rest) = (self.bytes(), bytes.len() - at);
        let removed = [new.len(), 0, usize::from(self.byte()), rest][self.below(4)];
        bytes.splice(at..at + removed.min(rest), new.iter().copied());
    }

    /// Removes, repeats or swaps items.
    pub fn shuffle<T: Clone>(&mut self, items: &mut Vec<T>) {
        if items.is_empty() {
            return;
        }
        let (from, to) = (self.below(items.len()), self.below(items.len()));
        match self.byte() % 4 {
            0 => drop(items.remove(from)),
            1 => drop(items.drain(from.min(to)..=from.max(to))),
            2 => items.insert(to, items[from].clone()),
            _ => items.swap(from, to),
        }
    }
}
