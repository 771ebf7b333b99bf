//! Times, endpoints and `ssh://` URLs as they are typed, and a store's listing. It connects to nothing.

#![no_main]

use etcdfsck_remote::store::listing::{Dialect, Pages};
use etcdfsck_remote::{live, ssh};

// These two belong to the program, which is no library.
#[path = "../../crates/etcdfsck/src/age.rs"]
mod age;
#[path = "../../crates/etcdfsck/src/time.rs"]
mod time;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = time::parse(text);
    live::is_endpoint(text);
    if let Ok(address) = live::Address::parse(text, false) {
        address.authority();
    }
    if let Some(Ok(directory)) = ssh::connect(text, false) {
        directory.locate("db");
    }
    for query in ["list-type=2", "comp=list"] {
        let _ = Pages::default().add(Dialect::of(query).unwrap(), query, text);
    }
});
