//! Seeded properties: what an encoder writes is read back, and the borrowing readers agree with `prost`.

mod agreement;
mod reference;
mod round_trips;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// `PROPTEST_CASES` runs more of the same series.
fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Every length of varint is as likely as any other.
fn number() -> impl Strategy<Value = u64> + Clone {
    (any::<u64>(), 0..=64_u32).prop_map(|(bits, shift)| bits.checked_shr(shift).unwrap_or(0))
}

fn signed() -> impl Strategy<Value = i64> + Clone {
    (number(), any::<bool>()).prop_map(|(bits, negative)| if negative { !bits } else { bits }.cast_signed())
}

/// Empty, short, and around the sizes at which a length takes another byte or a row another page.
fn bytes() -> impl Strategy<Value = Vec<u8>> + Clone {
    let run = (prop_oneof![8 => 120..136_usize, 2 => 900..4200_usize, 1 => 16_376..16_392_usize], any::<u8>());
    prop_oneof![3 => vec(any::<u8>(), 0..10), 1 => run.prop_map(|(length, byte)| vec![byte; length])]
}
