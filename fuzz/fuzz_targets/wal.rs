//! A log segment, as it is and with the checksums of its records set right.

#![no_main]

use etcdfsck_format::wal::{Encoder, Frame};
use etcdfsck_fuzz::{check, file};

const NAME: &str = "0000000000000000-0000000000000000.wal";

libfuzzer_sys::fuzz_target!(|segment: &[u8]| {
    check(&file(NAME, segment));
    let (mut sealed, mut rest) = (Encoder::resume(Vec::new(), 0, true), segment);
    while let Ok(Frame { record, size, .. }) = Frame::decode(rest) {
        sealed.record(record.kind, record.data).unwrap();
        rest = &rest[size..];
    }
    check(&file(NAME, &sealed.into_inner()));
});
