//! Values that say which write they are, so that they can be recognised in any file.

use std::fmt;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// What every value begins with; its tag follows.
pub const HEAD: &str = r#"{"uid":""#;
const TAG_DIGITS: usize = 16;
const SIZES: std::ops::RangeInclusive<usize> = 100..=10 << 10;

/// A value by its tag, from which all its bytes follow. The low 16 bits are its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value(u64);

/// The tag, as the value's bytes have it.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl Value {
    /// A new value of half of `size` up to `size` bytes.
    pub fn random(rng: &mut Rng, size: usize) -> Self {
        let size = rng.usize(size / 2..=size).clamp(*SIZES.start(), *SIZES.end());
        Self(rng.u64(..) << 16 | size as u64)
    }

    /// The value that `bytes` claim to begin with. The rest may be damaged.
    pub fn announced_by(bytes: &[u8]) -> Option<Self> {
        let digits = bytes.strip_prefix(HEAD.as_bytes())?.get(..TAG_DIGITS)?;
        let value = Self(u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?);
        SIZES.contains(&value.size()).then_some(value)
    }

    pub fn size(self) -> usize {
        (self.0 & 0xffff) as usize
    }

    /// JSON with the tag at both ends. No two values share the text between, so a splice of two is neither.
    pub fn bytes(self) -> Vec<u8> {
        let tail = format!(r#"","end":"{self}"}}"#);
        let mut bytes = format!(r#"{HEAD}{self}","data":""#).into_bytes();
        bytes.reserve(self.size());
        let mut rng = Rng::with_seed(self.0);
        while bytes.len() < self.size() - tail.len() {
            let eight_letters = (rng.u64(..) & 0x0f0f_0f0f_0f0f_0f0f) + u64::from_le_bytes(*b"aaaaaaaa");
            bytes.extend_from_slice(&eight_letters.to_le_bytes());
        }
        bytes.truncate(self.size() - tail.len());
        bytes.extend_from_slice(tail.as_bytes());
        bytes
    }
}
