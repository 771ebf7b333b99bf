//! Writes as other software does: unguarded, to few keys, often the same value again, with some users and roles.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;

use super::{Session, put_request};
use crate::encode;
use crate::simulator::history::{Change, Record};
use crate::simulator::value::Value;

const PREFIXES: [&str; 3] = ["/app/", "/config/", "/jobs/"];
const KEYS_PER_PREFIX: u32 = 50;

pub fn act(session: &mut Session<'_>) -> Result<()> {
    match session.rng.u8(0..100) {
        0..68 => {
            let key = some_key(session);
            let (request, change) = prepare_put(session, key);
            session.send("kv/put", &request, vec![change]).map(drop)
        }
        68..80 => transact(session),
        80..87 => {
            let key = some_key(session);
            let changes = deletion(session, &key).into_iter().collect();
            session.send("kv/deleterange", &json!({"key": encode(key)}), changes).map(drop)
        }
        87..90 => delete_range(session),
        90..96 => match session.leases()[..] {
            [oldest, _, _, _, ..] => session.revoke(oldest),
            _ => session.grant().map(drop),
        },
        _ => administer(session),
    }
}

/// Low numbers are hot, and high ones hardly ever change.
fn some_key(session: &mut Session<'_>) -> String {
    let prefix = PREFIXES[session.rng.usize(0..PREFIXES.len())];
    let bound = session.rng.u32(0..KEYS_PER_PREFIX);
    format!("{prefix}{:03}", session.rng.u32(0..=bound))
}

fn prepare_put(session: &mut Session<'_>, key: String) -> (serde_json::Value, Change) {
    let donor = if session.rng.bool() { key.clone() } else { some_key(session) };
    let value = match (session.rng.u8(0..100), session.history.row(&donor)) {
        (0..25, Some(row)) => row.value,
        (0..85, _) => Value::random(session.rng, 250),
        (85..98, _) => Value::random(session.rng, 1500),
        _ => Value::random(session.rng, 10 << 10),
    };
    let leases = if session.rng.u8(0..8) == 0 { session.leases() } else { Vec::new() };
    let lease = session.rng.choice(leases).unwrap_or(0);
    (put_request(&key, value, lease), Change::Put { key, value, lease })
}

fn deletion(session: &Session<'_>, key: &str) -> Option<Change> {
    session.history.row(key).map(|_| Change::Delete { key: key.to_owned() })
}

fn transact(session: &mut Session<'_>) -> Result<()> {
    let keys: BTreeSet<_> = (0..session.rng.u8(2..6)).map(|_| some_key(session)).collect();
    let (mut operations, mut changes) = (Vec::new(), Vec::new());
    for key in keys {
        if session.rng.u8(0..5) == 0 {
            operations.push(json!({"request_delete_range": {"key": encode(&key)}}));
            changes.extend(deletion(session, &key));
        } else {
            let (request, change) = prepare_put(session, key);
            operations.push(json!({"request_put": request}));
            changes.push(change);
        }
    }
    session.send("kv/txn", &json!({"success": operations}), changes).map(drop)
}

fn delete_range(session: &mut Session<'_>) -> Result<()> {
    let prefix = PREFIXES[session.rng.usize(0..PREFIXES.len())];
    let number = session.rng.u32(0..KEYS_PER_PREFIX);
    let (first, end) = (format!("{prefix}{number:03}"), format!("{prefix}{:03}", number + session.rng.u32(2..7)));
    let mut changes = Vec::new();
    for key in session.history.live(prefix) {
        if (first.as_str()..end.as_str()).contains(&key) {
            changes.push(Change::Delete { key: key.to_owned() });
        }
    }
    session.send("kv/deleterange", &json!({"key": encode(first), "range_end": encode(end)}), changes).map(drop)
}

/// Takes one of a few accounts a step further: a role, its range, a user, the user's role, and no user again.
fn administer(session: &mut Session<'_>) -> Result<()> {
    let name = format!("account-{}", session.rng.u8(0..6));
    let (role, user) = (Record::Role(name.clone()), Record::User(name.clone()));
    let content = |record| session.history.records.get(record).and_then(|timeline| timeline.now()).map(String::as_str);
    let set = |record: &Record, content: &str| Change::Set { record: record.clone(), content: content.to_owned() };
    let (rpc, request, change) = match (content(&role), content(&user)) {
        (None, _) => ("auth/role/add", json!({"name": name}), set(&role, "")),
        (Some(""), _) => {
            let range = json!({"permType": "READWRITE", "key": encode("/app/"), "range_end": encode("/app0")});
            ("auth/role/grant", json!({"name": name, "perm": range}), set(&role, "readwrite /app/ /app0"))
        }
        (_, None) => ("auth/user/add", json!({"name": name, "password": "made-up"}), set(&user, "")),
        (_, Some("")) => ("auth/user/grant", json!({"user": name, "role": name}), set(&user, &name)),
        _ => ("auth/user/delete", json!({"name": name}), Change::Remove { record: user.clone() }),
    };
    session.send(rpc, &request, vec![change]).map(drop)
}
