//! An edited real member, through `check` and what the Look commands read.

#![no_main]

use etcdfsck_check::space::Space;
use etcdfsck_check::{Diagnosis, Options};
use etcdfsck_fuzz::{Image, Input};
use etcdfsck_model::Version;
use etcdfsck_model::past::{Earlier, Journal, Past, Timeline};
use etcdfsck_source::Files;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let data = Image::chosen_by(&mut input).write();
    let Ok(files) = Files::open(&data, None) else { return };
    // The length is the one choice that no edit uses.
    let version = (bytes.len() % 16 < 8).then(|| Version::newest_of(3, (bytes.len() % 8) as _));
    let Diagnosis { member, report, .. } = Diagnosis::new(&files, &Options { version, ..Options::default() });
    serde_json::to_vec(&report).unwrap();
    Past::of(&Journal::of(&member), |_, _| true).into_keys().for_each(drop);
    Timeline::of(&Journal::of(&member), None, &Default::default());
    let (now, all) = (member.served().keys, etcdfsck_format::mvcc::KeyRange::ALL);
    let _ = Earlier::at(&member, &now, now.compacted() / 2, all, |_| true);
    Space::measure(&member, 2, 5);
});
