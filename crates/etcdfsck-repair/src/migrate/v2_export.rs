//! The file that keeps v2 keys when an upgrade drops them.

use std::path::Path;

use etcdfsck_check::words::{count, shell_path};
use etcdfsck_model::cluster::V2Store;
use serde_json::json;

use crate::files::with_suffix;
use crate::layout::Place;
use crate::loss::{Loss, LossKind, LostKey};
use crate::plan::Plan;

const FORMAT: u32 = 1;

/// Empty directories, and the mark that v2 auth is off, are no loss and need no file.
pub(super) fn drop_and_save(store: V2Store, raft_index: u64, beside: &Path, plan: &mut Plan<'_>) {
    let keys = store.keys().map(
        |(key, node)| json!({"key": key, "value": node.value, "expires": node.expires.map(|time| time.to_string())}),
    );
    let auth = store.nodes.iter().filter(|(path, _)| path.starts_with("/2/"));
    let auth = auth.filter_map(|(path, node)| Some(json!({"path": path, "value": node.value.as_ref()?})));
    let (keys, auth): (Vec<_>, Vec<_>) = (keys.collect(), auth.collect());
    if (keys.is_empty() && auth.is_empty()) || !store.has_custom_content() {
        return;
    }
    let what = match auth.len() {
        0 => count(keys.len(), "v2 key"),
        records => format!("{} and {}", count(keys.len(), "v2 key"), count(records, "v2 auth record")),
    };
    // The index keeps a later run from writing over this one's file.
    let path = with_suffix(beside, &format!(".{raft_index}.v2-keys"));
    let document = json!({"kind": "etcdfsck v2 keys", "format": FORMAT, "keys": keys, "auth": auth});
    plan.step(format!("Save {what} as JSON in {}.", shell_path(&path)));
    plan.put_bytes(Place::Other(path), format!("{document:#}\n").into_bytes());
    let keys = store.keys().map(|(key, _)| LostKey::new(key.as_bytes(), None));
    plan.losses.push(Loss::new(LossKind::V2Keys, format!("etcd will no longer serve {what}.")).with_keys(keys));
}
