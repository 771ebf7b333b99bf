//! The copy of a bbolt file: every page in its place.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{Context, SHA256, digest};
use etcdfsck_format::bolt::{TRAILER, has_trailer};
use etcdfsck_source::Blob;
use rayon::prelude::*;

use super::{WINDOW, write_unless_zeros};
use crate::replace::{Replacer, is_zeros};
use crate::survey::{Piece, Role, pages};

pub struct Backend<'a> {
    /// The file without a backup's SHA-256.
    pub body: &'a [u8],
    seal: &'a [u8],
    data_end: usize,
    pub pieces: Vec<Piece>,
}

impl<'a> Backend<'a> {
    pub fn survey(blob: &'a Blob) -> Self {
        let file = blob.bytes();
        let (body, seal) = file.split_at(file.len() - if has_trailer(file.len()) { TRAILER } else { 0 });
        let data_end = blob.data_end().min(body.len());
        let pieces = pages::outline(body, data_end);
        let data_end = data_end.max(pieces.last().map_or(0, |piece| piece.range.end));
        Self { body, seal, data_end, pieces }
    }

    pub fn values(&self) -> usize {
        self.pieces.iter().filter(|piece| piece.role == Role::Value).count()
    }

    /// `file` is new, and open for reading too.
    pub fn write(&self, replacer: &Replacer<'_>, file: &File) -> io::Result<()> {
        file.set_len((self.body.len() + self.seal.len()) as u64)?;
        (0..self.data_end).into_par_iter().step_by(WINDOW).try_for_each(|start| {
            let window = start..self.data_end.min(start + WINDOW);
            write_unless_zeros(file, &replacer.copy_part(self.body, &self.pieces, window), start)
        })?;
        if is_zeros(self.seal) {
            return Ok(());
        }
        let (was_right, seal) = rayon::join(|| digest(&SHA256, self.body).as_ref() == self.seal, || self.seal_of(file));
        let mut seal = seal?;
        if !was_right {
            seal.iter_mut().for_each(|byte| *byte = !*byte);
        }
        file.write_all_at(&seal, self.body.len() as u64)
    }

    fn seal_of(&self, copy: &File) -> io::Result<Vec<u8>> {
        let (mut context, mut buffer, mut body) =
            (Context::new(&SHA256), vec![0; WINDOW], copy.take(self.body.len() as u64));
        loop {
            match body.read(&mut buffer)? {
                0 => return Ok(context.finish().as_ref().to_vec()),
                length => context.update(&buffer[..length]),
            }
        }
    }
}
