//! `k8s.io/api` ships one object of every kind, with every field set, as both protobuf and JSON.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use etcdfsck_kube::{Coverage, Encoding, Keyring, decode, verify};
use serde_json::Value;

fn has_go(test: &str) -> bool {
    let found = Command::new("go").arg("version").output().is_ok();
    if !found {
        assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "this test needs Go");
        // Not `eprintln!`, which the test runner hides.
        let _ = writeln!(std::io::stderr(), "LEFT OUT: {test}, for want of Go");
    }
    found
}

fn samples(version: &str) -> Vec<PathBuf> {
    let module = format!("k8s.io/api@{version}");
    let output = Command::new("go").args(["mod", "download", "-json", &module]).output().unwrap();
    let download: Value = serde_json::from_slice(&output.stdout).unwrap();
    let directory = download["Dir"].as_str().unwrap_or_else(|| panic!("{download}"));
    let files = fs::read_dir(format!("{directory}/testdata/HEAD")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "pb")).collect()
}

#[test]
fn every_kind_decodes_to_upstreams_json() {
    if !has_go("every_kind_decodes_to_upstreams_json") {
        return;
    }
    let versions = env::var("ETCDFSCK_KUBE_API_VERSIONS").unwrap_or_else(|_| "v0.34.13 v0.37.4".into());
    for version in versions.split(' ') {
        let mut compared = 0;
        for path in samples(version) {
            let expected: Value = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
            // Lists and request options have no object metadata, and are never stored.
            if expected.pointer("/metadata/uid").is_none() {
                continue;
            }
            let stored = fs::read(&path).unwrap();
            assert_eq!(verify(&stored), Ok(Encoding::Protobuf), "{path:?}");
            let object = decode(b"", &stored, &Keyring::default()).unwrap();
            assert_eq!(object.coverage, Coverage::Whole, "{path:?}");
            assert!(object.json == expected, "{path:?} differs from the JSON beside it");
            compared += 1;
        }
        println!("{version}: {compared} kinds");
        assert!(compared > 100);
    }
}

#[test]
fn damaged_objects_are_noticed_and_never_panic() {
    if !has_go("damaged_objects_are_noticed_and_never_panic") {
        return;
    }
    let path = samples("v0.34.13").into_iter().find(|path| path.ends_with("core.v1.Service.pb")).unwrap();
    let stored = fs::read(path).unwrap();
    // The envelope ends in two empty fields that nothing needs.
    for length in 4..stored.len() - 4 {
        assert!(verify(&stored[..length]).is_err(), "cut to {length} bytes");
    }
    let mut noticed = 0;
    for offset in 4..stored.len() {
        for flip in [0x01, 0x80, 0xff] {
            let mut damaged = stored.clone();
            damaged[offset] ^= flip;
            let decoded = decode(b"", &damaged, &Keyring::default());
            if verify(&damaged).is_err() {
                assert!(decoded.is_err(), "byte {offset} ^ {flip:#x}");
                noticed += 1;
            }
        }
    }
    assert!(noticed > 100, "{noticed}");
}
