//! Two copies are mixed only if they are shown to be one history.

mod mark;

use etcdfsck_testkit::{Client, Result};

/// Puts `/PREFIX/0` and so on, one revision each.
fn put_many(client: &Client, prefix: &str, keys: usize, value: &str) -> Result<()> {
    (0..keys).try_for_each(|key| client.put(format!("/{prefix}/{key}"), value).map(drop))
}
