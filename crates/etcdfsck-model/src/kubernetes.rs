//! Whether a store is a Kubernetes cluster's. Other software keeps other things under `/registry`.

use etcdfsck_kube::ObjectKey;

use crate::replay::Keyspace;

impl Keyspace<'_> {
    /// The prefixes that an API server owns.
    pub fn kubernetes_prefixes(&self) -> Vec<&'static str> {
        let present = ObjectKey::cluster_markers().filter(|(_, key)| self.get(key.as_bytes()).is_some());
        let mut prefixes: Vec<_> = present.map(|(prefix, _)| prefix).collect();
        prefixes.dedup();
        prefixes
    }

    /// Damage may have taken the namespaces, but the API server rewrites its compaction key every five minutes.
    pub fn is_kubernetes(&self) -> bool {
        !self.kubernetes_prefixes().is_empty() || self.get(ObjectKey::COMPACTION).is_some()
    }
}
