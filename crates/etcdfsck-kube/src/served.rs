//! What an API server does to an object between reading and serving it.

use serde_json::{Map, Value};

use crate::Object;

/// Kinds that a release serves as `v1` alone while it still stores them in a beta version of the same shape.
const PROMOTED: [(&str, &[&str]); 5] = [
    (
        "admissionregistration.k8s.io/v1beta1",
        &[
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
        ],
    ),
    ("apiregistration.k8s.io/v1beta1", &["APIService"]),
    ("networking.k8s.io/v1beta1", &["IPAddress", "ServiceCIDR"]),
    ("resource.k8s.io/v1beta2", &["DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"]),
    ("storage.k8s.io/v1beta1", &["VolumeAttributesClass"]),
];

impl Object {
    /// Converts from a storage version that is not served, and fills in the defaults that are never stored.
    pub fn into_served(mut self) -> Self {
        let stored = self.api_version().to_owned();
        let is_promoted = PROMOTED.iter().any(|(version, kinds)| *version == stored && kinds.contains(&self.kind()));
        let is_definition = stored == "apiextensions.k8s.io/v1beta1" && self.kind() == "CustomResourceDefinition";
        // A client that used the beta version shows that the cluster may have no other.
        let managers = self.json.pointer("/metadata/managedFields").and_then(Value::as_array);
        let is_in_use =
            managers.is_some_and(|managers| managers.iter().any(|manager| manager["apiVersion"] == *stored));
        if is_definition && let Some(Value::Object(spec)) = self.json.get_mut("spec") {
            convert_definition(spec);
        }
        if (is_definition || (is_promoted && !is_in_use))
            && let Some((group, _)) = stored.split_once('/')
        {
            self.set_if(|_| true, "", "apiVersion", format!("{group}/v1").into());
        }
        match (stored.as_str(), self.kind()) {
            ("v1", "PersistentVolume" | "PersistentVolumeClaim") => {
                self.set_if(Value::is_null, "/status", "phase", "Pending".into())
            }
            ("batch/v1", "Job") => {
                if let Some(labels) = self.json.pointer("/spec/template/metadata/labels").cloned() {
                    self.set_if(Value::is_null, "/metadata", "labels", labels);
                }
            }
            _ => {}
        }
        self
    }

    fn set_if(&mut self, is_due: fn(&Value) -> bool, parent: &str, name: &str, value: Value) {
        if let Some(Value::Object(members)) = self.json.pointer_mut(parent)
            && is_due(members.get(name).unwrap_or(&Value::Null))
        {
            members.insert(name.into(), value);
        }
    }
}

/// `v1beta1`, in which definitions are still stored, says once what all versions share; `v1` says it for each.
fn convert_definition(spec: &mut Map<String, Value>) {
    let shared = [
        ("validation", "schema"),
        ("subresources", "subresources"),
        ("additionalPrinterColumns", "additionalPrinterColumns"),
        ("selectableFields", "selectableFields"),
    ];
    let shared = shared.map(|(old, new)| Some((new, spec.remove(old)?)));
    let only = spec.remove("version").map(|name| serde_json::json!([{"name": name, "served": true, "storage": true}]));
    let versions = spec.entry("versions").or_insert(only.unwrap_or_default()).as_array_mut();
    for version in versions.into_iter().flatten().filter_map(Value::as_object_mut) {
        version.extend(shared.iter().flatten().map(|(name, value)| ((*name).to_owned(), value.clone())));
        let columns = version.get_mut("additionalPrinterColumns").and_then(Value::as_array_mut);
        for column in columns.into_iter().flatten().filter_map(Value::as_object_mut) {
            let path = column.remove("JSONPath");
            column.extend(path.map(|path| ("jsonPath".into(), path)));
        }
    }
    spec.retain(|name, value| name != "preserveUnknownFields" || *value != false);
    if let Some(Value::Object(conversion)) = spec.get_mut("conversion") {
        let moved = [("webhookClientConfig", "clientConfig"), ("conversionReviewVersions", "conversionReviewVersions")];
        let webhook: Map<_, _> =
            moved.iter().filter_map(|(old, new)| Some(((*new).to_owned(), conversion.remove(*old)?))).collect();
        if !webhook.is_empty() {
            conversion.insert("webhook".into(), webhook.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Coverage, Object};

    #[test]
    fn a_definitions_webhook_moves_and_a_beta_version_in_use_stays() {
        let served = |json| Object { json, coverage: Coverage::Whole }.into_served().json;
        let conversion =
            json!({"strategy": "Webhook", "webhookClientConfig": {"url": "u"}, "conversionReviewVersions": ["v1"]});
        let definition = served(
            json!({"apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition", "spec": {"version": "v3", "conversion": conversion}}),
        );
        let webhook = json!({"clientConfig": {"url": "u"}, "conversionReviewVersions": ["v1"]});
        assert_eq!(definition["spec"]["conversion"], json!({"strategy": "Webhook", "webhook": webhook}));
        assert_eq!(definition["spec"]["versions"], json!([{"name": "v3", "served": true, "storage": true}]));

        let beta = "storage.k8s.io/v1beta1";
        let class = json!({"apiVersion": beta, "kind": "VolumeAttributesClass", "metadata": {"managedFields": [{"apiVersion": beta}]}});
        assert_eq!(served(class)["apiVersion"], beta);
    }
}
