//! The v2 API's requests, and its store as JSON in a `.snap` file.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Message)]
pub struct V2Request {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// `PUT`, `POST`, `DELETE`, `QGET` or `SYNC`.
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(bytes = "vec", tag = "3")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub value: Vec<u8>,
    #[prost(bool, required, tag = "5")]
    pub dir: bool,
    #[prost(bytes = "vec", tag = "6")]
    pub prev_value: Vec<u8>,
    #[prost(uint64, tag = "7")]
    pub prev_index: u64,
    #[prost(bool, optional, tag = "8")]
    pub prev_exist: Option<bool>,
    /// Unix nanoseconds; 0 for never.
    #[prost(int64, tag = "9")]
    pub expiration: i64,
    #[prost(bool, tag = "12")]
    pub recursive: bool,
    /// Unix nanoseconds, for `SYNC`.
    #[prost(int64, tag = "15")]
    pub time: i64,
    #[prost(bool, optional, tag = "17")]
    pub refresh: Option<bool>,
}

/// The store without its statistics and event history, which etcd starts afresh when they are absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StoreJson {
    pub root: NodeJson,
    pub current_index: u64,
    pub current_version: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeJson {
    pub path: String,
    pub created_index: u64,
    pub modified_index: u64,
    /// RFC 3339; the year 1 or null for never.
    pub expire_time: Option<String>,
    pub value: String,
    /// `None` for a leaf.
    pub children: Option<BTreeMap<String, NodeJson>>,
}
