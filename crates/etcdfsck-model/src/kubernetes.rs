//! Whether a store is a Kubernetes cluster's, and under which prefixes. Other software keeps other things under `/registry`.

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{ObjectKey, Prefixes};

use crate::backend::{History, StoredRow};
use crate::replay::Keyspace;

impl History<'_> {
    /// The prefixes under which an API server may have written these rows.
    pub fn kubernetes_prefixes(&self) -> Prefixes {
        Prefixes::find(self.kubernetes_markers().map(|row| (row.key, row.value)))
    }
}

impl<'a> Keyspace<'a> {
    /// The prefixes under which an API server may have written, now or earlier.
    pub fn kubernetes_prefixes(&self) -> Prefixes {
        let written = self.written().iter().map(|(row, _)| *row).filter(|row| Prefixes::is_marker(row.key));
        Prefixes::find(self.base().kubernetes_markers().chain(written).map(|row| (row.key, row.value)))
    }

    /// Whether an API server has its cluster under `prefix` now.
    pub fn has_cluster_under(&self, prefix: &[u8]) -> bool {
        Prefixes::markers(prefix).iter().any(|key| self.get(key).is_some())
    }

    /// The events and API server leases that have no lease, in key order.
    pub fn never_expiring(&self) -> Vec<Row<'a>> {
        let prefixes = self.kubernetes_prefixes();
        let may_be = |stored: &StoredRow<'_>| stored.is_notable() || !prefixes.are_usual();
        let mut rows = self.live_among(may_be, |key| prefixes.needs_lease(key));
        rows.retain(|row| row.lease == 0);
        rows.sort_unstable_by_key(|row| row.key);
        rows
    }

    /// Damage may have taken the namespaces, but the API server rewrites its compaction key every five minutes.
    pub fn is_kubernetes(&self) -> bool {
        self.get(ObjectKey::COMPACTION).is_some()
            || self.kubernetes_prefixes().iter().any(|prefix| self.has_cluster_under(prefix))
    }
}
