//! An edited real member, through `repair --apply --accept-loss`. It must end in a result or a refusal.

#![no_main]

use etcdfsck_fuzz::{Image, Input};
use etcdfsck_model::Member;
use etcdfsck_repair::migrate::{self, Edits};
use etcdfsck_repair::salvage::{self, Arena, Options};
use etcdfsck_repair::{Destination, Directory, Error, Layout, Request, verify};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let data = Image::chosen_by(&mut Input(bytes)).write();
    let directory = Directory::hold(Layout::new(&data, None).unwrap()).unwrap();
    let Ok(files) = directory.layout().open() else { return };
    let (leftovers, arena) = (salvage::leftovers(&files), Arena::default());
    let member = Member::read(&files);
    let uncut = salvage::log_before_truncation(&member);
    let member = uncut.as_ref().map_or(member, Member::read);
    let plan = salvage::plan(&member, Options { leftovers: &leftovers, ..Options::default() }, &arena);
    let edits = Edits { upgrade_to: None, reattach_leases: false, bump_revision: None, save_beside: &data };
    let mut plan = migrate::after(plan, &member, edits);
    if plan.refusal.is_some() || plan.changes.is_empty() {
        return;
    }
    let request = Request::new("repair", std::iter::empty());
    let job = directory.prepare(&mut plan, request, &Destination::InPlaceWithoutUndo).unwrap();
    match directory.run(job, &|staged| verify(staged, &[])) {
        Ok(_) | Err(Error::Refused(_)) => {}
        Err(error) => panic!("{error}"),
    }
});
