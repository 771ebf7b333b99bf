//! Writes as an API server does: objects in protobuf, one guarded transaction each.

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use fastrand::Rng;
use prost::encoding::{bytes, int64};

/// The clock when the first revision is written, and how many are written in a second.
const START: i64 = 1_780_000_000;
const REVISIONS_PER_SECOND: i64 = 400;
/// Of a hundred writes, so many renew a lease. The others go to pods.
const RENEWALS: u8 = 70;
/// One write to a pod in so many deletes it. The next creates its successor.
const POD_LIFETIME: u8 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Namespace,
    ConfigMap,
    Lease,
    Pod,
}

pub struct Object {
    kind: Kind,
    namespace: String,
    name: String,
    /// Of its last write; 0 while it does not exist.
    revision: i64,
    created: i64,
}

impl Object {
    pub fn namespace(name: &str) -> Self {
        Self { kind: Kind::Namespace, namespace: String::new(), name: name.to_owned(), revision: 0, created: 0 }
    }

    pub fn numbered(kind: Kind, number: u64) -> Self {
        let namespace = if kind == Kind::Lease { "kube-node-lease".into() } else { format!("team-{}", number % 200) };
        let name = format!("object-{:012x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16);
        Self { kind, namespace, name, revision: 0, created: 0 }
    }

    pub fn key(&self) -> String {
        let Self { namespace, name, .. } = self;
        match self.kind {
            Kind::Namespace => format!("/registry/namespaces/{name}"),
            Kind::ConfigMap => format!("/registry/configmaps/{namespace}/{name}"),
            Kind::Lease => format!("/registry/leases/{namespace}/{name}"),
            Kind::Pod => format!("/registry/pods/{namespace}/{name}"),
        }
    }

    fn encode(&self, now: i64, rng: &mut Rng) -> Vec<u8> {
        let (api_version, kind, manager) = match self.kind {
            Kind::Namespace => ("v1", "Namespace", "kube-apiserver"),
            Kind::ConfigMap => ("v1", "ConfigMap", "helm"),
            Kind::Lease => ("coordination.k8s.io/v1", "Lease", "kubelet"),
            Kind::Pod => ("v1", "Pod", "kubelet"),
        };
        let managed = message(&[(1, manager.as_bytes()), (2, b"Update"), (4, &time(now))]);
        let uid = format!("{}-{}", self.name, self.created);
        let size = if matches!(self.kind, Kind::ConfigMap | Kind::Pod) { rng.usize(800..4900) } else { 200 };
        let padding = Vec::from_iter((0..size).map(|_| rng.alphanumeric() as u8));
        let metadata = message(&[
            (1, self.name.as_bytes()),
            (3, self.namespace.as_bytes()),
            (5, uid.as_bytes()),
            (8, &time(self.created)),
            (12, &message(&[(1, b"example.com/padding"), (2, &padding)])),
            (17, &managed),
        ]);
        let mut object = message(&[(1, &metadata)]);
        if self.kind == Kind::Lease {
            object.extend(message(&[(2, &message(&[(1, self.name.as_bytes()), (4, &time(now))]))]));
        }
        let type_meta = message(&[(1, api_version.as_bytes()), (2, kind.as_bytes())]);
        [&b"k8s\0"[..], &message(&[(1, &type_meta), (2, &object), (3, b""), (4, b"")])].concat()
    }
}

fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    for (number, field) in fields {
        bytes::encode(*number, &field.to_vec(), &mut message);
    }
    message
}

fn time(seconds: i64) -> Vec<u8> {
    let mut message = Vec::new();
    int64::encode(1, &seconds, &mut message);
    message
}

/// One of many clients. It has its objects to itself, so its guards hold.
pub struct Writer {
    client: Client,
    rng: Rng,
    /// The newest that it has seen, which is its clock.
    revision: i64,
    pub leases: Vec<Object>,
    pub pods: Vec<Object>,
}

impl Writer {
    pub fn new(client: Client, seed: u64) -> Self {
        Self { client, rng: Rng::with_seed(seed), revision: 1, leases: Vec::new(), pods: Vec::new() }
    }

    /// Takes over an object that an earlier writer has left.
    pub async fn find(&mut self, object: Object) -> Result<Object> {
        let reply = self.client.get(object.key(), None).await?;
        self.revision = reply.header().context("no header")?.revision();
        Ok(Object { revision: reply.kvs().first().map_or(0, |row| row.mod_revision()), created: START, ..object })
    }

    pub async fn put(&mut self, object: &mut Object) -> Result<()> {
        let now = START + self.revision / REVISIONS_PER_SECOND;
        if object.revision == 0 {
            object.created = now;
        }
        let value = object.encode(now, &mut self.rng);
        self.commit(object, TxnOp::put(object.key(), value, None)).await?;
        object.revision = self.revision;
        Ok(())
    }

    /// Renews a lease or changes a pod. Gives the new revision.
    pub async fn step(&mut self) -> Result<i64> {
        let is_renewal = self.pods.is_empty() || self.rng.u8(..100) < RENEWALS;
        let objects = if is_renewal { &mut self.leases } else { &mut self.pods };
        let mut object = objects.swap_remove(self.rng.usize(..objects.len()));
        if !is_renewal && object.revision != 0 && self.rng.u8(..POD_LIFETIME) == 0 {
            self.commit(&object, TxnOp::delete(object.key(), None)).await?;
            object = Object::numbered(Kind::Pod, self.rng.u64(..));
        } else {
            self.put(&mut object).await?;
        }
        if is_renewal { &mut self.leases } else { &mut self.pods }.push(object);
        Ok(self.revision)
    }

    pub async fn compact(&mut self, revision: i64) -> Result<()> {
        self.client.compact(revision, None).await?;
        Ok(())
    }

    async fn commit(&mut self, object: &Object, operation: TxnOp) -> Result<()> {
        let guard = Compare::mod_revision(object.key(), CompareOp::Equal, object.revision);
        let txn = Txn::new().when([guard]).and_then([operation]).or_else([TxnOp::get(object.key(), None)]);
        let reply = self.client.txn(txn).await?;
        ensure!(reply.succeeded(), "{} is not at revision {}", object.key(), object.revision);
        self.revision = reply.header().context("no header")?.revision();
        Ok(())
    }
}
