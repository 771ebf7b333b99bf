//! An input with its layers of compression taken off as it is read.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::lzw::LzwDecoder;
use super::{Damage, Error, Format, Stop, fill};

/// Reaches the second meta page of a backend with the largest pages, for when the first is damaged.
const HEAD_LEN: usize = 65536 + 512;
const MAX_LAYERS: usize = 4;
const BUFFER_LEN: usize = 128 << 10;

/// `xz -9` needs 65 MiB; a header can ask for 4 GiB.
const XZ_MEMORY: u64 = 256 << 20;

/// Decompressed bytes, whose beginning can be looked at before deciding to read the rest.
pub struct Stream<'a> {
    compression: Vec<Format>,
    head: Cursor<Vec<u8>>,
    /// An error met while reading the head, due once the head is used up.
    pending: Option<io::Error>,
    rest: Box<dyn Read + 'a>,
}

impl<'a> Stream<'a> {
    pub fn new(input: impl Read + 'a) -> Result<Self, Error> {
        let mut stream = Self::peek(Box::new(Labelled { inner: input, format: None }), Vec::new());
        while let Some(format) = Format::of(stream.head()).filter(|format| !format.is_archive()) {
            if stream.compression.len() == MAX_LAYERS {
                return Err(Error::Unsupported(format!("it has more than {MAX_LAYERS} layers of compression")));
            }
            let mut compression = std::mem::take(&mut stream.compression);
            compression.push(format);
            let inner = decoder(format, BufReader::with_capacity(BUFFER_LEN, stream)).map_err(Error::Read)?;
            stream = Self::peek(Box::new(Labelled { inner, format: Some(format) }), compression);
        }
        match stream.pending.take().map(|error| Stop::blame(error, None)) {
            Some(Stop::Failed(error)) => return Err(error),
            Some(Stop::Damaged(damage)) => stream.pending = Some(io::Error::other(damage)),
            None => {}
        }
        Ok(stream)
    }

    fn peek(mut rest: Box<dyn Read + 'a>, compression: Vec<Format>) -> Self {
        let mut head = Vec::new();
        let pending = fill(&mut rest, &mut head, HEAD_LEN).err();
        Self { compression, head: Cursor::new(head), pending, rest }
    }

    /// The first decompressed bytes.
    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// Damage within the first bytes, which may have hidden what they are.
    pub fn early_damage(&self) -> Option<&Damage> {
        self.pending.as_ref()?.get_ref()?.downcast_ref()
    }

    /// The kind of archive under the compression, if it is one.
    pub fn archive(&self) -> Option<Format> {
        Format::of(self.head())
    }

    /// The formats around the content, outermost first.
    pub fn layers(&self) -> Vec<Format> {
        self.compression.iter().copied().chain(self.archive()).collect()
    }

    pub fn is_container(&self) -> bool {
        !self.layers().is_empty()
    }

    /// All the decompressed bytes, for content that belongs in memory.
    pub fn into_bytes(self, limit: u64) -> Result<Vec<u8>, Stop> {
        let mut bytes = Vec::new();
        self.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(|error| Stop::blame(error, None))?;
        if bytes.len() as u64 > limit {
            return Err(Error::Unsupported(format!("it holds more than {limit} bytes")).into());
        }
        Ok(bytes)
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.head.fill_buf()?.is_empty() {
            return self.head.read(out);
        }
        self.pending.take().map_or_else(|| self.rest.read(out), Err)
    }
}

fn decoder<'a>(format: Format, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match format {
        Format::Gzip => Box::new(GzipMembers(Some(flate2::bufread::GzDecoder::new(input)))),
        Format::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
        Format::Xz => {
            let state = liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY, liblzma::stream::CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, state))
        }
        Format::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input)),
        Format::Lzw => Box::new(LzwDecoder::new(input)),
        Format::Zip | Format::Tar => Box::new(input),
    })
}

/// Every member of a gzip file. Unlike `MultiGzDecoder` it accepts the zeros with which tar pads its output to a pipe.
struct GzipMembers<R>(Option<flate2::bufread::GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !out.is_empty()) {
            let len = member.read(out)?;
            if len > 0 {
                return Ok(len);
            }
            let input = member.get_mut();
            while input.fill_buf()?.first() == Some(&0) {
                let zeros = input.fill_buf()?.iter().take_while(|byte| **byte == 0).count();
                input.consume(zeros);
            }
            let more = !input.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| more).map(|member| flate2::bufread::GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// Marks errors with their layer, so that a failed download is never taken for a corrupt backup.
struct Labelled<R> {
    inner: R,
    format: Option<Format>,
}

impl<R: Read> Read for Labelled<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.inner.read(out).map_err(|error| {
            if error.kind() == io::ErrorKind::Interrupted {
                return error;
            }
            match Stop::blame(error, self.format) {
                Stop::Damaged(damage) => io::Error::other(damage),
                Stop::Failed(failure) => io::Error::other(failure),
            }
        })
    }
}
