//! Every request about keys, leases and alarms that etcd logs, valid or not.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::encode;

const LASTING_TTL: i64 = 100_000_000;
/// So few that IDs are reused, and often unknown.
const LEASES: i64 = 6;
/// The first two are one bit apart, and so are the last two.
const FEW_VALUES: [&str; 5] = [
    "up",
    "uq",
    "",
    r#"{"state":"ready","zone":"north","address":"192.0.2.2","labels":["storage","ingress"]}"#,
    r#"{"state":"ready","zone":"north","address":"192.0.2.3","labels":["storage","ingress"]}"#,
];

/// A call of the gateway.
pub(super) struct Call {
    pub rpc: &'static str,
    pub body: Value,
}

pub(super) struct Requests {
    pub rng: Rng,
    pub keys: u32,
    /// How many of [`FEW_VALUES`] are in use. With 0, no two values are equal.
    pub values: usize,
    /// Up to 3.6 only the member that a client asked runs a transaction's reads, so one that fails parts the members.
    pub has_reads: bool,
    /// The newest revision seen in a reply.
    pub revision: i64,
}

impl Requests {
    pub fn next(&mut self) -> Call {
        let (rpc, body) = match self.rng.u8(0..100) {
            0..25 => ("kv/put", self.put()),
            25..30 => ("kv/deleterange", json!({"key": self.key(), "prev_kv": self.rng.bool()})),
            30..32 => ("kv/deleterange", self.range()),
            32 => ("kv/deleterange", json!({"key": self.key(), "range_end": encode([0])})),
            33..45 => {
                let number = self.rng.u32(0..self.keys);
                ("kv/txn", self.swap(number, 0))
            }
            45..60 => {
                let (number, cited) = (self.rng.u32(0..self.keys), self.revision_nearby());
                ("kv/txn", self.swap(number, cited))
            }
            60..82 => ("kv/txn", self.txn(2)),
            82..90 => {
                let ttl = if self.rng.u8(0..8) == 0 { i64::MAX } else { LASTING_TTL };
                ("lease/grant", json!({"ID": self.lease(), "TTL": ttl.to_string()}))
            }
            90..94 => ("kv/lease/revoke", json!({"ID": self.lease()})),
            _ => ("kv/compaction", json!({"revision": self.revision_nearby().max(1), "physical": self.rng.bool()})),
        };
        Call { rpc, body }
    }

    /// Puts a key if it was last written at `cited`, or is absent where that is 0.
    pub fn swap(&mut self, number: u32, cited: i64) -> Value {
        let key = name(number);
        let guard = json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": cited});
        json!({"compare": [guard], "success": [{"request_put": {"key": key, "value": self.value()}}]})
    }

    pub fn alarm(&mut self) -> Call {
        let action = self.pick(&["ACTIVATE", "ACTIVATE", "DEACTIVATE", "DEACTIVATE", "DEACTIVATE", "GET"]);
        let kind = self.pick(&["NOSPACE", "CORRUPT"]);
        Call { rpc: "maintenance/alarm", body: json!({"action": action, "memberID": self.rng.u8(1..3), "alarm": kind}) }
    }

    pub fn key(&mut self) -> String {
        name(self.rng.u32(0..self.keys))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(0..choices.len())]
    }

    fn value(&mut self) -> String {
        match self.values {
            0 => encode(format!("{:032x}", self.rng.u128(..))),
            count => encode(FEW_VALUES[FEW_VALUES.len() - 1 - self.rng.usize(0..count)]),
        }
    }

    fn lease(&mut self) -> i64 {
        self.rng.i64(1..=LEASES)
    }

    /// Sometimes compacted, and sometimes yet to come.
    fn revision_nearby(&mut self) -> i64 {
        self.revision + self.rng.i64(-12..2)
    }

    fn put(&mut self) -> Value {
        let (key, value) = (self.key(), self.value());
        match self.rng.u8(0..16) {
            0 => json!({"key": key, "ignore_value": true, "lease": self.lease()}),
            1 => json!({"key": key, "value": value, "ignore_lease": true}),
            2..=4 => json!({"key": key, "value": value, "lease": self.lease()}),
            5 => json!({"key": key, "value": value, "prev_kv": true}),
            _ => json!({"key": key, "value": value}),
        }
    }

    /// Half of them are empty, with an end that is not above the start.
    fn range(&mut self) -> Value {
        json!({"key": self.key(), "range_end": self.key()})
    }

    fn txn(&mut self, depth: u8) -> Value {
        let compares: Vec<_> = (0..self.rng.u8(0..3)).map(|_| self.compare()).collect();
        let success: Vec<_> = (0..self.rng.u8(1..4)).map(|_| self.operation(depth)).collect();
        let failure: Vec<_> = (0..self.rng.u8(0..3)).map(|_| self.operation(depth)).collect();
        json!({"compare": compares, "success": success, "failure": failure})
    }

    fn operation(&mut self, depth: u8) -> Value {
        match self.rng.u8(0..12) {
            0 => json!({"request_delete_range": {"key": self.key(), "prev_kv": self.rng.bool()}}),
            1 => json!({"request_delete_range": self.range()}),
            2 if self.has_reads => json!({"request_range": self.range()}),
            3 | 4 if self.has_reads => {
                json!({"request_range": {"key": self.key(), "revision": self.revision_nearby()}})
            }
            5 if depth > 0 => json!({"request_txn": self.txn(depth - 1)}),
            _ => json!({"request_put": self.put()}),
        }
    }

    fn compare(&mut self) -> Value {
        let mut compare = if self.rng.u8(0..6) == 0 { self.range() } else { json!({"key": self.key()}) };
        let (target, field, operand) = match self.rng.u8(0..5) {
            0 => ("VERSION", "version", json!(self.rng.u8(0..4))),
            1 => ("CREATE", "create_revision", json!(self.revision_nearby())),
            2 => ("MOD", "mod_revision", json!(self.revision_nearby())),
            3 => ("VALUE", "value", json!(self.value())),
            _ => ("LEASE", "lease", json!(self.rng.i64(0..2) * self.lease())),
        };
        compare["target"] = target.into();
        compare["result"] = self.pick(&["EQUAL", "GREATER", "LESS", "NOT_EQUAL"]).into();
        compare[field] = operand;
        compare
    }
}

/// Many names are one bit apart.
fn name(number: u32) -> String {
    encode(format!("/node/{number:02}"))
}
