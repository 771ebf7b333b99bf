//! Kubernetes keys, and values in protobuf, JSON and CBOR, in clear and encrypted.

#![no_main]

use std::sync::LazyLock;

use etcdfsck_kube::{Keyring, Prefixes, Stamps, decode, to_yaml, verify};

static KEYRING: LazyLock<Keyring> = LazyLock::new(|| {
    let keys = format!("{{keys: [{{name: k, secret: {}=}}]}}", "A".repeat(43));
    Keyring::parse(&format!("resources: [providers: [aescbc: {keys}, aesgcm: {keys}, secretbox: {keys}]]")).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let prefixes = Prefixes::find([(b"/a/namespaces/default".as_slice(), bytes)]);
    if let Some(key) = prefixes.parse(bytes) {
        let _ = (prefixes.needs_lease(bytes), key.belongs_to("default"));
    }
    let _ = verify(bytes);
    let _ = Stamps::of(b"/registry/secrets/default/a", bytes, &KEYRING).map(|stamps| stamps.changed());
    if let Ok(object) = decode(b"/registry/secrets/default/a", bytes, &KEYRING) {
        let _ = (object.is_generated(), object.creation_order());
        let _ = to_yaml(&object.to_manifest());
        object.into_served();
    }
});
