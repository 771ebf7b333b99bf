//! An edited real member, through `repair`.

#![no_main]

use etcdfsck_fuzz::{Image, Input, repair};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    repair(&Image::chosen_by(&mut Input(bytes)).write(), &[]);
});
