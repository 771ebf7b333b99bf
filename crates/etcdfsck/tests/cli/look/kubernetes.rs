//! Against a real kube-apiserver. Starting one is dear, so one story covers decoding and undeleting.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use etcdfsck_testkit::{ApiServer, Member, Result, Series, encode, files, fixtures, scratch};
use serde_json::{Value, json};

use super::{items, text};
use crate::{etcdfsck, etcdfsck_json};

pub(super) const DOOMED: &str = "deployments,services,configmaps,secrets,widgets,jobs,replicasets";

/// Text that YAML readers take for something else unless it is quoted with care.
#[rustfmt::skip]
const AWKWARD: [&str; 40] = [
    "", " ", "y", "N", "yes", "Off", "null", "~", "0755", "0o7", "0x1F", "0b1", "1_000", "1e3", "+1", ".5", ".inf", "1:30",
    "2001-12-14", "2001-12-14T21:59:43Z", "<<", "=", "- a", "a: b", "a #b", "*a", "!a", "---", "'\"\\", " lead\nline",
    "two\n\n", "\n", "tab\t\nend ", "a\r\nb", "\u{1b}[2J\n\0", "a\u{85}b\n", "a\u{2028}b\n", "\u{feff}a", "\u{9b}\u{7f}", "é😀",
];

pub(super) fn encryption_config(secret: &str) -> String {
    let resource = |resource: &str, provider: &str, length: usize| {
        let keys = json!({"keys": [{"name": "key1", "secret": encode(&secret[..length])}]});
        json!({"resources": [resource], "providers": [{provider: keys}, {"identity": {}}]})
    };
    let resources = [
        resource("secrets", "aescbc", 32),
        resource("endpoints", "aescbc", 16),
        resource("serviceaccounts", "aesgcm", 32),
        resource("jobs.batch", "aesgcm", 24),
        resource("podtemplates", "secretbox", 32),
    ];
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
        .to_string()
}

fn object(api_version: &str, kind: &str, namespace: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"] = json!({"name": "web", "namespace": namespace, "labels": {"tier": "1"}});
    body
}

fn widget(namespace: &str) -> Value {
    let spec = json!({"sizes": [1, -2, 1.5, 0.1, 9_007_199_254_740_993_i64], "on": true, "words": AWKWARD.as_slice()});
    object("example.test/v1", "Widget", namespace, json!({"spec": spec}))
}

/// Stored in another version than it is served in.
fn definition() -> Value {
    let version = |name: &str, storage: bool| {
        json!({"name": name, "served": true, "storage": storage, "subresources": {"status": {}},
       "schema": {"openAPIV3Schema": {"type": "object", "properties": {"size": {"type": "string"}}}},
       "selectableFields": [{"jsonPath": ".size"}],
       "additionalPrinterColumns": [{"name": name, "type": "string", "jsonPath": ".size"}]})
    };
    let spec = json!({"group": "example.test", "scope": "Cluster", "names": {"plural": "gadgets", "kind": "Gadget"},
                  "versions": [version("v1", true), version("v2", false)]});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
       "metadata": {"name": "gadgets.example.test"}, "spec": spec})
}

pub(super) fn shop() -> Vec<Value> {
    let containers = json!([{"name": "web", "image": "example.test/web:1"}]);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}});
    let workload = json!({"spec": {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template}});
    let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": containers}}}});
    let mut texts: BTreeMap<_, _> =
        AWKWARD.iter().enumerate().map(|(number, text)| (number.to_string(), *text)).collect();
    texts.extend(["y", "no", "null", "1e3"].map(|name| (name.to_owned(), "an awkward name")));
    let mut owned = object("apps/v1", "ReplicaSet", "shop", workload.clone());
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "1", "controller": true}]);
    vec![
        object("apps/v1", "Deployment", "shop", workload),
        object(
            "v1",
            "Service",
            "shop",
            json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "targetPort": "web"}]}}),
        ),
        object("v1", "ConfigMap", "shop", json!({"data": texts, "binaryData": {"blob": encode([0, 255]), "none": ""}})),
        object("v1", "Secret", "shop", json!({"stringData": {"password": "made-up-hunter2"}})),
        object("batch/v1", "Job", "shop", job),
        widget("shop"),
        owned,
    ]
}

fn list(api: &ApiServer, resources: &str, flags: &[&str]) -> Result<Vec<Value>> {
    let mut list: Value = serde_json::from_str(&api.kubectl(&[&["get", resources, "--output=json"], flags].concat())?)?;
    Ok(serde_json::from_value(list["items"].take())?)
}

/// The objects of the namespace by kind, without what a new object cannot share with an old one.
pub(super) fn content_of_shop(api: &ApiServer) -> Result<BTreeMap<String, Value>> {
    let mut content = BTreeMap::new();
    for item in list(api, DOOMED, &["--namespace=shop"])? {
        let mut item: Value = serde_json::from_str(&item.to_string().replace(text(&item["metadata"]["uid"]), "UID"))?;
        let metadata = item["metadata"].as_object_mut().unwrap();
        metadata.retain(|name, _| matches!(name.as_str(), "name" | "namespace" | "labels"));
        content.insert(text(&item["kind"]).to_owned(), item);
    }
    Ok(content)
}

#[test]
fn an_emptied_namespace_comes_back_and_every_kind_decodes_as_the_api_server_does() -> Result<()> {
    if !Series::V3_6.available() || !ApiServer::available() {
        return Ok(());
    }
    let scratch = scratch()?;
    let path = |name: &str| scratch.path().join(name);
    let (config, out) = (path("encryption.json"), path("out"));
    fs::write(&config, encryption_config("made-up-key-of-thirty-two-bytes!"))?;
    fs::write(path("kept.yaml"), include_str!("kept.yaml"))?;
    let encrypt = format!("--encryption-provider-config={}", config.display());
    let member = Member::new(Series::V3_6, path("data"))?;

    let etcd = member.start()?;
    let api = ApiServer::start(etcd.client(), &[&encrypt])?;
    etcd.client().fill_segment()?;
    api.kubectl(&["create", "--validate=false", "--filename", path("kept.yaml").to_str().unwrap()])?;
    api.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "crd/widgets.example.test"])?;
    let objects =
        [shop(), vec![definition(), widget("default"), object("v1", "Secret", "default", json!({}))]].concat();
    fs::write(path("shop.json"), json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())?;
    api.kubectl(&["create", "--validate=false", "--filename", path("shop.json").to_str().unwrap()])?;
    api.kubectl(&["scale", "--namespace=shop", "deployment/web", "--replicas=5"])?;
    let mut before = content_of_shop(&api)?;
    api.kubectl(&["delete", DOOMED, "--all", "--namespace=shop", "--wait=false"])?;
    assert_eq!(content_of_shop(&api)?.len(), 0);
    let gadgets = ["get", "crd/gadgets.example.test", "--output=jsonpath={.spec}"];
    let definition_before = api.kubectl(&gadgets)?;
    api.kubectl(&["delete", gadgets[1]])?;
    drop(api);
    etcd.client().compact(etcd.client().put("after", "the deletions")?)?;
    etcd.client().defragment()?;
    etcd.stop()?;
    let db = fs::read(path("data/member/snap/db"))?;
    assert!(!db.windows(19).any(|bytes| bytes == b"deployments/shop/we"), "the backend must have forgotten it");

    etcdfsck!("undelete", member.data_dir, "--namespace", "shop", "--out", path("locked"))
        .exits(1)
        .says("aescbc key \"key1\"");
    let run =
        etcdfsck!("undelete", member.data_dir, "--namespace", "shop", "--out", out, "--encryption-config", config);
    assert!(!run.exits(0).says("/registry/secrets/shop/web").stdout.contains("hunter2"));

    // In production the start of the log is purged, so that the effects of the rest have to be inferred.
    files::sparse_copy(&member.data_dir, &path("purged"))?;
    fs::remove_file(&files::segments(&path("purged"))?[0])?;
    etcdfsck!("undelete", path("purged"), "-n", "shop", "--out", path("inferred"), "--encryption-config", config)
        .exits(0)
        .says("(inferred)");
    assert_eq!(files::fingerprint(&path("inferred"))?, files::fingerprint(&out)?);

    etcdfsck!("undelete", member.data_dir, "/registry/apiextensions.k8s.io/", "--out", path("definition")).exits(0);

    // From here on custom resources are stored as CBOR; the one in the default namespace stays JSON.
    let etcd = member.start()?;
    let api = ApiServer::start(etcd.client(), &[&encrypt, "--feature-gates=CBORServingAndStorage=true"])?;
    let [objects, definitions] =
        [&out, &path("definition")].map(|out| format!("--filename={}/kubernetes", out.display()));
    api.kubectl(&["apply", &objects, &definitions])?;
    api.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", gadgets[1]])?;
    assert_eq!(api.kubectl(&gadgets)?, definition_before);
    assert!(before.remove("ReplicaSet").is_some(), "its controller makes it anew, so it is set aside");
    assert_eq!(fs::read_dir(out.join("kubernetes-generated"))?.count(), 1);
    assert_eq!((before.len(), &before["Deployment"]["spec"]["replicas"]), (6, &json!(5)));
    assert_eq!(content_of_shop(&api)?, before);

    // Component statuses are not stored, the other events are the same objects again, and there are no gadgets.
    let resources = api.kubectl(&["api-resources", "--verbs=list", "--output=name"])?;
    let stored: Vec<_> = resources
        .lines()
        .filter(|name| !["componentstatuses", "events.events.k8s.io", "gadgets.example.test"].contains(name))
        .collect();
    let served = list(&api, &stored.join(","), &["--all-namespaces"])?;
    let with_managers = list(&api, "deployments", &["--all-namespaces", "--show-managed-fields"])?;
    drop(api);
    etcd.stop()?;

    let kinds = assert_decoded_equal(&member.data_dir, &config, &served)?;
    println!("{} objects of {kinds} kinds", served.len());
    assert_eq!(kinds, stored.len(), "kept.yaml lacks a kind");
    let deployment = "/registry/deployments/shop/web";
    let run = etcdfsck_json!("get", member.data_dir, deployment, "--decode", "--show-managed-fields").exits(0);
    assert_eq!(serde_json::from_str::<Value>(&run.stdout)?, with_managers[0]);

    fs::write(path("wrong.json"), encryption_config("another-key-of-thirty-two-bytes!"))?;
    for (resource, provider) in
        [("secrets/shop/web", "aescbc"), ("jobs/shop/web", "aesgcm"), ("podtemplates/default/kept", "secretbox")]
    {
        let key = format!("/registry/{resource}");
        etcdfsck!("get", member.data_dir, key, "--decode").exits(1).says(&format!("{provider} key \"key1\""));
        etcdfsck!("get", member.data_dir, key, "--decode", "--encryption-config", path("wrong.json"))
            .exits(1)
            .says("does not decrypt");
    }
    for (namespace, magic) in [("shop", &b"\xd9\xd9\xf7"[..]), ("default", b"{")] {
        let run = etcdfsck!("get", member.data_dir, format!("/registry/example.test/widgets/{namespace}/web"));
        assert!(run.exits(0).stdout_bytes.starts_with(magic));
    }
    assert_eq!(etcdfsck_json!("check", member.data_dir).exits(0).codes("warning"), [""; 0]);
    Ok(())
}

/// Compares every object through `keys --decode`, and one of each kind through `get --decode`. Counts the kinds.
fn assert_decoded_equal(data_dir: &Path, config: &Path, served: &[Value]) -> Result<usize> {
    let listed = etcdfsck_json!("keys", data_dir, "/registry/", "--decode", "--encryption-config", config).exits(0);
    let listed = items(&listed, "keys");
    let by_uid: BTreeMap<_, _> = listed.iter().map(|row| (text(&row["object"]["metadata"]["uid"]), row)).collect();
    let (mut kinds, mut differences) = (BTreeSet::new(), Vec::new());
    for expected in served {
        let row = by_uid[text(&expected["metadata"]["uid"])];
        if row["object"] != *expected {
            differences.push(format!("decoded {}\n served {expected}", row["object"]));
        } else if kinds.insert(text(&expected["kind"])) {
            let run = etcdfsck_json!("get", data_dir, text(&row["key"]), "--decode", "--encryption-config", config);
            assert_eq!(serde_json::from_str::<Value>(&run.exits(0).stdout)?, *expected);
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(kinds.len())
}

#[test]
fn check_warns_of_objects_that_do_not_decode_and_unknown_types_show_their_metadata() -> Result<()> {
    if !Series::V3_5.available() {
        return Ok(());
    }
    let cluster = fixtures::unpack("corpus/v35-kubernetes.tar.xz")?;
    let dir = cluster.path();
    assert_eq!(etcdfsck_json!("check", dir).exits(0).codes("warning"), [""; 0]);
    let sound = etcdfsck!("get", dir, "/registry/deployments/shop/web").exits(0).stdout_bytes;
    let mut unknown = sound.clone();
    let kind = sound.windows(10).position(|bytes| bytes == b"Deployment").unwrap();
    unknown[kind] = b'R';
    let broken: [(&str, &[u8]); 4] = [
        ("/registry/configmaps/shop/text", b"typed by hand"),
        ("/registry/deployments/shop/cut", &sound[..sound.len() / 2]),
        ("/registry/example.test/widgets/shop/cut", b"{\"kind\": "),
        ("/registry/secrets/shop/short", b"k8s:enc:aescbc:v1:key1:too short"),
    ];
    let fine: [(&str, &[u8]); 3] = [
        ("/registry/reployments/shop/web", &unknown),
        ("/registry/secrets/shop/kms", b"k8s:enc:kms:v2:vault:\x0a\x01a\x12\x01b\x1a\x01c"),
        ("/elsewhere/a/b", b"{not JSON"),
    ];
    let server = Member::new(Series::V3_5, dir)?.start()?;
    server.client().put_all(broken.into_iter().chain(fine))?;
    server.stop()?;

    let findings = etcdfsck_json!("check", dir).exits(0).findings();
    let warned = findings.iter().filter(|finding| finding["code"] == "kube-object-undecodable");
    let warned: Vec<_> = warned.map(|finding| text(&finding["evidence"]["keys"][0]["key"])).collect();
    assert_eq!(warned, broken.map(|(key, _)| key));
    etcdfsck!("get", dir, fine[0].0, "--decode")
        .exits(1)
        .says("name: web")
        .says("only the metadata of apps/v1 Reployment");
    etcdfsck!("get", dir, fine[1].0, "--decode").exits(1).says("kms v2 provider \"vault\"");
    assert_eq!(etcdfsck!("get", dir, fine[2].0, "--decode").exits(0).stdout, "{not JSON\n");
    etcdfsck!("inspect", dir).exits(0).says("aescbc key \"key1\": 1 value");
    Ok(())
}
