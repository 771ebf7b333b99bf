//! A `.snap` file, and the v2 store inside one whose checksum is right.

#![no_main]

use etcdfsck_format::snap::Snapshot;
use etcdfsck_fuzz::{check, file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(snapshot) = Snapshot::decode(bytes) {
        assert_eq!(Snapshot::decode(&snapshot.encode()), Ok(snapshot));
    }
    let snapshot = Snapshot { index: 9, term: 2, conf_state: Default::default(), store: bytes };
    let content = if bytes.starts_with(b"{") { snapshot.encode() } else { bytes.to_vec() };
    check(&file(&snapshot.file_name(), &content));
});
