//! CRC-32C, the checksum of etcd's log, snapshots and hashes.

use crc_fast::{CrcAlgorithm, Digest};

const REFLECTED_POLYNOMIAL: u32 = 0x82F6_3B78;

/// A running checksum. Building a digest costs more than summing a short record, so loops keep one.
#[derive(Clone)]
pub struct Crc(Digest);

impl Crc {
    /// Continues from a finished value; 0 starts afresh.
    pub fn resume(value: u32) -> Self {
        Self(Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!value)))
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    #[inline]
    pub fn value(&self) -> u32 {
        !(self.0.get_state() as u32)
    }
}

pub fn update(previous: u32, bytes: &[u8]) -> u32 {
    let mut crc = Crc::resume(previous);
    crc.add(bytes);
    crc.value()
}

/// The byte position and bit mask of the one flip in `length` bytes that turns `stored` into `computed`.
///
/// The checksum is linear, so the difference depends only on the flipped bit's distance from the end.
pub fn locate_flip(length: usize, stored: u32, computed: u32) -> Option<(usize, u8)> {
    let difference = stored ^ computed;
    let mut effect = 1_u32;
    for position in (0..length).rev() {
        for bit in (0..8).rev() {
            effect = (effect >> 1) ^ if effect & 1 == 1 { REFLECTED_POLYNOMIAL } else { 0 };
            if effect == difference {
                return Some((position, 1 << bit));
            }
        }
    }
    None
}

/// The signature of a flipped bit.
pub fn differ_by_one_bit(left: &[u8], right: &[u8]) -> bool {
    let mut differences = left.iter().zip(right).map(|(left, right)| left ^ right).filter(|bits| *bits != 0);
    left.len() == right.len() && differences.next().is_some_and(u8::is_power_of_two) && differences.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn continues_across_calls() {
        assert_eq!(update(0, b"123456789"), 0xE306_9283);
        assert_eq!(update(update(0, b"1234"), b"56789"), 0xE306_9283);
    }

    #[test]
    fn locates_every_single_flip_and_no_double_flip() {
        let original: Vec<u8> = (0..70).collect();
        let stored = update(7, &original);
        for position in 0..original.len() {
            for mask in (0..8).map(|bit| 1 << bit) {
                let mut damaged = original.clone();
                damaged[position] ^= mask;
                assert_eq!(locate_flip(damaged.len(), stored, update(7, &damaged)), Some((position, mask)));
                damaged[(position + 9) % 70] ^= 4;
                assert_eq!(locate_flip(damaged.len(), stored, update(7, &damaged)), None);
            }
        }
    }
}
