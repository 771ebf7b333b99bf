//! Turns a stored object into one that `kubectl apply` creates anew.

use serde_json::Value;

use crate::Object;

/// What the API server sets, or what ties an object to others that no longer have the same UID.
const SERVER_FIELDS: [&str; 12] = [
    "/status",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/selfLink",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/metadata/deletionTimestamp",
    "/metadata/deletionGracePeriodSeconds",
    "/metadata/managedFields",
    "/metadata/clusterName",
    // The garbage collector deletes an object at once if no owner has the UID that it names.
    "/metadata/ownerReferences",
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
];

const JOB_UID_FIELDS: [&str; 5] = [
    "/spec/selector",
    "/metadata/labels/controller-uid",
    "/metadata/labels/batch.kubernetes.io~1controller-uid",
    "/spec/template/metadata/labels/controller-uid",
    "/spec/template/metadata/labels/batch.kubernetes.io~1controller-uid",
];

/// Finalizers that a deletion itself adds.
const DELETION_FINALIZERS: [&str; 3] = ["foregroundDeletion", "orphan", "customresourcecleanup.apiextensions.k8s.io"];

impl Object {
    /// The object without the fields that would make the API server refuse it, or the cluster delete it again.
    pub fn to_manifest(&self) -> Value {
        let mut manifest = self.json.clone();
        let of_kind: &[&str] = match self.group_kind() {
            ("batch", "Job") if manifest.pointer("/spec/manualSelector") != Some(&Value::Bool(true)) => &JOB_UID_FIELDS,
            ("", "Pod") => &["/spec/ephemeralContainers"],
            ("", "Secret") => &["/metadata/annotations/kubernetes.io~1service-account.uid"],
            ("", "PersistentVolume") => &["/spec/claimRef/uid", "/spec/claimRef/resourceVersion"],
            ("", "PersistentVolumeClaim") => &[
                "/metadata/annotations/pv.kubernetes.io~1bind-completed",
                "/metadata/annotations/pv.kubernetes.io~1bound-by-controller",
            ],
            _ => &[],
        };
        for pointer in SERVER_FIELDS.iter().chain(of_kind) {
            remove(&mut manifest, pointer);
        }
        if let Some(Value::Array(finalizers)) = manifest.pointer_mut("/metadata/finalizers") {
            finalizers.retain(|name| !DELETION_FINALIZERS.iter().any(|added| name == added));
        }
        manifest
    }

    /// Whether the cluster makes this object by itself, so that putting it back would duplicate or outdate it.
    pub fn is_generated(&self) -> bool {
        let owners = self.json.pointer("/metadata/ownerReferences").and_then(Value::as_array);
        let has = |pointer| self.json.pointer(pointer).is_some();
        owners.is_some_and(|owners| owners.iter().any(|owner| owner.get("controller") == Some(&Value::Bool(true))))
            || match self.group_kind() {
                ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease") => true,
                ("networking.k8s.io", "IPAddress") | ("", "RangeAllocation") => true,
                ("", "ConfigMap") => self.name() == "kube-root-ca.crt",
                // The one without a name is how an API server notes its own address.
                ("", "Endpoints") => {
                    self.name().is_empty() || has("/metadata/labels/endpoints.kubernetes.io~1managed-by")
                }
                _ => false,
            }
    }

    /// Objects must be created in ascending order of this number: each may need those before it.
    pub fn creation_order(&self) -> u8 {
        match self.group_kind() {
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => 1,
            ("", "ServiceAccount" | "ConfigMap" | "PersistentVolume") | ("scheduling.k8s.io", "PriorityClass") => 2,
            ("", "Secret" | "PersistentVolumeClaim" | "Service") | ("rbac.authorization.k8s.io", _) => 3,
            // A webhook whose service is not back yet would refuse everything after it.
            ("admissionregistration.k8s.io", _) => 5,
            _ => 4,
        }
    }

    fn group_kind(&self) -> (&str, &str) {
        (self.api_version().split_once('/').map_or("", |(group, _)| group), self.kind())
    }
}

pub(crate) fn remove(document: &mut Value, pointer: &str) {
    if let Some((parent, name)) = pointer.rsplit_once('/')
        && let Some(Value::Object(members)) = document.pointer_mut(parent)
    {
        members.remove(&name.replace("~1", "/"));
    }
}
