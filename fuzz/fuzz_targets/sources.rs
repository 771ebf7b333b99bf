//! Two copies of a real member, edited differently, through `compare`, `diff` and `repair --from`.

#![no_main]

use etcdfsck_check::diff::{self, Side};
use etcdfsck_check::{Diagnosis, cluster};
use etcdfsck_fuzz::{Input, repair, templates};
use etcdfsck_source::Files;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let choice = input.byte();
    let member = input.below(templates().len());
    let is_stranger = choice % 8 == 7;
    let other = if is_stranger { input.below(templates().len()) } else { member };
    let edits_of_source = input.bytes();
    let data = templates()[member].edited(&mut input).write();
    let mut source = templates()[other].edited(&mut Input(edits_of_source)).write_at(data.with_file_name("source"));
    if choice % 2 == 0 {
        source.push("member/snap/db");
    }
    let Ok(source) = Files::open(&source, None) else { return };
    if choice % 8 >= 2 {
        repair(&data, &[source]);
    } else if let Ok(target) = Files::open(&data, None) {
        compare_and_diff([Diagnosis::of(&target), Diagnosis::of(&source)]);
    }
});

fn compare_and_diff(both: [Diagnosis; 2]) {
    serde_json::to_vec(&cluster::compare(&both).reports).unwrap();
    let [old, new] = &both;
    let (old_state, new_state) = (old.member.served(), new.member.served());
    let (old, new) = (Side::diagnosed(old, &old_state), Side::diagnosed(new, &new_state));
    diff::diff(&old, &new, diff::Options { data_only: false, limit: 20 }).unwrap();
}
