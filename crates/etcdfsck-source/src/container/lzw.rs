//! A reader for the output of Go's `lzw.NewWriter(w, lzw.LSB, 8)`.

use std::io::{self, BufRead, Read};

use weezl::LzwStatus;

pub(super) struct LzwDecoder<R> {
    input: R,
    decoder: weezl::decode::Decoder,
}

impl<R: BufRead> LzwDecoder<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, decoder: weezl::decode::Decoder::new(weezl::BitOrder::Lsb, 8) }
    }
}

impl<R: BufRead> Read for LzwDecoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !out.is_empty() && !self.decoder.has_ended() {
            let step = self.decoder.decode_bytes(self.input.fill_buf()?, out);
            self.input.consume(step.consumed_in);
            match step.status {
                Err(error) => return Err(io::Error::new(io::ErrorKind::InvalidData, error)),
                Ok(_) if step.consumed_out > 0 => return Ok(step.consumed_out),
                Ok(LzwStatus::NoProgress) if step.consumed_in == 0 => {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "no end code"));
                }
                Ok(_) => {}
            }
        }
        Ok(0)
    }
}
