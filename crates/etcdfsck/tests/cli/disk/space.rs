use std::os::unix::fs::MetadataExt;

use etcdfsck_testkit::fixtures::Fixture;
use etcdfsck_testkit::{Damage, Member, Result, Series, files, scratch};
use serde_json::Value;

use crate::{etcdfsck, etcdfsck_json};

fn names(ranking: &Value) -> Vec<&str> {
    ranking["top"].as_array().unwrap().iter().map(|group| group["name"].as_str().unwrap()).collect()
}

#[test]
fn it_finds_what_fills_a_kubernetes_store_and_foretells_what_is_freed() -> Result<()> {
    if !Series::V3_6.available() {
        return Ok(());
    }
    let root = scratch()?;
    let data = root.path().join("data");
    let server = Member::new(Series::V3_6, &data)?.start()?;
    let client = server.client();
    client.put("/registry/namespaces/default", "{}")?;
    client.put("/registry/secrets/shop/big\x1b[2J", "secret-value".repeat(10_000))?;
    client.put("/registry/a.test/widgets/shop/w", "w".repeat(1000))?;
    for _ in 0..30 {
        client.put("/registry/leases/kube-system/busy", "x".repeat(10_000))?;
    }
    server.client().save_backup(&data.join("member/snap/db.bak"))?;
    server.client().save_backup(&data.join("member/snap/db.old"))?;
    server.stop()?;

    let report = etcdfsck_json!("space", data, "--quota-backend-bytes", "100000").exits(0).json();
    let number = |value: &Value| value.as_u64().unwrap();
    let parts = &report["parts"];
    assert!(
        (131_000..132_000).contains(&number(&parts["live"])) && (290_000..293_000).contains(&number(&parts["history"]))
    );
    let pages: u64 = ["live", "history", "overhead", "free_pages"].iter().map(|part| number(&parts[part])).sum();
    assert_eq!(report["backend_size"], pages);
    assert_eq!(report["quota_left"], 100_000 - i64::try_from(pages)?);
    assert_eq!(names(&report["kinds"]), ["leases", "secrets", "widgets.a.test", "namespaces"]);
    assert_eq!(names(&report["namespaces"]), ["kube-system", "shop", ""]);
    assert_eq!(names(&report["prefixes"])[0], "/registry/leases/");
    assert_eq!(report["largest"][0]["key"], "/registry/secrets/shop/big\x1b[2J");
    assert!(
        report["most_rewritten"][0]["key"] == "/registry/leases/kube-system/busy"
            && report["most_rewritten"][0]["rows"] == 30
    );

    let text = etcdfsck!("space", data).exits(0).says("█").says("big\\x1b[2J").stdout;
    assert!(!text.contains('\x1b') && !text.contains("secret-value"));

    let stray = data.join("member/snap/db.bak").metadata()?.blocks() * 512;
    assert!(parts["strays"] == 2 * stray && report["prune_frees"] == stray);
    etcdfsck!("shrink", data, "--apply", "--no-undo").exits(0);
    assert_eq!(report["shrink"]["size_after"], files::db(&data).metadata()?.len());
    Ok(())
}

#[test]
fn it_reads_backups_changes_nothing_and_owns_up_to_damage() -> Result<()> {
    for series in Series::ALL {
        let fixture = Fixture::purged_log(series)?;
        let before = files::strict_fingerprint(&fixture.beside(""))?;
        for path in [&fixture.data_dir, &fixture.backup] {
            assert_eq!(etcdfsck_json!("space", path).exits(0).json()["keys"]["keys"], fixture.served.keys.len());
        }
        assert_eq!(files::strict_fingerprint(&fixture.beside(""))?, before);
        Damage::DbZeroLeaf.apply(&fixture.data_dir, 1)?;
        etcdfsck!("space", fixture.data_dir).exits(1).says("Part of the db is damaged");
    }
    Ok(())
}
