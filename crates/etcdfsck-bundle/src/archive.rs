//! Packs a directory in the form that a file's name asks for.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

#[derive(Clone, Copy)]
pub enum Packing {
    Tar,
    Gzip,
    Zstd,
    Xz,
    Zip,
}

const ENDINGS: [(&str, Packing); 8] = [
    (".tar", Packing::Tar),
    (".tar.gz", Packing::Gzip),
    (".tgz", Packing::Gzip),
    (".tar.zst", Packing::Zstd),
    (".tzst", Packing::Zstd),
    (".tar.xz", Packing::Xz),
    (".txz", Packing::Xz),
    (".zip", Packing::Zip),
];

impl Packing {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, packing)| packing)
    }

    /// The archive holds `directory` under `name`.
    pub fn pack(self, directory: &Path, name: &str, file: &File) -> io::Result<()> {
        let out = BufWriter::with_capacity(1 << 20, file);
        let mut out = match self {
            Self::Tar => tar(directory, name, out)?,
            Self::Gzip => tar(directory, name, flate2::write::GzEncoder::new(out, Default::default()))?.finish()?,
            Self::Xz => tar(directory, name, liblzma::write::XzEncoder::new(out, 1))?.finish()?,
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                tar(directory, name, encoder)?.finish()?
            }
            Self::Zip => {
                let mut zip = ZipWriter::new(out);
                add_to_zip(directory, name, &mut zip)?;
                zip.finish()?
            }
        };
        out.flush()
    }
}

fn tar<W: Write>(directory: &Path, name: &str, out: W) -> io::Result<W> {
    let mut tar = tar::Builder::new(out);
    tar.append_dir_all(name, directory)?;
    tar.into_inner()
}

fn add_to_zip(path: &Path, name: &str, zip: &mut ZipWriter<BufWriter<&File>>) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    if path.is_dir() {
        zip.add_directory(name, options.unix_permissions(0o700))?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            add_to_zip(&entry.path(), &format!("{name}/{}", entry.file_name().to_string_lossy()), zip)?;
        }
        return Ok(());
    }
    let mut file = File::open(path)?;
    let is_large = file.metadata()?.len() > u64::from(u32::MAX / 2);
    zip.start_file(name, options.unix_permissions(0o600).large_file(is_large))?;
    io::copy(&mut file, zip).map(drop)
}
