//! Stand-ins for values and secrets: a keyed hash, and padding that compresses well.
//!
//! The key is random and never leaves this process, so nobody can test a guess against a stand-in.

use std::io;
use std::sync::{Mutex, PoisonError};

use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use base64::prelude::{BASE64_STANDARD, Engine};
use etcdfsck_kube::{Encoding, Provider, verify};
use foldhash::{HashMap, HashSet};

use super::{Relations, UNKNOWN};

const LETTERS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const HASH_LETTERS: usize = 16;
/// With fewer letters than this, two values may get the same ones by chance.
const SAFE_LETTERS: usize = 10;
/// No protobuf field can begin with it, so a row that is read from the wrong place still fails to decode.
const PADDING: u8 = b'.';
/// A run of zeros in a value may be a lost sector. A short one says more about the value than about damage.
const SHORTEST_ZEROS: usize = 64;

const NAMESPACE: &[u8] = b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09Namespace";
const OTHER_OBJECT: &[u8] = b"k8s\0\x0a\x0c\x0a\x02v1\x12\x06Hidden";

pub struct Values<'a> {
    key: hmac::Key,
    relations: Relations<'a>,
    short: Mutex<ShortValues>,
}

#[derive(Default)]
struct ShortValues {
    given: HashMap<Vec<u8>, Vec<u8>>,
    taken: HashSet<Vec<u8>>,
}

/// What stands around the hash, so that Kubernetes finds the stand-in as well formed or as broken as the value.
#[derive(Default)]
struct Wrapping {
    head: Vec<u8>,
    tail: &'static [u8],
}

impl<'a> Values<'a> {
    pub fn new(relations: Relations<'a>) -> io::Result<Self> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Ok(Self { key: key.map_err(|_| io::Error::other("no random numbers"))?, relations, short: Mutex::default() })
    }

    pub fn value(&self, value: &[u8]) -> Vec<u8> {
        if let Some(extreme) = self.relations.operands.get(&value.as_ptr().addr()) {
            return vec![*extreme; value.len()];
        }
        let Some(sound) = self.relations.flipped.get(value) else { return self.wrapped(value, &Wrapping::of(value)) };
        // The flip goes where it does the same harm.
        let mut copy = self.wrapped(sound, &Wrapping::of(sound));
        let flip = value.iter().zip(*sound).position(|(left, right)| left != right).unwrap_or(0);
        for position in [flip].into_iter().chain(0..copy.len().min(64)) {
            for bit in 0..8 {
                copy[position] ^= 1 << bit;
                if health(&copy) == health(value) {
                    return copy;
                }
                copy[position] ^= 1 << bit;
            }
        }
        self.wrapped(value, &Wrapping::of(value))
    }

    pub fn secret(&self, secret: &[u8]) -> Vec<u8> {
        self.wrapped(secret, &Wrapping::default())
    }

    /// A bcrypt hash of no password.
    pub fn password_hash(&self, hash: &[u8]) -> Vec<u8> {
        let head = if hash.starts_with(b"$2") && hash.len() == 60 { b"$2a$10$".to_vec() } else { Vec::new() };
        self.wrapped(hash, &Wrapping { head, tail: b"" })
    }

    /// The log has a hash in base64, and the backend has the same one bare.
    pub fn base64_password_hash(&self, text: &[u8]) -> Vec<u8> {
        let copy = BASE64_STANDARD.decode(text).map(|hash| BASE64_STANDARD.encode(self.password_hash(&hash)));
        copy.ok().filter(|copy| copy.len() == text.len()).map_or_else(|| vec![UNKNOWN; text.len()], String::into_bytes)
    }

    /// For text, where the length need not stay.
    pub fn word(&self, secret: &[u8]) -> String {
        let letters = self.hash(0, secret).map(|byte| char::from(LETTERS[usize::from(byte) % 36].to_ascii_lowercase()));
        format!("hidden-{}", String::from_iter(&letters[..6]))
    }

    /// One of many numbers that stand for this one.
    pub fn number(&self, number: u32, attempt: u32) -> u32 {
        let [first, second, third, fourth, ..] = self.hash(attempt, &number.to_le_bytes());
        u32::from_le_bytes([first, second, third, fourth])
    }

    fn wrapped(&self, original: &[u8], wrapping: &Wrapping) -> Vec<u8> {
        let room = original.len() - wrapping.head.len() - wrapping.tail.len();
        let attempt = |number: u32| {
            // Letters run out where there is room for only one or two.
            let is_crowded = number > 1000;
            let spell = |byte: u8| if is_crowded { byte } else { LETTERS[usize::from(byte) % LETTERS.len()] };
            let mut copy = Vec::with_capacity(original.len());
            if !is_crowded {
                copy.extend_from_slice(&wrapping.head);
            }
            copy.extend(self.hash(number, original).into_iter().map(spell));
            let hash_end = copy.len();
            copy.resize(original.len(), PADDING);
            if !is_crowded {
                copy[original.len() - wrapping.tail.len()..].copy_from_slice(wrapping.tail);
            }
            keep_zeros(original, &mut copy, hash_end);
            copy
        };
        if room >= SAFE_LETTERS {
            return attempt(0);
        }
        let mut short = self.short.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(given) = short.given.get(original) {
            return given.clone();
        }
        let copy = (0..u32::MAX).map(attempt).find(|copy| !short.taken.contains(copy)).unwrap_or_else(|| attempt(0));
        short.taken.insert(copy.clone());
        short.given.insert(original.to_vec(), copy.clone());
        copy
    }

    fn hash(&self, attempt: u32, bytes: &[u8]) -> [u8; HASH_LETTERS] {
        let mut context = hmac::Context::with_key(&self.key);
        context.update(&attempt.to_le_bytes());
        context.update(bytes);
        let tag = context.sign();
        std::array::from_fn(|position| tag.as_ref()[position])
    }
}

impl Wrapping {
    /// None where that would leave no room for the hash.
    fn of(value: &[u8]) -> Self {
        let (length, is_sound) = (value.len(), verify(value).is_ok());
        let mut wrapping = Self::default();
        let head = &mut wrapping.head;
        match (Encoding::of(value), is_sound) {
            (Encoding::Other, _) => {}
            (Encoding::Json, true) => wrapping = Self { head: br#"{"":""#.to_vec(), tail: br#""}"# },
            (Encoding::Json, false) => head.extend([b'{', UNKNOWN]),
            (Encoding::Cbor, true) => {
                // A map with one byte string.
                head.extend(b"\xd9\xd9\xf7\xa1\x40\x5a");
                head.extend((length.saturating_sub(10) as u32).to_be_bytes());
            }
            (Encoding::Cbor, false) => head.extend([0xd9, 0xd9, 0xf7, UNKNOWN]),
            (Encoding::Protobuf, true) => {
                // A cluster under another prefix than `/registry` is known by its namespaces.
                head.extend(if value.starts_with(NAMESPACE) { NAMESPACE } else { OTHER_OBJECT });
                // The object, its metadata, and the UID in that.
                for tag in [0x12, 0x0a, 0x2a] {
                    open_field(head, tag, length);
                }
            }
            (Encoding::Protobuf, false) => head.extend([b'k', b'8', b's', 0, UNKNOWN]),
            (Encoding::Encrypted(encrypted), _) => {
                let label = match encrypted.provider {
                    Provider::AesCbc => "aescbc:v1",
                    Provider::AesGcm => "aesgcm:v1",
                    Provider::Secretbox => "secretbox:v1",
                    Provider::KmsV1 => "kms:v1",
                    Provider::KmsV2 => "kms:v2",
                };
                head.extend(format!("k8s:enc:{label}:{}:", "x".repeat(encrypted.key_name.len())).as_bytes());
                match (encrypted.provider, is_sound) {
                    // The size of the wrapped data key.
                    (Provider::KmsV1, _) => head.extend([if is_sound { 0 } else { 0xff }; 2]),
                    (Provider::KmsV2, true) => {
                        head.extend(b"\x12\x01x\x1a\x01x");
                        open_field(head, 0x0a, length);
                    }
                    _ => head.push(UNKNOWN),
                }
            }
        }
        if wrapping.head.len() + wrapping.tail.len() < length { wrapping } else { Self::default() }
    }
}

/// Begins a protobuf field that runs to the end of a message of `total` bytes. Its length always takes four bytes.
fn open_field(head: &mut Vec<u8>, tag: u8, total: usize) {
    let length = total.saturating_sub(head.len() + 5);
    let seven_bits = |group: usize| (length >> (7 * group)) as u8 & 0x7f;
    head.extend([tag, seven_bits(0) | 0x80, seven_bits(1) | 0x80, seven_bits(2) | 0x80, seven_bits(3)]);
}

fn keep_zeros(original: &[u8], copy: &mut [u8], mut from: usize) {
    while let Some(distance) = original.get(from..).and_then(|rest| memchr::memmem::find(rest, &[0; SHORTEST_ZEROS])) {
        let start = from + distance;
        from = start + original[start..].iter().take_while(|byte| **byte == 0).count();
        copy[start..from].fill(0);
    }
}

/// All that `check` asks of a value.
fn health(value: &[u8]) -> (bool, bool, bool) {
    let encoding = Encoding::of(value);
    (verify(value).is_ok(), encoding.is_distinctive(), encoding == Encoding::Other)
}

#[cfg(test)]
mod tests {
    use etcdfsck_format::crc::differ_by_one_bit;

    use super::*;

    fn values<'a>(flipped: &[(&'a [u8], &'a [u8])]) -> Values<'a> {
        Values::new(Relations { flipped: flipped.iter().copied().collect(), ..Relations::default() }).unwrap()
    }

    #[test]
    fn a_stand_in_is_as_well_formed_as_its_value_and_has_none_of_it() {
        let secret = "TOPSECRET".repeat(6);
        let object = [b"k8s\0\x0a\x09\x0a\x02v1\x12\x03Odd\x12\x38\x0a\x36", secret.as_bytes()].concat();
        let mut samples = vec![
            secret.clone().into_bytes(),
            format!(r#"{{"a":"{secret}"}}"#).into_bytes(),
            [b"\xd9\xd9\xf7\xa1\x41a\x58\x36", secret.as_bytes()].concat(),
            object,
            [b"k8s:enc:kms:v1:name:\0\x04", secret.as_bytes()].concat(),
            [b"k8s:enc:kms:v2:name:\x12\x01a\x1a\x01b\x0a\x36", secret.as_bytes()].concat(),
        ];
        for provider in ["aescbc", "aesgcm", "secretbox"] {
            samples.push(format!("k8s:enc:{provider}:v1:name:{}", &secret[..48]).into_bytes());
        }
        let values = values(&[]);
        for sample in samples {
            assert!(verify(&sample).is_ok(), "{}", sample.escape_ascii());
            for value in [&sample[..], &sample[..sample.len() - 1], &sample[..sample.len() - 30]] {
                let copy = values.value(value);
                assert_eq!((copy.len(), health(&copy)), (value.len(), health(value)), "{}", value.escape_ascii());
                assert!(memchr::memmem::find(&copy, b"SECRET").is_none());
                assert_eq!(copy, values.value(value));
            }
        }
    }

    #[test]
    fn different_values_stay_different_however_short() {
        let values = values(&[]);
        let copies: HashSet<_> = (0..=255).map(|byte| values.value(&[byte])).collect();
        assert_eq!(copies.len(), 256);
    }

    #[test]
    fn each_bundle_has_its_own_key() {
        assert_ne!(values(&[]).value(b"the same value"), values(&[]).value(b"the same value"));
    }

    #[test]
    fn a_flipped_bit_stays_one_and_does_the_same_harm() {
        let sound = br#"{"first":"abcdefghijklmnop","second":2}"#;
        for bit in 0..sound.len() * 8 {
            let mut damaged = *sound;
            damaged[bit / 8] ^= 1 << (bit % 8);
            let values = values(&[(&damaged, sound)]);
            assert!(differ_by_one_bit(&values.value(&damaged), &values.value(sound)), "bit {bit}");
            assert_eq!(health(&values.value(&damaged)), health(&damaged), "bit {bit}");
        }
    }
}
