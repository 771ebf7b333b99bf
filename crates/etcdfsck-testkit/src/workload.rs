//! A seeded mix of what clients do to etcd.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::client::tolerate;
use crate::{Alarm, Client, Series, encode, wait_until};

const PREFIXES: [&str; 3] = ["/app/", "/config/", "/jobs/"];
const WORDS: [&str; 8] = ["amber", "basalt", "cobalt", "dolomite", "flint", "garnet", "jasper", "quartz"];
/// Long enough never to expire, in a test or in a fixture.
const LASTING_TTL: i64 = 100_000_000;
const UNKNOWN_LEASE: i64 = 0x7e57;

/// The same seed sends the same requests, apart from the revisions and lease IDs that the server hands out.
///
/// Every method carries on when etcd refuses a request, and fails when etcd does not answer.
#[derive(Debug)]
pub struct Workload {
    rng: Rng,
    keys_per_prefix: u32,
    leases: Vec<i64>,
    /// The newest revision seen in a reply.
    revision: i64,
    requests_until_cut: Option<usize>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            keys_per_prefix: 40,
            leases: Vec::new(),
            revision: 1,
            requests_until_cut: None,
        }
    }

    /// Spreads the keys over about `count` names instead of 120.
    #[must_use]
    pub fn with_keys(self, count: u32) -> Self {
        Self { keys_per_prefix: count.div_ceil(PREFIXES.len() as u32).max(8), ..self }
    }

    /// Has the log go on in a new segment after `count` more requests, whatever alarm or user is in force then.
    pub fn cut_segment_after(&mut self, count: usize) {
        self.requests_until_cut = Some(count);
    }

    /// Sends `count` puts, deletes, range deletes, nested transactions, grants and revokes, some bound to fail.
    pub fn run(&mut self, client: &Client, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.step(client))
    }

    /// As [`Self::run`], with compactions, alarms, expiring leases, auth and defragmentation in between.
    /// Auth must be off; it leaves auth off, no alarm and no lease that will expire.
    pub fn run_eventful(&mut self, client: &Client, count: usize) -> Result<()> {
        for _ in 0..count.div_ceil(40) {
            self.run(client, 30)?;
            match self.rng.u8(0..16) {
                0..=3 => {
                    let keep = self.rng.i64(0..40);
                    self.compact(client, keep)?;
                }
                4..=6 => self.run_under_alarm(client, 10)?,
                7..=9 => self.run_under_auth(client, 20)?,
                10 => self.let_lease_expire(client)?,
                11 => client.defragment()?,
                _ => self.run(client, 10)?,
            }
        }
        Ok(())
    }

    /// Compacts all but the last `keep` revisions.
    pub fn compact(&mut self, client: &Client, keep: i64) -> Result<()> {
        tolerate(client.compact((client.revision()? - keep).max(1))).map(drop)
    }

    /// Raises an alarm, sends requests that it mostly refuses, and clears it.
    pub fn run_under_alarm(&mut self, client: &Client, count: usize) -> Result<()> {
        let alarm = if client.series() >= Series::V3_3 && self.rng.bool() { Alarm::Corrupt } else { Alarm::NoSpace };
        client.set_alarm(alarm, true)?;
        self.run(client, count)?;
        client.set_alarm(alarm, false)
    }

    /// Turns auth on, sends requests as `root`, as a user who may only touch `/app/` and as nobody, and turns it off.
    pub fn run_under_auth(&mut self, client: &Client, count: usize) -> Result<()> {
        if !client.users()?.contains_key("app") {
            client.add_user("app", "made-up", "/app/", "/app0")?;
        }
        let root = client.enable_auth()?;
        let (app, nobody) = (root.login("app", "made-up")?, root.anonymous());
        for _ in 0..count {
            match self.rng.u8(0..16) {
                0 | 1 => self.change_permissions(&root)?,
                2 => self.change_permissions(&app)?,
                3 => self.step(&nobody)?,
                4..=7 => self.step(&root)?,
                _ => self.step(&app)?,
            }
        }
        root.disable_auth()
    }

    /// Attaches keys to a short lease and waits for it to expire, which takes a second or two.
    pub fn let_lease_expire(&mut self, client: &Client) -> Result<()> {
        let lease = client.grant(1)?;
        let witness = "/expiring";
        for key in [self.key(), self.key(), witness.into()] {
            tolerate(client.put_leased(key, self.value(), lease))?;
        }
        wait_until("the lease expires", || Ok(client.get(witness)?.is_none() && client.time_to_live(lease)?.is_none()))
    }

    /// A key from this workload's set; a few are not UTF-8.
    pub fn key(&mut self) -> Vec<u8> {
        let number = self.rng.u32(0..self.keys_per_prefix);
        if self.rng.u8(0..16) == 0 {
            return [b"\x00\xff\x80", &(number % 8).to_be_bytes()[..]].concat();
        }
        format!("{}{number:04}", self.pick(&PREFIXES)).into_bytes()
    }

    /// Mostly short text; sometimes empty, binary, or longer than a page.
    pub fn value(&mut self) -> Vec<u8> {
        let length = match self.rng.u8(0..100) {
            0..4 => 0,
            4..14 => return (0..self.rng.u8(1..40)).map(|_| self.rng.u8(..)).collect(),
            14..65 => self.rng.usize(20..80),
            65..93 => self.rng.usize(80..500),
            93..99 => self.rng.usize(500..2500),
            _ => self.rng.usize(4500..10_000),
        };
        self.text(length)
    }

    /// Text that compresses well, and from 16 bytes on is unlike any other.
    pub fn text(&mut self, length: usize) -> Vec<u8> {
        let mut text = format!("{:016x}", self.rng.u64(..));
        while text.len() < length {
            text.push(' ');
            text.push_str(self.pick(&WORDS));
        }
        text.truncate(length);
        text.into_bytes()
    }

    fn step(&mut self, client: &Client) -> Result<()> {
        if self.requests_until_cut == Some(0) {
            client.fill_segment()?;
        }
        self.requests_until_cut = self.requests_until_cut.and_then(|count| count.checked_sub(1));
        let (rpc, request) = match self.rng.u8(0..100) {
            0..64 => {
                let key = self.key();
                ("kv/put", self.put(&key))
            }
            64..71 => ("kv/deleterange", json!({"key": encode(self.key()), "prev_kv": self.rng.bool()})),
            71..74 => ("kv/deleterange", self.range()),
            74..94 => ("kv/txn", self.txn(if client.series() >= Series::V3_3 { 2 } else { 0 })),
            94..96 if self.leases.len() > 2 => {
                let lease = self.leases.swap_remove(self.rng.usize(0..self.leases.len()));
                ("kv/lease/revoke", json!({"ID": lease.to_string()}))
            }
            96 => self.doomed(),
            _ => {
                self.leases.extend(tolerate(client.grant(LASTING_TTL))?);
                return Ok(());
            }
        };
        let reply = tolerate(client.call(rpc, &request))?;
        let revision = reply.and_then(|reply| reply["header"]["revision"].as_str()?.parse().ok());
        self.revision = revision.unwrap_or(self.revision);
        Ok(())
    }

    /// A request that is logged and then fails.
    fn doomed(&mut self) -> (&'static str, Value) {
        match self.rng.u8(0..4) {
            0 => ("kv/lease/revoke", json!({"ID": UNKNOWN_LEASE})),
            1 => ("kv/compaction", json!({"revision": self.revision + 1_000_000})),
            2 if !self.leases.is_empty() => {
                ("lease/grant", json!({"ID": self.lease().to_string(), "TTL": LASTING_TTL}))
            }
            _ => ("kv/put", json!({"key": encode(self.key()), "value": encode(self.value()), "lease": UNKNOWN_LEASE})),
        }
    }

    fn put(&mut self, key: &[u8]) -> Value {
        let (key, value) = (encode(key), encode(self.value()));
        match self.rng.u8(0..40) {
            0 => json!({"key": key, "ignore_value": true, "lease": self.lease().to_string()}),
            1 => json!({"key": key, "value": value, "ignore_lease": true}),
            2..=6 => json!({"key": key, "value": value, "lease": self.lease().to_string()}),
            7 => json!({"key": key, "value": value, "prev_kv": true}),
            _ => json!({"key": key, "value": value}),
        }
    }

    fn lease(&mut self) -> i64 {
        self.rng.choice(&self.leases).copied().unwrap_or(0)
    }

    fn range(&mut self) -> Value {
        let (prefix, first) = (self.pick(&PREFIXES), self.rng.u32(0..self.keys_per_prefix));
        // Now and then the end is not above the start, which matches nothing.
        let end = (first + self.rng.u32(0..7)).saturating_sub(1);
        json!({"key": encode(format!("{prefix}{first:04}")), "range_end": encode(format!("{prefix}{end:04}"))})
    }

    /// `depth` is how far it may nest; 0 also keeps to the compares of 3.2.
    fn txn(&mut self, depth: u8) -> Value {
        let compares: Vec<_> = (0..self.rng.u8(0..3)).map(|_| self.compare(depth > 0)).collect();
        let success: Vec<_> = (0..self.rng.u8(1..5)).map(|_| self.operation(depth)).collect();
        let failure: Vec<_> = (0..self.rng.u8(0..3)).map(|_| self.operation(depth)).collect();
        json!({"compare": compares, "success": success, "failure": failure})
    }

    fn operation(&mut self, depth: u8) -> Value {
        let key = self.key();
        match self.rng.u8(0..12) {
            0 | 1 => json!({"request_delete_range": {"key": encode(key)}}),
            2 => json!({"request_delete_range": self.range()}),
            3 => json!({"request_range": self.range()}),
            4 | 5 if depth > 0 => json!({"request_txn": self.txn(depth - 1)}),
            _ => json!({"request_put": self.put(&key)}),
        }
    }

    fn compare(&mut self, modern: bool) -> Value {
        let mut compare =
            if modern && self.rng.u8(0..6) == 0 { self.range() } else { json!({"key": encode(self.key())}) };
        let (target, field, operand) = match self.rng.u8(0..if modern { 5 } else { 4 }) {
            0 => ("VERSION", "version", json!(self.rng.u8(0..4))),
            1 => ("CREATE", "create_revision", json!(self.rng.i64(0..2) * self.rng.i64(0..=self.revision))),
            2 => ("MOD", "mod_revision", json!(self.rng.i64(0..=self.revision))),
            3 => ("VALUE", "value", json!(encode(self.text(1)))),
            _ => ("LEASE", "lease", json!((self.rng.i64(0..2) * self.lease()).to_string())),
        };
        compare["target"] = target.into();
        compare["result"] = self.pick(&["EQUAL", "GREATER", "LESS", "NOT_EQUAL"]).into();
        compare[field] = operand;
        compare
    }

    fn change_permissions(&mut self, client: &Client) -> Result<()> {
        let (key, end) = (encode("/config/"), encode("/config0"));
        let permission = json!({"permType": self.pick(&["READ", "WRITE", "READWRITE"]), "key": key, "range_end": end});
        let (rpc, request) = match self.rng.u8(0..6) {
            0 => ("auth/role/add", json!({"name": "extra"})),
            1 => ("auth/role/delete", json!({"role": "extra"})),
            2 => ("auth/user/grant", json!({"user": "app", "role": "extra"})),
            3 => ("auth/user/revoke", json!({"name": "app", "role": "extra"})),
            _ => ("auth/role/grant", json!({"name": self.pick(&["app", "extra"]), "perm": permission})),
        };
        tolerate(client.call(rpc, &request)).map(drop)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(0..choices.len())]
    }
}
