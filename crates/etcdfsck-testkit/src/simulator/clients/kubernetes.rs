//! Writes as the API server does: each one a transaction guarded by the key's last revision.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Session, put_request};
use crate::encode;
use crate::simulator::history::Change;
use crate::simulator::value::Value;

const LASTING_KINDS: [&str; 4] = ["configmaps", "secrets", "deployments", "serviceaccounts"];
/// In these first steps a cluster is being set up, and most writes create objects that then stay.
const SETUP_STEPS: usize = 450;

pub fn create_namespaces(session: &mut Session<'_>) -> Result<()> {
    for name in ["default", "kube-system", "kube-public"] {
        put(session, format!("/registry/namespaces/{name}"), 400, 0)?;
    }
    Ok(())
}

pub fn act(session: &mut Session<'_>) -> Result<()> {
    if session.history.steps.len() < SETUP_STEPS && session.rng.u8(0..10) < 7 {
        return create_lasting(session);
    }
    match session.rng.u8(0..100) {
        0..48 => {
            let key = format!("/registry/leases/kube-node-lease/node-{}", session.rng.u8(0..10));
            put(session, key, 300, 0)
        }
        48..68 => emit_event(session),
        68..90 => churn_pods(session),
        90..95 => create_lasting(session),
        _ => edit_lasting(session),
    }
}

fn create_lasting(session: &mut Session<'_>) -> Result<()> {
    let kind = LASTING_KINDS[session.rng.usize(0..LASTING_KINDS.len())];
    let size = match session.rng.u8(0..100) {
        0..55 => 300,
        55..90 => 1200,
        90..97 => 5000,
        _ => 10 << 10,
    };
    let key = new_key(session, kind);
    put(session, key, size, 0)
}

fn edit_lasting(session: &mut Session<'_>) -> Result<()> {
    let kind = LASTING_KINDS[session.rng.usize(0..LASTING_KINDS.len())];
    match session.pick_live(&format!("/registry/{kind}/")) {
        Ok(key) if session.rng.bool() => delete(session, key),
        Ok(key) => put(session, key, 1200, 0),
        Err(_) => create_lasting(session),
    }
}

fn churn_pods(session: &mut Session<'_>) -> Result<()> {
    if session.history.live("/registry/pods/").len() < 30 || session.rng.u8(0..4) == 0 {
        let key = new_key(session, "pods");
        return put(session, key, 2000, 0);
    }
    let key = session.pick_live("/registry/pods/")?;
    if session.rng.u8(0..3) == 0 { delete(session, key) } else { put(session, key, 2000, 0) }
}

/// Events share the newest lease, and go when it does.
fn emit_event(session: &mut Session<'_>) -> Result<()> {
    let leases = session.leases();
    let lease = match leases.last() {
        Some(&newest) if session.rng.u8(0..10) > 0 => newest,
        _ => session.grant()?,
    };
    let key = new_key(session, "events");
    put(session, key, 500, lease)?;
    if leases.len() > 5 { session.revoke(leases[0]) } else { Ok(()) }
}

/// Named after the step, so that another history has other values under some of the same names.
fn new_key(session: &mut Session<'_>, kind: &str) -> String {
    format!("/registry/{kind}/team-{}/object-{}", session.rng.u8(0..3), session.history.steps.len())
}

fn put(session: &mut Session<'_>, key: String, size: usize, lease: i64) -> Result<()> {
    if session.rng.u8(0..25) == 0 {
        let loser = json!({"request_put": put_request(&key, Value::random(session.rng, size), lease)});
        conflict(session, &key, &loser)?;
    }
    let value = Value::random(session.rng, size);
    let operation = json!({"request_put": put_request(&key, value, lease)});
    commit(session, &key.clone(), &operation, Change::Put { key, value, lease })
}

fn delete(session: &mut Session<'_>, key: String) -> Result<()> {
    let operation = json!({"request_delete_range": {"key": encode(&key)}});
    if session.rng.u8(0..10) == 0 {
        conflict(session, &key, &operation)?;
        // The loser may give up, which leaves a delete in the log that never happened.
        if session.rng.bool() {
            return Ok(());
        }
    }
    commit(session, &key.clone(), &operation, Change::Delete { key })
}

fn commit(session: &mut Session<'_>, key: &str, operation: &serde_json::Value, change: Change) -> Result<()> {
    let revision = session.history.row(key).map_or(0, |row| row.stamps.mod_revision);
    let reply = session.send("kv/txn", &guarded(key, revision, operation), vec![change])?;
    ensure!(reply["succeeded"] == true, "{key} is not at revision {revision}");
    Ok(())
}

/// A write from a stale cache: it is logged, and has no effect.
fn conflict(session: &mut Session<'_>, key: &str, operation: &serde_json::Value) -> Result<()> {
    let Some(row) = session.history.row(key) else { return Ok(()) };
    session.client.call("kv/txn", &guarded(key, row.stamps.mod_revision - 1, operation)).map(drop)
}

fn guarded(key: &str, revision: i64, operation: &serde_json::Value) -> serde_json::Value {
    json!({
        "compare": [{"key": encode(key), "target": "MOD", "mod_revision": revision}],
        "success": [operation],
        "failure": [{"request_range": {"key": encode(key)}}],
    })
}
