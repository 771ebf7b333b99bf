//! Whether a store is a Kubernetes cluster's, and under which prefixes. Other software keeps other things under `/registry`.

use etcdfsck_kube::{ObjectKey, Prefixes};

use crate::backend::History;
use crate::replay::Keyspace;

impl History<'_> {
    /// The prefixes under which an API server may have written these rows.
    pub fn kubernetes_prefixes(&self) -> Prefixes {
        Prefixes::find(self.kubernetes_markers().map(|row| (row.key, row.value)))
    }
}

impl Keyspace<'_> {
    /// The prefixes under which an API server may have written, now or earlier.
    pub fn kubernetes_prefixes(&self) -> Prefixes {
        let written = self.written().iter().map(|(row, _)| *row).filter(|row| Prefixes::is_marker(row.key));
        Prefixes::find(self.base().kubernetes_markers().chain(written).map(|row| (row.key, row.value)))
    }

    /// Whether an API server has its cluster under `prefix` now.
    pub fn has_cluster_under(&self, prefix: &[u8]) -> bool {
        Prefixes::markers(prefix).iter().any(|key| self.get(key).is_some())
    }

    /// Damage may have taken the namespaces, but the API server rewrites its compaction key every five minutes.
    pub fn is_kubernetes(&self) -> bool {
        self.get(ObjectKey::COMPACTION).is_some()
            || self.kubernetes_prefixes().iter().any(|prefix| self.has_cluster_under(prefix))
    }
}
