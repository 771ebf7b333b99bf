//! One member described in each kind of file. These need no server.

use std::fs;

use etcdfsck_testkit::Result;
use etcdfsck_testkit::fixtures::sample;

use crate::{etcdfsck, etcdfsck_json};

const URLS: [(&str, &str); 3] = [
    ("listen-peer-urls", "http://127.0.0.1:26012"),
    ("listen-client-urls", "http://127.0.0.1:26011"),
    ("advertise-client-urls", "http://127.0.0.1:26011"),
];

#[test]
fn every_kind_of_file_leads_to_the_same_directory_and_finding() -> Result<()> {
    let unpacked = sample("openshift3")?;
    let tree = unpacked.path().join("openshift3");
    let original = etcdfsck_json!("check", "--config", tree.join("etc/etcd/etcd.conf")).exits(0);
    assert_eq!(original.target()["path"], tree.join("var/lib/etcd").to_str().unwrap());
    assert!(original.findings().iter().all(|finding| !finding["code"].as_str().unwrap().starts_with("config")));

    let each = |line: fn(&str, &str) -> String| URLS.map(|(flag, url)| line(flag, url)).concat();
    let variables = each(|flag, url| format!("export ETCD_{}='{url}'\n", flag.to_uppercase().replace('-', "_")));
    let files = [
        format!("# for a shell\nexport ETCD_NAME=\"other\"\nETCD_DATA_DIR=/var/lib/etcd\n{variables}"),
        format!("data-dir: /var/lib/etcd\nname: other\n{}", each(|flag, url| format!("{flag}: {url}\n"))),
        format!(
            "[Service]\nExecStart=/usr/bin/etcd --name other \\\n --data-dir=/var/lib/etcd{}",
            each(|flag, url| format!(" \\\n --{flag} {url}"))
        ),
        format!(
            "kind: Pod\nspec: {{volumes: [{{name: v, hostPath: {{path: /var/lib}}}}], containers: [{{command: [etcd, \
             --name=other, {}--data-dir=/mnt/etcd], volumeMounts: [{{name: v, mountPath: /mnt}}]}}]}}\n",
            each(|flag, url| format!("'--{flag}={url}', "))
        ),
    ];
    let file = tree.join("etc/etcd/another");
    for text in files {
        fs::write(&file, &text)?;
        let run = etcdfsck_json!("check", "--config", file).exits(0);
        assert_eq!(run.target()["path"], original.target()["path"], "{text}");
        let findings = run.findings();
        let of_config: Vec<_> = findings.iter().filter(|finding| finding["file"] == file.to_str().unwrap()).collect();
        assert!(matches!(of_config[..], [only] if only["code"] == "config-name" && only["line"] == 2), "{text}\n{run}");
    }

    fs::write(&file, "ETCD_NAME=master-1\nETCD_DATA_DIR=\"/var/lib/etcd\n")?;
    etcdfsck!("check", "--config", file).exits(2).says("another:2: the \" quote is not closed");
    fs::write(&file, "ETCD_DATA_DIR=$VOLUME/etcd\n")?;
    etcdfsck!("check", "--config", file).exits(2).says("name the directory too");
    etcdfsck!("check", tree.join("var/lib/etcd"), "--config", file).exits(0);
    Ok(())
}
