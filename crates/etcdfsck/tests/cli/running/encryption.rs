//! "Will the API server start on this?" A real API server, given the same configuration, is the judge.

use std::fs;

use etcdfsck_testkit::{ApiServer, Member, Result, Series, encode, scratch};
use serde_json::{Value, json};

use crate::{etcdfsck, etcdfsck_json};

fn aescbc(name: &str, letter: &str) -> Value {
    json!({"aescbc": {"keys": [{"name": name, "secret": encode(letter.repeat(32))}]}})
}

fn rule(resource: &str, providers: &[Value]) -> Value {
    json!({"resources": [resource], "providers": providers})
}

#[test]
fn the_headline_says_what_the_api_server_cannot_read() -> Result<()> {
    if !ApiServer::available() || !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let config = |name: &str, rules: &[Value]| -> Result<_> {
        let document =
            json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": rules});
        fs::write(root.path().join(name), document.to_string())?;
        Ok(root.path().join(name))
    };
    let flag = |file: &std::path::Path| format!("--encryption-provider-config={}", file.display());
    let (key, plain) = (aescbc("key1", "a"), json!({"identity": {}}));
    let right = config("right", &[rule("secrets", std::slice::from_ref(&key))])?;
    let etcd = Member::new(Series::V3_6, root.path().join("data"))?.start()?;
    let api = ApiServer::start(etcd.client(), &[&flag(&right)])?;
    for name in ["one", "two"] {
        api.kubectl(&["create", "secret", "generic", name, "--from-literal=password=planted-password"])?;
    }
    api.apply(&[
        json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "web", "namespace": "default"},
        "template": {"spec": {"containers": [{"name": "web", "image": "example.test/web"}]}}}),
    ])?;
    drop(api);
    let (store, cache) = (root.path().join("store"), root.path().join("cache"));
    fs::create_dir(&store)?;
    let backup = store.join("snapshot.db");
    etcd.client().save_backup(&backup)?;

    let both = [rule("secrets", std::slice::from_ref(&key)), rule("podtemplates", std::slice::from_ref(&key))];
    let no_identity = config("no-identity", &both)?;
    for (file, unreadable) in [
        (right.clone(), 0),
        (config("rotated", &[rule("secrets", &[aescbc("key2", "b"), key.clone()])])?, 0),
        (config("everything", &[rule("*.*", &[key.clone(), plain.clone()])])?, 0),
        (config("dropped", &[rule("secrets", &[aescbc("key2", "b"), plain.clone()])])?, 2),
        (config("changed", &[rule("secrets", &[aescbc("key1", "b")])])?, 2),
        (config("elsewhere", &[rule("configmaps", &[key.clone(), plain.clone()])])?, 2),
        (no_identity.clone(), 1),
    ] {
        let status = i32::from(unreadable > 0);
        let run = etcdfsck_json!("check", backup, "--encryption-config", file).exits(status);
        assert!(run.target()["kubernetes"]["unreadable"] == unreadable && run.target()["restart"] == "starts", "{run}");
        assert!(!run.stdout.contains("planted-password"));
        let shown = etcdfsck!("check", etcd.member().data_dir, "--live", "--encryption-config", file).exits(status);
        let headline = shown.stdout.lines().next().unwrap();
        assert!(
            headline.contains("no damage found") && headline.contains("CANNOT READ") == (unreadable > 0),
            "{shown}"
        );
        // One cache serves all, and must not answer for another configuration.
        let audited = etcdfsck!("audit", store, "--cache", cache, "--encryption-config", file).exits(status);
        assert_eq!(audited.stdout.lines().next().unwrap().contains("API server"), unreadable > 0, "{audited}");
    }

    let api = ApiServer::start(etcd.client(), &[&flag(&no_identity)])?;
    api.kubectl(&["get", "secret", "one"])?;
    assert!(api.kubectl(&["get", "podtemplate", "web"]).is_err());
    Ok(())
}

#[test]
fn what_only_a_key_service_can_decrypt_is_counted_as_not_tried() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let etcd = Member::new(Series::V3_6, root.path().join("data"))?.start()?;
    let value = [b"k8s:enc:kms:v1:vault:".as_slice(), &[0, 32], &[7; 32], &[9; 48]].concat();
    etcd.client().put("/registry/secrets/shop/login", value)?;
    for (service, status, field) in [("vault", 0, "untried"), ("other", 1, "unreadable")] {
        let file = root.path().join(service);
        fs::write(&file, json!({"resources": [rule("secrets", &[json!({"kms": {"name": service}})])]}).to_string())?;
        let run = etcdfsck_json!("check", etcd.client().url(), "--encryption-config", file).exits(status);
        assert_eq!(run.target()["kubernetes"][field], 1, "{run}");
    }
    Ok(())
}
