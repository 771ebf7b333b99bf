//! etcd's configuration in each syntax, certificates, and an API server's encryption keys.

#![no_main]

use etcdfsck_check::Options;
use etcdfsck_check::config::{check, directories};
use etcdfsck_fuzz::file;
use etcdfsck_source::Files;
use etcdfsck_source::config::{Config, Url, read_certificates, read_public_key};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = file("config", bytes);
    // With a root of its own, the files that it includes are sought in the scratch directory.
    if let Ok(config) = Config::load(&path, path.parent()) {
        config.locate(&config.data_dir_as_written());
        config.access();
        review(&config);
        for setting in ["listen-client-urls", "listen-peer-urls"].iter().filter_map(|flag| config.known(flag)) {
            setting.items().for_each(|item| drop(item.parse::<Url>()));
        }
    }
    if bytes.starts_with(b"-----") {
        for certificate in read_certificates(&path).unwrap_or_default() {
            certificate.covers("localhost");
            certificate.is_issued_by(&certificate);
        }
        let _ = read_public_key(&path);
    } else if bytes.starts_with(b"resources") {
        let _ = etcdfsck_kube::Keyring::parse(&String::from_utf8_lossy(bytes));
    }
});

/// What `check --config` says. Under a root other than `/` it asks no name server.
fn review(config: &Config) {
    if let Ok(found) = directories(config, None, None) {
        serde_json::to_vec(&check(config, found, &Files::absent(&config.file), &Options::default(), &[])).unwrap();
    }
}
