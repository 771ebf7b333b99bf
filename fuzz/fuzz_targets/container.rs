//! Archives and compressed files, and the small files of backup stores and volumes.

#![no_main]

use etcdfsck_fuzz::file;
use etcdfsck_source::manager::Volume;
use etcdfsck_source::store::{Name, gardener, manager};
use etcdfsck_source::{Files, container};
use sha2::{Digest, Sha256};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(std::env::var_os(container::LIMIT_VARIABLE).is_some(), "fuzz/run lowers the limit on expansion");
    let path = file("state", &with_tar_checksums(bytes));
    let _ = Files::open(&path, None);
    let _ = Volume::open(path.parent().unwrap());
    let _ = gardener::decode_delta(&[bytes, &Sha256::digest(bytes)].concat(), None);
    manager::Record::parse(bytes);
    etcdfsck_check::audit::Cache::parse(bytes);
    if let Ok(key) = str::from_utf8(bytes) {
        Name::of(key).taken(Default::default());
    }
});

/// tar refuses a header whose bytes do not add up.
fn with_tar_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for header in bytes.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    bytes
}
