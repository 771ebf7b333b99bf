//! Which objects a pattern of an `EncryptionConfiguration` covers, such as `secrets`, `*.apps` or `*.*`.

use crate::ObjectKey;

/// The stored resources of the group without a name.
const CORE: [&str; 15] = [
    "configmaps",
    "endpoints",
    "events",
    "limitranges",
    "namespaces",
    "nodes",
    "persistentvolumeclaims",
    "persistentvolumes",
    "pods",
    "podtemplates",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "serviceaccounts",
    "services",
];
/// The API server's own records, which only some releases encrypt.
const INTERNAL: [&str; 3] = ["masterleases", "peerserverleases", "ranges"];

/// Of several patterns, the API server takes the first kind in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Name,
    Group,
    Everything,
    /// The key of a built-in object does not tell its group.
    Perhaps,
}

pub(crate) fn fit(pattern: &str, object: &ObjectKey) -> Option<Fit> {
    let (resource, group) = pattern.split_once('.').unwrap_or((pattern, ""));
    if resource != "*" && resource != object.resource {
        return None;
    }
    let is_built_in = !group.contains('.') || group.ends_with(".k8s.io") || group.ends_with(".openshift.io");
    let own_group = object.group.or(CORE.contains(&object.resource).then_some(""));
    match own_group {
        None if INTERNAL.contains(&object.resource) => Some(Fit::Perhaps),
        _ if group == "*" => Some(Fit::Everything),
        Some(own) if own == group => Some(if resource == "*" { Fit::Group } else { Fit::Name }),
        // Two groups serve the same stored events.
        Some("") if group == "events.k8s.io" && object.resource == "events" => Some(Fit::Perhaps),
        None if is_built_in && !group.is_empty() => Some(if resource == "*" { Fit::Perhaps } else { Fit::Name }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_what_the_api_server_takes_it_for() {
        for (pattern, key, expected) in [
            ("secrets", "secrets/a/b", Some(Fit::Name)),
            ("secrets", "configmaps/a/b", None),
            ("nodes", "minions/a", Some(Fit::Name)),
            ("*.", "secrets/a/b", Some(Fit::Group)),
            ("*.", "deployments/a/b", None),
            ("deployments.apps", "deployments/a/b", Some(Fit::Name)),
            ("*.apps", "deployments/a/b", Some(Fit::Perhaps)),
            ("*.apps", "secrets/a/b", None),
            ("services.serving.knative.dev", "services/specs/a/b", None),
            ("services.serving.knative.dev", "serving.knative.dev/services/a/b", Some(Fit::Name)),
            ("*.*", "example.com/pandas/a/b", Some(Fit::Everything)),
            ("*.*", "masterleases/10.0.0.1", Some(Fit::Perhaps)),
        ] {
            let key = format!("/registry/{key}");
            assert_eq!(fit(pattern, &ObjectKey::parse(key.as_bytes()).unwrap()), expected, "{pattern} {key}");
        }
    }
}
