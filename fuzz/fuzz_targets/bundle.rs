//! An edited real member, through `bundle`, which must write an archive whatever the damage.

#![no_main]

use etcdfsck_bundle::Request;
use etcdfsck_fuzz::{Image, Input};
use etcdfsck_source::Files;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let data = Image::chosen_by(&mut Input(bytes)).write();
    let Ok(files) = Files::open(&data, None) else { return };
    // The length is the one choice that no edit uses.
    let hide_names = bytes.len().is_multiple_of(2);
    let request = Request { files: &files, version: None, config: None, log: None, hide_names };
    etcdfsck_bundle::write(request, &data.with_file_name("bundle.tar")).unwrap();
});
