//! Keys and leases.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::{Client, decode, encode, items, number, tolerate};

const SEGMENT_BYTES: usize = 64_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyValue {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub key: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub value: Vec<u8>,
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
}

impl Client {
    /// Gives the new revision.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<i64> {
        self.put_leased(key, value, 0)
    }

    pub fn put_leased(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, lease: i64) -> Result<i64> {
        self.revision_after("kv/put", &json!({"key": encode(key), "value": encode(value), "lease": lease.to_string()}))
    }

    /// Puts up to 128 different keys in one transaction.
    pub fn put_all<K: AsRef<[u8]>, V: AsRef<[u8]>>(&self, pairs: impl IntoIterator<Item = (K, V)>) -> Result<i64> {
        let put = |(key, value)| json!({"request_put": {"key": encode(key), "value": encode(value)}});
        self.revision_after("kv/txn", &json!({"success": pairs.into_iter().map(put).collect::<Vec<_>>()}))
    }

    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<i64> {
        self.delete_range(key, "")
    }

    pub fn delete_range(&self, key: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Result<i64> {
        self.revision_after("kv/deleterange", &json!({"key": encode(key), "range_end": encode(end)}))
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<KeyValue>> {
        items(&self.call("kv/range", &json!({"key": encode(key)}))?["kvs"]).next().map(key_value).transpose()
    }

    /// Every live key at `revision` (0 is the current one), in order.
    pub fn keys_at(&self, revision: i64) -> Result<Vec<KeyValue>> {
        let (mut keys, mut start, mut limit) = (Vec::<KeyValue>::new(), vec![0], 512);
        loop {
            let request =
                json!({"key": encode(&start), "range_end": encode([0]), "limit": limit, "revision": revision});
            let page = match self.call("kv/range", &request) {
                // The gateway of old series cannot pass on more than 4 MiB.
                Err(error) if limit > 1 && format!("{error:#}").contains("larger than max") => {
                    limit /= 2;
                    continue;
                }
                page => page?,
            };
            for row in items(&page["kvs"]) {
                keys.push(key_value(row)?);
            }
            let Some(last) = keys.last().filter(|_| page["more"] == true) else { return Ok(keys) };
            ensure!(last.key >= start, "etcd serves keys out of order");
            start = [last.key.as_slice(), &[0]].concat();
        }
    }

    /// The current revision, by a linearizable read.
    pub fn revision(&self) -> Result<i64> {
        self.revision_after("kv/range", &json!({"key": encode([0])}))
    }

    /// Compacts, and returns when the old rows are gone.
    pub fn compact(&self, revision: i64) -> Result<()> {
        self.call("kv/compaction", &json!({"revision": revision, "physical": true})).map(drop)
    }

    /// Gives the ID of a new lease of `ttl` seconds.
    pub fn grant(&self, ttl: i64) -> Result<i64> {
        Ok(number(&self.call("lease/grant", &json!({"TTL": ttl}))?["ID"]))
    }

    pub fn revoke(&self, lease: i64) -> Result<()> {
        self.call("kv/lease/revoke", &json!({"ID": lease.to_string()})).map(drop)
    }

    /// The seconds left, or `None` if there is no such lease.
    pub fn time_to_live(&self, lease: i64) -> Result<Option<i64>> {
        let ttl = number(&self.call("kv/lease/timetolive", &json!({"ID": lease.to_string()}))?["TTL"]);
        Ok((ttl >= 0).then_some(ttl))
    }

    /// Needs 3.3.
    pub fn leases(&self) -> Result<BTreeSet<i64>> {
        Ok(items(&self.call("kv/lease/leases", &json!({}))?["leases"]).map(|lease| number(&lease["ID"])).collect())
    }

    /// Makes etcd begin a new log segment without growing the backend: 64 MB go into branches that are not taken.
    /// That also works under an alarm or auth, since etcd logs a request before it refuses it.
    pub fn fill_segment(&self) -> Result<()> {
        self.fill_segment_until(|| Ok(false))
    }

    /// As [`Self::fill_segment`], but stops once `is_cut` holds, so that no filler gets into the new segment.
    pub fn fill_segment_until(&self, is_cut: impl Fn() -> Result<bool>) -> Result<()> {
        const VALUE_BYTES: usize = 1_425_000;
        let never = json!({"key": encode("/never-written"), "target": "VERSION", "result": "GREATER", "version": 0});
        let put = json!({"request_put": {"key": encode("/filler"), "value": encode(vec![b'x'; VALUE_BYTES])}});
        let request = json!({"compare": [never], "success": [put]}).to_string();
        for _ in 0..SEGMENT_BYTES.div_ceil(VALUE_BYTES) {
            tolerate(self.call_raw("kv/txn", &request))?;
            if is_cut()? {
                break;
            }
        }
        Ok(())
    }

    /// Fails unless a new write is applied and can be read back. It leaves the key `/write-probe`.
    pub fn probe_write(&self) -> Result<()> {
        let value = fastrand::u64(..).to_string();
        self.put("/write-probe", &value)?;
        let read = self.get("/write-probe")?;
        ensure!(read.is_some_and(|row| row.value == value.as_bytes()), "an acknowledged put cannot be read");
        Ok(())
    }

    fn revision_after(&self, rpc: &str, request: &Value) -> Result<i64> {
        Ok(number(&self.call(rpc, request)?["header"]["revision"]))
    }
}

fn key_value(row: &Value) -> Result<KeyValue> {
    Ok(KeyValue {
        key: decode(&row["key"])?,
        value: decode(&row["value"])?,
        create_revision: number(&row["create_revision"]),
        mod_revision: number(&row["mod_revision"]),
        version: number(&row["version"]),
        lease: number(&row["lease"]),
    })
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    decode(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
