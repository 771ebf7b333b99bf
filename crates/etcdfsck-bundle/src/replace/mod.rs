//! What takes the place of each piece. It always has the same length, so every offset stays.

mod names;
mod relations;
mod values;

use std::ops::Range;

pub use names::{Names, SeenNames};
pub use relations::Relations;
pub use values::Values;

use crate::survey::{Piece, Role};

/// Stands for a byte that is not understood. No protobuf field and no JSON can begin with it.
const UNKNOWN: u8 = b'?';
/// Lost sectors and padding are known by their zeros. Fewer in a row are more likely a part of some value.
const SHORTEST_ZEROS: usize = 8;

pub struct Replacer<'a> {
    pub names: Names,
    pub values: Values<'a>,
}

impl Replacer<'_> {
    /// The copy of `bytes`.
    pub fn copy(&self, bytes: &[u8], pieces: &[Piece]) -> Vec<u8> {
        self.copy_part(bytes, pieces, 0..bytes.len())
    }

    /// That `part` of the copy of `bytes`.
    pub fn copy_part(&self, bytes: &[u8], pieces: &[Piece], part: Range<usize>) -> Vec<u8> {
        let first = pieces.partition_point(|piece| piece.range.end <= part.start);
        let mut copy = Vec::with_capacity(part.len());
        for piece in pieces[first..].iter().take_while(|piece| piece.range.start < part.end) {
            let wanted = piece.range.start.max(part.start)..piece.range.end.min(part.end);
            blot(&bytes[part.start + copy.len()..wanted.start], &mut copy);
            let original = &bytes[piece.range.clone()];
            let within = wanted.start - piece.range.start..wanted.end - piece.range.start;
            let known = match piece.role {
                Role::Structure => Some(original),
                Role::Key => self.names.key(original),
                Role::Host => self.names.host(original),
                _ => None,
            };
            match known {
                Some(known) => copy.extend_from_slice(&known[within]),
                None => copy.extend_from_slice(&self.replacement(original, piece.role)[within]),
            }
        }
        blot(&bytes[part.start + copy.len()..part.end], &mut copy);
        copy
    }

    fn replacement(&self, original: &[u8], role: Role) -> Vec<u8> {
        match role {
            Role::Value => self.values.value(original),
            Role::PasswordHash => self.values.password_hash(original),
            Role::Base64PasswordHash => self.values.base64_password_hash(original),
            Role::UnknownNumber => (1..=original.len()).rev().map(|left| if left > 1 { 0x80 } else { 0 }).collect(),
            Role::Structure | Role::Key | Role::Host | Role::Secret => self.values.secret(original),
        }
    }
}

/// Appends what stands for bytes that are not understood: their runs of zeros, and a mark for each other byte.
pub fn blot(unknown: &[u8], copy: &mut Vec<u8>) {
    if is_zeros(unknown) {
        return copy.resize(copy.len() + unknown.len(), 0);
    }
    let mut done = 0;
    for run in unknown.chunk_by(|left, right| (*left == 0) == (*right == 0)) {
        let is_at_an_end = done == 0 || done + run.len() == unknown.len();
        let is_kept = run[0] == 0 && (run.len() >= SHORTEST_ZEROS || is_at_an_end);
        copy.resize(copy.len() + run.len(), if is_kept { 0 } else { UNKNOWN });
        done += run.len();
    }
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}
