//! Telling containers apart by their first bytes.

use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lzw::LzwDecoder;
use crate::store::Content;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Gzip,
    Zstd,
    Xz,
    Zlib,
    /// Go's `compress/lzw`, which Gardener names `.Z`. It is not the format of compress(1).
    Lzw,
    Zip,
    Tar,
}

impl Format {
    /// The container that starts with `head`, which should be 512 bytes or more if the file is.
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // A parallel compressor starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ if is_tar(head) => Some(Self::Tar),
            [0x78, 0x01 | 0x9c | 0xda, ..] => Some(Self::Zlib),
            // This header is also the text "x^", and LZW has no header at all: see what they decode to.
            [0x78, 0x5e, ..] if holds_backup(flate2::bufread::ZlibDecoder::new(head)) => Some(Self::Zlib),
            _ if Content::of(head).is_none() && holds_backup(LzwDecoder::new(head)) => Some(Self::Lzw),
            _ => None,
        }
    }

    pub(super) fn is_archive(self) -> bool {
        matches!(self, Self::Zip | Self::Tar)
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Zlib => "zlib",
            Self::Lzw => "lzw",
            Self::Zip => "zip",
            Self::Tar => "tar",
        })
    }
}

fn is_tar(head: &[u8]) -> bool {
    matches!(head.get(257..263), Some(b"ustar\0" | b"ustar "))
}

fn holds_backup(decoder: impl Read) -> bool {
    let mut start = Vec::new();
    // `head` is only the beginning of the input, so running out of it is expected.
    let _ = decoder.take(512).read_to_end(&mut start);
    Content::of(&start).is_some() || is_tar(&start)
}
