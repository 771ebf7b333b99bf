//! A kind as kubectl takes it: `cm`, `ConfigMap`, `configmaps` or `deployments.v1.apps`.

use serde_json::Value;

use crate::{Object, ObjectKey};

const SHORT_NAMES: [(&str, &str); 28] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("crds", "customresourcedefinitions"),
    ("csr", "certificatesigningrequests"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("ep", "endpoints"),
    ("ev", "events"),
    ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"),
    ("ip", "ipaddresses"),
    ("limits", "limitranges"),
    ("netpol", "networkpolicies"),
    ("no", "nodes"),
    ("ns", "namespaces"),
    ("pc", "priorityclasses"),
    ("pdb", "poddisruptionbudgets"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("quota", "resourcequotas"),
    ("rc", "replicationcontrollers"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sc", "storageclasses"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    /// In lower case; singular or plural.
    name: String,
    /// It may begin with a version.
    group: Option<String>,
}

impl Kind {
    pub fn parse(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        let (name, group) = match text.split_once('.') {
            Some((name, group)) => (name, Some(group.to_owned())),
            None => (text.as_str(), None),
        };
        let long = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
        Self { name: long.to_owned(), group }
    }

    /// The resource of a CustomResourceDefinition, if this is one of its names.
    pub fn defined_by(&self, definition: &Object) -> Option<Self> {
        let (names, group) = (definition.json.pointer("/spec/names")?, definition.json.pointer("/spec/group")?);
        let short = names.get("shortNames").and_then(Value::as_array).into_iter().flatten();
        let mut all = [&names["singular"], &names["kind"]].into_iter().chain(short).filter_map(Value::as_str);
        if !all.any(|name| name.eq_ignore_ascii_case(&self.name)) || !self.is_in_group(group.as_str()) {
            return None;
        }
        Some(Self { name: names["plural"].as_str()?.to_owned(), group: Some(group.as_str()?.to_owned()) })
    }

    pub fn covers(&self, key: &ObjectKey<'_>) -> bool {
        let is_plural = match key.resource.strip_prefix(&self.name) {
            Some(ending) => ["", "s", "es"].contains(&ending),
            None => self.name.strip_suffix('y').is_some_and(|stem| key.resource.strip_suffix("ies") == Some(stem)),
        };
        is_plural && self.is_in_group(key.group)
    }

    fn is_in_group(&self, stored: Option<&str>) -> bool {
        let Some(named) = self.group.as_deref() else { return true };
        let without_version = match named.split_once('.') {
            Some((version, group)) if is_version(version) => group,
            _ => named,
        };
        match stored {
            Some(stored) => stored == named || stored == without_version,
            // The key of a built-in type does not name its group.
            None => !without_version.contains('.') || named.ends_with(".k8s.io") || named.ends_with(".openshift.io"),
        }
    }
}

fn is_version(word: &str) -> bool {
    word.strip_prefix('v').is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Coverage;

    fn covers(kind: &Kind, key: &str) -> bool {
        kind.covers(&ObjectKey::parse(format!("/registry/{key}").as_bytes()).unwrap())
    }

    #[test]
    fn kinds_are_spelled_as_for_kubectl() {
        for (kind, key, expected) in [
            ("cm", "configmaps/a/b", true),
            ("ConfigMap", "configmaps/a/b", true),
            ("svc", "services/specs/a/b", true),
            ("svc", "services/endpoints/a/b", false),
            ("node", "minions/a", true),
            ("ingress", "ingress/a/b", true),
            ("NetworkPolicy", "networkpolicies/a/b", true),
            ("deployments.v1.apps", "deployments/a/b", true),
            ("role.rbac.authorization.k8s.io", "roles/a/b", true),
            ("role", "rolebindings/a/b", false),
            ("widget.v1.a.test", "a.test/widgets/a/b", true),
            ("widget.b.test", "a.test/widgets/a/b", false),
            ("service.a.test", "services/specs/a/b", false),
        ] {
            assert_eq!(covers(&Kind::parse(kind), key), expected, "{kind} {key}");
        }
    }

    #[test]
    fn a_definition_gives_further_names() {
        let names = json!({"plural": "mice", "kind": "Mouse", "shortNames": ["mo"]});
        let definition =
            Object { json: json!({"spec": {"group": "a.test", "names": names}}), coverage: Coverage::Whole };
        for name in ["mouse", "mo", "mo.a.test"] {
            assert!(covers(&Kind::parse(name).defined_by(&definition).unwrap(), "a.test/mice/a/b"), "{name}");
        }
        assert_eq!(Kind::parse("mo.b.test").defined_by(&definition), None);
    }
}
