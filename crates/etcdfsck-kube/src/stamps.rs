//! The times that an object carries, read without building the object. All are in seconds since 1970.

use etcdfsck_format::proto::{Field, Fields, Malformed, first_fields};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::protobuf::{Envelope, document};
use crate::{Encoding, Keyring};

/// From 2014, when Kubernetes began, to 2200. Any other time is a placeholder, or from a clock that was never set.
const PLAUSIBLE: std::ops::Range<i64> = 1_388_534_400..7_258_118_400;
const NODE_LEASES: &str = "kube-node-lease";
/// On the lease by which an API server shows that it runs.
const HOST_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    pub created: Option<i64>,
    /// When its deletion was asked for. It stays until its finalizers or its grace period have run out.
    pub deletion_asked: Option<i64>,
    managers: Vec<Manager>,
    pub report: Option<Report>,
}

/// An entry of `managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Manager {
    name: String,
    subresource: String,
    time: Option<i64>,
}

/// A time from a client's own clock. The others are an API server's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub time: i64,
    /// The node whose clock that is, if the object says.
    pub node: Option<String>,
    /// It renews a lease, which is all that a lease is written for. Otherwise it is an event's.
    pub is_renewal: bool,
}

impl Stamps {
    /// `None` unless `value` is an object that can be read.
    pub fn of(key: &[u8], value: &[u8], keyring: &Keyring) -> Option<Self> {
        match Encoding::of(value) {
            Encoding::Encrypted(encrypted) => Self::of_plain(&keyring.decrypt(key, &encrypted).ok()?),
            _ => Self::of_plain(value),
        }
    }

    fn of_plain(value: &[u8]) -> Option<Self> {
        let parts: Parts = match Encoding::of(value) {
            Encoding::Protobuf => match Envelope::parse(value).ok()? {
                envelope if envelope.holds_json => serde_json::from_slice(envelope.raw).ok()?,
                envelope => Parts::of_protobuf(&envelope).ok()?,
            },
            Encoding::Json => serde_json::from_slice(value).ok()?,
            Encoding::Cbor => serde_json::from_value(document(value).ok()?).ok()?,
            Encoding::Encrypted(_) | Encoding::Other => return None,
        };
        Some(parts.into_stamps())
    }

    /// The newest time that an API server has put in it.
    pub fn changed(&self) -> Option<i64> {
        let managed = self.managers.iter().filter_map(|manager| manager.time).max();
        managed.max(self.created).max(self.deletion_asked)
    }

    /// The field manager that made this version. `None` where the write has left no trace of one.
    pub fn manager(&self, previous: Option<&Self>) -> Option<&str> {
        let previous = previous.filter(|previous| previous.created == self.created);
        if previous.is_none() && self.deletion_asked.is_some() {
            return None;
        }
        let is_new = |manager: &&Manager| previous.is_none_or(|previous| !previous.managers.contains(manager));
        let newest = self.managers.iter().filter(is_new).max_by_key(|manager| manager.time)?;
        let mut rivals = self.managers.iter().filter(is_new).filter(|other| other.time == newest.time);
        (rivals.all(|other| other.name == newest.name) && !newest.name.is_empty()).then_some(&newest.name)
    }
}

/// The fields that matter, under their names in JSON.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parts {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Option<Spec>,
    /// A custom resource may have anything under the names of an event's fields.
    source: Value,
    last_timestamp: Time,
    event_time: Time,
    series: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    labels: Option<Labels>,
    creation_timestamp: Time,
    deletion_timestamp: Time,
    deletion_grace_period_seconds: Option<i64>,
    managed_fields: Option<Vec<Managed>>,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "kubernetes.io/hostname")]
    host: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Managed {
    manager: String,
    subresource: String,
    time: Time,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    renew_time: Time,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
struct Time(Option<i64>);

impl From<Value> for Time {
    fn from(value: Value) -> Self {
        let time = value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
        Self(time.map(Timestamp::as_second))
    }
}

impl Time {
    fn of_protobuf(field: Field<'_>) -> Result<Self, Malformed> {
        let [seconds] = first_fields(field.bytes()?)?;
        Ok(Self(Some(seconds.int()?)))
    }

    fn plausible(self) -> Option<i64> {
        self.0.filter(|seconds| PLAUSIBLE.contains(seconds))
    }
}

impl Parts {
    fn of_protobuf(envelope: &Envelope<'_>) -> Result<Self, Malformed> {
        let fields: [Field<'_>; 11] = first_fields(envelope.raw)?;
        let field = |number: usize| fields[number - 1];
        let (api_version, kind) = (lossy(envelope.api_version), lossy(envelope.kind));
        let mut parts =
            Self { api_version, kind, metadata: Metadata::of_protobuf(field(1).bytes()?)?, ..Self::default() };
        if parts.is_lease() {
            let [_, _, _, renew_time] = first_fields(field(2).bytes()?)?;
            parts.spec = Some(Spec { renew_time: Time::of_protobuf(renew_time)? });
        } else if parts.is_event() {
            let [_, host] = first_fields(field(5).bytes()?)?;
            let [_, last_observed] = first_fields(field(11).bytes()?)?;
            parts.source = json!({"host": lossy(host.bytes()?)});
            parts.last_timestamp = Time::of_protobuf(field(7))?;
            parts.event_time = Time(Time::of_protobuf(field(10))?.0.max(Time::of_protobuf(last_observed)?.0));
        }
        Ok(parts)
    }

    fn is_lease(&self) -> bool {
        self.kind == "Lease" && self.api_version.starts_with("coordination.k8s.io/")
    }

    /// Those of `events.k8s.io` are stored in this form too.
    fn is_event(&self) -> bool {
        self.kind == "Event" && self.api_version == "v1"
    }

    fn report(&self) -> Option<Report> {
        let metadata = &self.metadata;
        if self.is_lease() {
            let labelled = || metadata.labels.as_ref()?.host.clone();
            let node = if metadata.namespace == NODE_LEASES { Some(metadata.name.clone()) } else { labelled() };
            Some(Report { time: self.spec.as_ref()?.renew_time.plausible()?, node, is_renewal: true })
        } else if self.is_event() {
            let times = [self.last_timestamp, self.event_time, Time::from(self.series["lastObservedTime"].clone())];
            let node = self.source["host"].as_str().filter(|host| !host.is_empty()).map(str::to_owned);
            Some(Report { time: times.into_iter().filter_map(Time::plausible).max()?, node, is_renewal: false })
        } else {
            None
        }
    }

    fn into_stamps(self) -> Stamps {
        let (report, metadata) = (self.report(), self.metadata);
        // The stored time is the end of the grace period.
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        let deletion_asked = Time(metadata.deletion_timestamp.0.map(|end| end.saturating_sub(grace))).plausible();
        let mut managers = Vec::new();
        for Managed { manager, subresource, time } in metadata.managed_fields.unwrap_or_default() {
            managers.push(Manager { name: manager, subresource, time: time.plausible() });
        }
        Stamps { created: metadata.creation_timestamp.plausible(), deletion_asked, managers, report }
    }
}

impl Metadata {
    fn of_protobuf(message: &[u8]) -> Result<Self, Malformed> {
        let mut metadata = Self::default();
        for field in Fields::new(message) {
            match field? {
                (1, name) => metadata.name = lossy(name.bytes()?),
                (3, namespace) => metadata.namespace = lossy(namespace.bytes()?),
                (8, time) => metadata.creation_timestamp = Time::of_protobuf(Field(Some(time)))?,
                (9, time) => metadata.deletion_timestamp = Time::of_protobuf(Field(Some(time)))?,
                (10, seconds) => metadata.deletion_grace_period_seconds = Some(seconds.int()?),
                (11, label) => {
                    let [name, value] = first_fields(label.bytes()?)?;
                    if name.bytes()? == HOST_LABEL.as_bytes() {
                        metadata.labels = Some(Labels { host: Some(lossy(value.bytes()?)) });
                    }
                }
                (17, entry) => {
                    let [manager, _, _, time, _, _, _, subresource] = first_fields(entry.bytes()?)?;
                    metadata.managed_fields.get_or_insert_default().push(Managed {
                        manager: lossy(manager.bytes()?),
                        subresource: lossy(subresource.bytes()?),
                        time: Time::of_protobuf(time)?,
                    });
                }
                _ => {}
            }
        }
        Ok(metadata)
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_772_366_400;

    fn at(second: i64) -> String {
        Timestamp::from_second(NOON + second).unwrap().to_string()
    }

    fn stamps(object: &Value) -> Stamps {
        Stamps::of(b"k", object.to_string().as_bytes(), &Keyring::default()).unwrap()
    }

    #[test]
    fn the_manager_is_the_one_whose_entry_is_new() {
        let version = |entries: &[(&str, i64)]| {
            let entries: Vec<_> =
                entries.iter().map(|(name, time)| json!({"manager": name, "time": at(*time)})).collect();
            stamps(&json!({"metadata": {"creationTimestamp": at(0), "managedFields": entries}}))
        };
        let (first, second) = (version(&[("helm", 0)]), version(&[("helm", 0), ("kubectl", 0)]));
        assert_eq!(first.manager(None), Some("helm"));
        assert_eq!(second.manager(Some(&first)), Some("kubectl"));
        assert_eq!(second.manager(None), None, "both are of one second");
        assert_eq!(second.manager(Some(&second)), None);
        assert_eq!(version(&[("helm", 9), ("kubectl", 0)]).manager(None), Some("helm"));
    }

    #[test]
    fn a_deletion_is_asked_for_before_its_grace_period() {
        let metadata =
            json!({"creationTimestamp": at(0), "deletionTimestamp": at(90), "deletionGracePeriodSeconds": 30});
        let pod = stamps(&json!({"metadata": metadata, "source": 7, "series": [], "eventTime": {}}));
        assert_eq!((pod.deletion_asked, pod.changed()), (Some(NOON + 60), Some(NOON + 60)));
        assert_eq!(stamps(&json!({"metadata": {"creationTimestamp": "1970-01-01T00:00:05Z"}})).changed(), None);
    }

    #[test]
    fn leases_and_events_name_the_node_whose_clock_they_show() {
        let lease = |metadata: Value| {
            let spec = json!({"renewTime": at(5)});
            stamps(
                &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}),
            )
        };
        let node = |stamps: Stamps| stamps.report.unwrap().node;
        assert_eq!(node(lease(json!({"name": "n1", "namespace": NODE_LEASES}))).unwrap(), "n1");
        assert_eq!(node(lease(json!({"name": "apiserver-x", "labels": {HOST_LABEL: "n2"}}))).unwrap(), "n2");
        assert_eq!(node(lease(json!({"name": "kube-scheduler"}))), None);
        let event = json!({"apiVersion": "v1", "kind": "Event", "source": {"host": "n3"}, "lastTimestamp": at(1),
            "series": {"lastObservedTime": at(7)}});
        assert_eq!(stamps(&event).report, Some(Report { time: NOON + 7, node: Some("n3".into()), is_renewal: false }));
    }
}
