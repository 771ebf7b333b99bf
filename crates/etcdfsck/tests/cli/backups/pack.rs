//! Putting bytes into containers.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use flate2::Compression;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    drain(flate2::read::GzEncoder::new(bytes, Compression::fast()))
}

pub fn zlib(bytes: &[u8]) -> Vec<u8> {
    drain(flate2::read::ZlibEncoder::new(bytes, Compression::fast()))
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn xz(bytes: &[u8]) -> Vec<u8> {
    liblzma::encode_all(bytes, 0).unwrap()
}

pub fn lzw(bytes: &[u8]) -> Vec<u8> {
    weezl::encode::Encoder::new(weezl::BitOrder::Lsb, 8).encode(bytes).unwrap()
}

/// With sizes after the data, as Go writes it.
pub fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new_stream(Vec::new());
    for (name, bytes) in entries {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn tar(directory: &Path, name: &str) -> Vec<u8> {
    let tar = Command::new("tar").args(["--sparse", "-cf", "-", name]).current_dir(directory).output().unwrap();
    assert!(tar.status.success());
    tar.stdout
}

fn drain(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}
