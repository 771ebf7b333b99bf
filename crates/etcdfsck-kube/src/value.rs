//! Which form a stored value has, and whether it is well formed.

use std::fmt;

use etcdfsck_format::proto::{self, first_fields};
use serde::de::IgnoredAny;

use crate::{cbor, protobuf};

pub(crate) const PROTOBUF_MAGIC: &[u8] = b"k8s\0";
const CBOR_MAGIC: &[u8] = b"\xd9\xd9\xf7";
const ENCRYPTED_MAGIC: &[u8] = b"k8s:enc:";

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
    pub key_name: &'a [u8],
    pub(crate) payload: &'a [u8],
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
    #[error("it names no valid apiVersion and kind")]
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
        let mut parts = rest.splitn(2, |byte| *byte == b':');
        Some(Self { provider, key_name: parts.next()?, payload: parts.next()? })
    }

    /// As much as can be told without the secret.
    fn is_plausible(&self) -> bool {
        const GCM_OVERHEAD: usize = 12 + 16;
        let size = self.payload.len();
        match self.provider {
            Provider::AesCbc => size >= 32 && size.is_multiple_of(16),
            Provider::AesGcm => size >= GCM_OVERHEAD,
            Provider::Secretbox => size >= 24 + 16,
            Provider::KmsV1 => self.payload.split_first_chunk().is_some_and(|(key_size, rest)| {
                rest.len() >= usize::from(u16::from_be_bytes(*key_size)) + GCM_OVERHEAD
            }),
            // The data, the key's ID and the wrapped data key.
            Provider::KmsV2 => first_fields::<3>(self.payload)
                .is_ok_and(|parts| parts.into_iter().all(|part| part.bytes().is_ok_and(|part| !part.is_empty()))),
        }
    }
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
