//! Which form a stored value has, and whether it is well formed.

use std::fmt;

use etcdfsck_format::proto::{self, first_fields};
use serde::de::IgnoredAny;

use crate::{cbor, protobuf};

pub(crate) const PROTOBUF_MAGIC: &[u8] = b"k8s\0";
const CBOR_MAGIC: &[u8] = b"\xd9\xd9\xf7";
const ENCRYPTED_MAGIC: &[u8] = b"k8s:enc:";
const LONGEST_KEY_NAME: usize = 256;

/// The form that a value's first bytes announce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding<'a> {
    Protobuf,
    Json,
    Cbor,
    Encrypted(Encrypted<'a>),
    /// Nothing that an API server writes.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encrypted<'a> {
    pub provider: Provider,
    /// The name of the key in the encryption configuration; for KMS, that of the provider.
    ///
    /// A colon ends it, and it may hold colons too, so without the configuration this is the likeliest reading.
    pub key_name: &'a [u8],
    /// The name, a colon and the payload.
    named_payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Provider {
    AesCbc,
    AesGcm,
    Secretbox,
    KmsV1,
    KmsV2,
}

/// Why an API server could not read a value. No variant holds any of its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its protobuf encoding is broken")]
    Protobuf,
    #[error("it has no valid apiVersion and kind")]
    Type,
    #[error("its JSON is broken")]
    Json,
    #[error("its CBOR is broken")]
    Cbor,
    #[error("its ciphertext has an impossible size or header")]
    Ciphertext,
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("it holds an impossible time")]
    Time,
}

impl From<proto::Malformed> for Malformed {
    fn from(_: proto::Malformed) -> Self {
        Self::Protobuf
    }
}

impl<'a> Encoding<'a> {
    #[inline]
    pub fn of(value: &'a [u8]) -> Self {
        if value.starts_with(PROTOBUF_MAGIC) {
            Self::Protobuf
        } else if value.trim_ascii_start().starts_with(b"{") {
            Self::Json
        } else if value.starts_with(CBOR_MAGIC) {
            Self::Cbor
        } else {
            value.strip_prefix(ENCRYPTED_MAGIC).and_then(Encrypted::parse).map_or(Self::Other, Self::Encrypted)
        }
    }

    /// Whether only Kubernetes writes this form, so that it is an object under whatever key.
    pub fn is_distinctive(&self) -> bool {
        matches!(self, Self::Protobuf | Self::Encrypted(_))
    }
}

impl<'a> Encrypted<'a> {
    fn parse(rest: &'a [u8]) -> Option<Self> {
        let labels: [(&[u8], Provider); 5] = [
            (b"aescbc:v1:", Provider::AesCbc),
            (b"aesgcm:v1:", Provider::AesGcm),
            (b"secretbox:v1:", Provider::Secretbox),
            (b"kms:v1:", Provider::KmsV1),
            (b"kms:v2:", Provider::KmsV2),
        ];
        let (provider, rest) =
            labels.iter().find_map(|(label, provider)| Some((*provider, rest.strip_prefix(*label)?)))?;
        let shortest = Self { provider, key_name: rest.get(..end_of_name(rest)?)?, named_payload: rest };
        if shortest.is_plausible() {
            return Some(shortest);
        }
        let text = rest.iter().enumerate().take(LONGEST_KEY_NAME).skip(shortest.key_name.len() + 1);
        let colons = text.take_while(|(_, byte)| !byte.is_ascii_control()).filter(|(_, byte)| **byte == b':');
        let mut longer = colons.map(|(end, _)| Self { key_name: &rest[..end], ..shortest });
        Some(longer.find(|it| str::from_utf8(it.key_name).is_ok() && it.is_plausible()).unwrap_or(shortest))
    }

    /// The payload, if the value names this key. It is how the API server picks one.
    pub(crate) fn payload_for(&self, key_name: &[u8]) -> Option<&'a [u8]> {
        self.named_payload.strip_prefix(key_name)?.strip_prefix(b":")
    }

    /// As much as can be told without the secret.
    fn is_plausible(&self) -> bool {
        const GCM_OVERHEAD: usize = 12 + 16;
        let payload = self.payload_for(self.key_name).unwrap_or_default();
        let size = payload.len();
        match self.provider {
            Provider::AesCbc => size >= 32 && size.is_multiple_of(16),
            Provider::AesGcm => size >= GCM_OVERHEAD,
            Provider::Secretbox => size >= 24 + 16,
            Provider::KmsV1 => payload.split_first_chunk().is_some_and(|(key_size, rest)| {
                rest.len() >= usize::from(u16::from_be_bytes(*key_size)) + GCM_OVERHEAD
            }),
            // The data, the key's ID and the wrapped data key.
            Provider::KmsV2 => first_fields::<3>(payload)
                .is_ok_and(|parts| parts.into_iter().all(|part| part.bytes().is_ok_and(|part| !part.is_empty()))),
        }
    }
}

/// The first colon that is not part of a time: k3s and RKE2 call a key `aescbckey-2026-03-01T10:20:30+01:00`.
fn end_of_name(text: &[u8]) -> Option<usize> {
    let colon_after = |start: usize| Some(start + text.get(start..)?.iter().position(|byte| *byte == b':')?);
    let first = colon_after(0)?;
    if !has_shape_around(text, first, "00", ":00:00") {
        return Some(first);
    }
    let end = colon_after(first + ":00:00".len())?;
    let is_in_zone = has_shape_around(text, end, "+00", ":00:") || has_shape_around(text, end, "-00", ":00:");
    Some(if is_in_zone { end + ":00".len() } else { end })
}

/// Whether `before` ends and `after` begins at `at`. A 0 in them stands for any digit.
fn has_shape_around(text: &[u8], at: usize, before: &str, after: &str) -> bool {
    let around = at.checked_sub(before.len()).and_then(|start| text.get(start..at + after.len()));
    let fits = |(byte, wanted): (&u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { *byte == wanted };
    around.is_some_and(|around| around.iter().zip(before.bytes().chain(after.bytes())).all(fits))
}

impl fmt::Display for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::AesCbc => "aescbc",
            Self::AesGcm => "aesgcm",
            Self::Secretbox => "secretbox",
            Self::KmsV1 => "kms v1",
            Self::KmsV2 => "kms v2",
        })
    }
}

/// Checks the structure of a value without building the object. A value of no known form is [`Encoding::Other`].
///
/// A changed character inside a string goes unnoticed: stored objects have no checksum.
pub fn verify(value: &[u8]) -> Result<Encoding<'_>, Malformed> {
    let encoding = Encoding::of(value);
    match encoding {
        Encoding::Protobuf => protobuf::Envelope::parse(value)?.verify()?,
        Encoding::Json => verify_json(value)?,
        Encoding::Cbor => cbor::verify(value)?,
        Encoding::Encrypted(encrypted) if !encrypted.is_plausible() => return Err(Malformed::Ciphertext),
        Encoding::Encrypted(_) | Encoding::Other => {}
    }
    Ok(encoding)
}

pub(crate) fn verify_json(text: &[u8]) -> Result<(), Malformed> {
    serde_json::from_slice(text).map(|IgnoredAny| ()).map_err(|_| Malformed::Json)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(provider: &str, name: &str, payload: &[u8]) -> Vec<u8> {
        [format!("k8s:enc:{provider}:v1:{name}:").as_bytes(), payload].concat()
    }

    #[test]
    fn a_key_name_may_hold_colons() {
        // A random payload may begin like more of a name.
        let payload = [b"12:".as_slice(), &[0xa7; 45]].concat();
        let times = ["k-2026-03-01T10:20:30Z", "k-2026-03-01T10:20:30+05:30", "k-2026-03-01T10:20:30.5-08:00"];
        let mut cases = vec![("aescbc", "team:a:1")];
        for provider in ["aescbc", "aesgcm", "secretbox"] {
            cases.extend(times.into_iter().chain(["key-01"]).map(|name| (provider, name)));
        }
        for (provider, name) in cases {
            let value = stored(provider, name, &payload);
            let Ok(Encoding::Encrypted(encrypted)) = verify(&value) else { panic!("{provider} {name}") };
            assert_eq!(encrypted.key_name, name.as_bytes(), "{provider} {name}");
        }
    }

    #[test]
    fn ciphertext_that_is_cut_is_malformed_under_any_name() {
        for size in 33..48 {
            for name in ["key", "k-2026-03-01T10:20:30Z"] {
                assert_eq!(verify(&stored("aescbc", name, &vec![0xa7; size])), Err(Malformed::Ciphertext));
            }
        }
    }
}
