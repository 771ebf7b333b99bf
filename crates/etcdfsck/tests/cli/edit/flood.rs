//! A flood of Kubernetes objects has three members over their quota.

use std::collections::BTreeSet;

use anyhow::Context;
use etcdfsck_testkit::{Alarm, ApiServer, Client, Cluster, Result, Series, for_each_case, scratch, wait_until};
use serde_json::{Value, json};

use super::{deleted_keys, dirs, go_on_together, is_sweep, plan_on, served_by, some_series};
use crate::run::key_of;
use crate::{etcdfsck, etcdfsck_json};

const PER_TRANSACTION: usize = 125;
const PREFIX: &str = "/registry/configmaps/flood/";
const FIRST: &str = "made-000000";

fn config_map(namespace: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"of": namespace}})
}

/// Writes a few objects, and gives the stored form of the one that the flood repeats.
fn seed(client: &Client, kubernetes: Option<&ApiServer>) -> Result<Vec<u8>> {
    let (first, kept) = (config_map("flood", FIRST), config_map("flood-control", "settings"));
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    if let Some(kubernetes) = kubernetes {
        kubernetes.apply(&[namespace("flood"), namespace("flood-control"), first, kept])?;
    } else {
        client.put("/registry/namespaces/default", namespace("default").to_string())?;
        client.put("/registry/configmaps/flood-control/settings", kept.to_string())?;
        client.put(format!("{PREFIX}{FIRST}"), first.to_string())?;
    }
    Ok(client.get(format!("{PREFIX}{FIRST}"))?.context("the object is not stored")?.value)
}

fn flood(client: &Client, template: &[u8], numbers: std::ops::Range<usize>) -> Result<()> {
    let at = template.windows(FIRST.len()).position(|window| window == FIRST.as_bytes()).context("no name")?;
    let object = |number: usize| {
        let name = format!("made-{number:06}");
        (format!("{PREFIX}{name}"), [&template[..at], name.as_bytes(), &template[at + name.len()..]].concat())
    };
    for start in numbers.step_by(PER_TRANSACTION) {
        client.put_all((start..start + PER_TRANSACTION).map(object))?;
    }
    Ok(())
}

#[test]
fn three_start_equal_after_a_delete_of_50000_objects() -> Result<()> {
    for_each_case(&some_series(&[Series::V3_5, Series::V3_6, Series::V3_7], Series::V3_5), |&series| {
        let root = scratch()?;
        // Elections must not time out while a loaded machine digests the flood.
        let mut cluster = Cluster::new(series, root.path(), 3, &["--snapshot-count=100", "--election-timeout=3000"])?;
        cluster.start_all()?;
        let is_full = series == Series::V3_6 || is_sweep();
        let objects = if is_full { 50_000 } else { 2_000 };
        // It runs throughout, so its watch cache has to learn of the edit too.
        let has_api_server = is_full && ApiServer::available();
        let kubernetes = has_api_server.then(|| ApiServer::start(cluster.client(0), &[])).transpose()?;
        let template = seed(cluster.client(0), kubernetes.as_ref())?;
        let is_kept = |key: &[u8]| !key.starts_with(PREFIX.as_bytes());
        let kept: Vec<_> = cluster.client(0).keys_at(0)?.into_iter().filter(|row| is_kept(&row.key)).collect();

        flood(cluster.client(0), &template, 0..objects / 2)?;
        cluster.stop(2)?;
        flood(cluster.client(cluster.leader()?), &template, objects / 2..objects)?;
        // No quota would be reached by exactly the last object, so it is set now.
        for member in &mut cluster.members {
            member.flags.push(format!("--quota-backend-bytes={}", objects * 100));
        }
        cluster.stop(1)?;
        cluster.start(&[1])?;
        wait_until("etcd raises NOSPACE", || {
            assert!(cluster.client(1).probe_write().is_err());
            Ok(cluster.client(0).alarms().is_ok_and(|all| all.iter().any(|(_, alarm)| *alarm == Alarm::NoSpace)))
        })?;
        cluster.stop_all()?;

        let (dirs, plan) = (dirs(&cluster), root.path().join("plan"));
        let found = etcdfsck_json!("space", dirs[0]).exits(0).json()["flood"].take();
        assert_eq!((key_of(&found), &found["keys"]), (PREFIX.into(), &json!(objects)));
        let planned = plan_on(&dirs, &["--delete-prefix", PREFIX], &plan).exits(0).json();
        let all: BTreeSet<_> = (0..objects).map(|number| format!("{PREFIX}made-{number:06}").into_bytes()).collect();
        assert!(deleted_keys(&planned) == all);
        for dir in &dirs {
            etcdfsck!("edit", dir, "--plan", plan, "--apply", "--accept-loss").exits(0).says("Clear the NOSPACE alarm");
        }

        cluster.start_all()?;
        if let Some(kubernetes) = kubernetes {
            for path in ["/api/v1/configmaps?resourceVersion=0", "/api/v1/configmaps"] {
                wait_until("the API server lists the rest", || {
                    let listed = kubernetes.kubectl(&["get", "--raw", path]).unwrap_or_default();
                    Ok(listed.contains("flood-control") && !listed.contains("made-0"))
                })?;
            }
            kubernetes.apply(&[config_map("default", "afterwards")])?;
        } else {
            assert_eq!(planned["edit"]["revision"], cluster.client(2).revision()?);
        }
        let served = served_by(&cluster, &[0, 1, 2])?;
        assert!(served.keys.iter().all(|row| is_kept(&row.key)));
        for row in &kept {
            assert_eq!(served.key(&row.key), Some(row));
        }
        go_on_together(&mut cluster)
    })
}
