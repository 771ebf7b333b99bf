//! What etcd printed, through `explain` and `bundle`; the same text also goes into the bundle as a configuration.

#![no_main]

use etcdfsck_bundle::Request;
use etcdfsck_check::{Diagnosis, failure_lines};
use etcdfsck_fuzz::file;
use etcdfsck_source::Files;
use etcdfsck_source::config::Config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // It refuses a file that is not text.
    let _ = failure_lines::recognise(bytes);
    let path = file("config", bytes);
    let files = Files::absent(&path);
    let config = Config::load(&path, path.parent()).ok();
    let request = Request {
        files: &files,
        version: None,
        config: config.as_ref().map(|config| (config, Diagnosis::of(&files).report)),
        log: Some(Box::new(bytes)),
        hide_names: bytes.len().is_multiple_of(2),
    };
    etcdfsck_bundle::write(request, &path.with_file_name("bundle.tar")).unwrap();
});
