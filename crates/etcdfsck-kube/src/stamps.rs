//! The times that an object carries, read without building the object. All are in seconds since 1970.

use std::borrow::Cow;

use etcdfsck_format::Few;
use etcdfsck_format::proto::{Field, Fields, Malformed, first_fields};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::protobuf::{Envelope, document};
use crate::{Encoding, Keyring};

/// From 2014, when Kubernetes began, to 2200. Any other time is a placeholder, or from a clock that was never set.
const PLAUSIBLE: std::ops::Range<i64> = 1_388_534_400..7_258_118_400;
const NODE_LEASES: &str = "kube-node-lease";
/// On the lease by which an API server shows that it runs.
const HOST_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default)]
pub struct Stamps<'a> {
    pub created: Option<i64>,
    /// When its deletion was asked for. It stays until its finalizers or its grace period have run out.
    pub deletion_asked: Option<i64>,
    managers: Few<Manager<'a>>,
    pub report: Option<Report<'a>>,
}

/// An entry of `managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Manager<'a> {
    name: Cow<'a, [u8]>,
    subresource: Cow<'a, [u8]>,
    time: Option<i64>,
}

/// A time from a client's own clock. The others are an API server's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report<'a> {
    pub time: i64,
    /// The node whose clock that is, if the object says.
    pub node: Option<Cow<'a, [u8]>>,
    /// It renews a lease, which is all that a lease is written for. Otherwise it is an event's.
    pub is_renewal: bool,
}

impl<'a> Stamps<'a> {
    /// `None` unless `value` is an object that can be read.
    pub fn of(key: &[u8], value: &'a [u8], keyring: &Keyring) -> Option<Self> {
        match Encoding::of(value) {
            Encoding::Encrypted(encrypted) => {
                Some(Stamps::of_plain(&keyring.decrypt(key, &encrypted).ok()?)?.into_owned())
            }
            _ => Self::of_plain(value),
        }
    }

    fn of_plain(value: &'a [u8]) -> Option<Self> {
        let parts: Parts<'a> = match Encoding::of(value) {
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

    fn into_owned(self) -> Stamps<'static> {
        let own = |text: Cow<'_, [u8]>| Cow::Owned(text.into_owned());
        let own_manager =
            |Manager { name, subresource, time }| Manager { name: own(name), subresource: own(subresource), time };
        Stamps {
            created: self.created,
            deletion_asked: self.deletion_asked,
            managers: self.managers.into_iter().map(own_manager).collect(),
            report: self.report.map(|Report { time, node, is_renewal }| Report {
                time,
                node: node.map(own),
                is_renewal,
            }),
        }
    }

    /// The newest time that an API server has put in it.
    pub fn changed(&self) -> Option<i64> {
        let managed = self.managers.iter().filter_map(|manager| manager.time).max();
        managed.max(self.created).max(self.deletion_asked)
    }

    /// The field manager that made this version. `None` where the write has left no trace of one.
    pub fn manager(&self, previous: Option<&Self>) -> Option<Cow<'_, str>> {
        let previous = previous.filter(|previous| previous.created == self.created);
        if previous.is_none() && self.deletion_asked.is_some() {
            return None;
        }
        let is_new = |manager: &&Manager<'a>| previous.is_none_or(|previous| !previous.managers.contains(manager));
        let newest = self.managers.iter().filter(is_new).max_by_key(|manager| manager.time)?;
        let mut rivals = self.managers.iter().filter(is_new).filter(|other| other.time == newest.time);
        (rivals.all(|other| other.name == newest.name) && !newest.name.is_empty())
            .then(|| String::from_utf8_lossy(&newest.name))
    }
}

/// The fields that matter, under their names in JSON.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parts<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
    metadata: Metadata<'a>,
    spec: Option<Spec>,
    source: Source<'a>,
    last_timestamp: Time,
    event_time: Time,
    series: Series,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: Text<'a>,
    namespace: Text<'a>,
    labels: Option<Labels<'a>>,
    creation_timestamp: Time,
    deletion_timestamp: Time,
    deletion_grace_period_seconds: Option<i64>,
    managed_fields: ManagedFields<'a>,
}

#[derive(Default, Deserialize)]
struct Labels<'a> {
    #[serde(rename = "kubernetes.io/hostname")]
    host: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(from = "Option<Vec<Managed<'a>>>")]
struct ManagedFields<'a>(Few<Manager<'a>>);

impl<'a> From<Option<Vec<Managed<'a>>>> for ManagedFields<'a> {
    fn from(entries: Option<Vec<Managed<'a>>>) -> Self {
        Self(entries.into_iter().flatten().map(Managed::into_manager).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Managed<'a> {
    manager: Text<'a>,
    subresource: Text<'a>,
    time: Time,
}

impl<'a> Managed<'a> {
    fn into_manager(self) -> Manager<'a> {
        Manager { name: self.manager.0, subresource: self.subresource.0, time: self.time.plausible() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    renew_time: Time,
}

/// An event's host. A custom resource may have anything under the names of an event's fields.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
struct Source<'a>(Text<'a>);

impl From<Value> for Source<'_> {
    fn from(value: Value) -> Self {
        Self(value["host"].as_str().unwrap_or_default().to_owned().into())
    }
}

/// When an event was last observed.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
struct Series(Time);

impl From<Value> for Series {
    fn from(value: Value) -> Self {
        Self(value["lastObservedTime"].clone().into())
    }
}

/// Borrowed from protobuf, and copied from JSON.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
struct Text<'a>(Cow<'a, [u8]>);

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(text.into_bytes().into())
    }
}

impl<'a> From<&'a [u8]> for Text<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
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
    #[inline]
    fn of_protobuf(field: Field<'_>) -> Result<Self, Malformed> {
        let [seconds] = first_fields(field.bytes()?)?;
        Ok(Self(Some(seconds.int()?)))
    }

    fn plausible(self) -> Option<i64> {
        self.0.filter(|seconds| PLAUSIBLE.contains(seconds))
    }
}

impl<'a> Parts<'a> {
    fn of_protobuf(envelope: &Envelope<'a>) -> Result<Self, Malformed> {
        let fields: [Field<'a>; 11] = first_fields(envelope.raw)?;
        let field = |number: usize| fields[number - 1];
        let (api_version, kind) = (envelope.api_version.into(), envelope.kind.into());
        let mut parts =
            Self { api_version, kind, metadata: Metadata::of_protobuf(field(1).bytes()?)?, ..Self::default() };
        if parts.is_lease() {
            let [_, _, _, renew_time] = first_fields(field(2).bytes()?)?;
            parts.spec = Some(Spec { renew_time: Time::of_protobuf(renew_time)? });
        } else if parts.is_event() {
            let [_, host] = first_fields(field(5).bytes()?)?;
            let [_, last_observed] = first_fields(field(11).bytes()?)?;
            parts.source = Source(host.bytes()?.into());
            parts.last_timestamp = Time::of_protobuf(field(7))?;
            parts.event_time = Time(Time::of_protobuf(field(10))?.0.max(Time::of_protobuf(last_observed)?.0));
        }
        Ok(parts)
    }

    fn is_lease(&self) -> bool {
        *self.kind.0 == *b"Lease" && self.api_version.0.starts_with(b"coordination.k8s.io/")
    }

    /// Those of `events.k8s.io` are stored in this form too.
    fn is_event(&self) -> bool {
        *self.kind.0 == *b"Event" && *self.api_version.0 == *b"v1"
    }

    fn report(&self) -> Option<Report<'a>> {
        let metadata = &self.metadata;
        if self.is_lease() {
            let labelled = || Some(metadata.labels.as_ref()?.host.as_ref()?.0.clone());
            let node =
                if metadata.namespace.0 == NODE_LEASES.as_bytes() { Some(metadata.name.0.clone()) } else { labelled() };
            Some(Report { time: self.spec.as_ref()?.renew_time.plausible()?, node, is_renewal: true })
        } else if self.is_event() {
            let times = [self.last_timestamp, self.event_time, self.series.0];
            let node = Some(self.source.0.0.clone()).filter(|host| !host.is_empty());
            Some(Report { time: times.into_iter().filter_map(Time::plausible).max()?, node, is_renewal: false })
        } else {
            None
        }
    }

    fn into_stamps(self) -> Stamps<'a> {
        let (report, metadata) = (self.report(), self.metadata);
        // The stored time is the end of the grace period.
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        let deletion_asked = Time(metadata.deletion_timestamp.0.map(|end| end.saturating_sub(grace))).plausible();
        let managers = metadata.managed_fields.0;
        Stamps { created: metadata.creation_timestamp.plausible(), deletion_asked, managers, report }
    }
}

impl<'a> Metadata<'a> {
    fn of_protobuf(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut metadata = Self::default();
        for field in Fields::new(message) {
            match field? {
                (1, name) => metadata.name = name.bytes()?.into(),
                (3, namespace) => metadata.namespace = namespace.bytes()?.into(),
                (8, time) => metadata.creation_timestamp = Time::of_protobuf(Field(Some(time)))?,
                (9, time) => metadata.deletion_timestamp = Time::of_protobuf(Field(Some(time)))?,
                (10, seconds) => metadata.deletion_grace_period_seconds = Some(seconds.int()?),
                (11, label) => {
                    let [name, value] = first_fields(label.bytes()?)?;
                    if name.bytes()? == HOST_LABEL.as_bytes() {
                        metadata.labels = Some(Labels { host: Some(value.bytes()?.into()) });
                    }
                }
                (17, entry) => {
                    let [manager, _, _, time, _, _, _, subresource] = first_fields(entry.bytes()?)?;
                    let (manager, subresource) = (manager.bytes()?.into(), subresource.bytes()?.into());
                    let managed = Managed { manager, subresource, time: Time::of_protobuf(time)? };
                    metadata.managed_fields.0.push(managed.into_manager());
                }
                _ => {}
            }
        }
        Ok(metadata)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOON: i64 = 1_772_366_400;

    fn at(second: i64) -> String {
        Timestamp::from_second(NOON + second).unwrap().to_string()
    }

    fn stamps(object: &Value) -> Stamps<'static> {
        Stamps::of(b"k", object.to_string().as_bytes(), &Keyring::default()).unwrap().into_owned()
    }

    #[test]
    fn the_manager_is_the_one_whose_entry_is_new() {
        let version = |entries: &[(&str, i64)]| {
            let entries: Vec<_> =
                entries.iter().map(|(name, time)| json!({"manager": name, "time": at(*time)})).collect();
            stamps(&json!({"metadata": {"creationTimestamp": at(0), "managedFields": entries}}))
        };
        let (first, second) = (version(&[("helm", 0)]), version(&[("helm", 0), ("kubectl", 0)]));
        assert_eq!(first.manager(None).as_deref(), Some("helm"));
        assert_eq!(second.manager(Some(&first)).as_deref(), Some("kubectl"));
        assert_eq!(second.manager(None), None, "both are of one second");
        assert_eq!(second.manager(Some(&second)), None);
        assert_eq!(version(&[("helm", 9), ("kubectl", 0)]).manager(None).as_deref(), Some("helm"));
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
        let node = |stamps: Stamps| stamps.report.unwrap().node.map(|node| String::from_utf8(node.into()).unwrap());
        assert_eq!(node(lease(json!({"name": "n1", "namespace": NODE_LEASES}))).unwrap(), "n1");
        assert_eq!(node(lease(json!({"name": "apiserver-x", "labels": {HOST_LABEL: "n2"}}))).unwrap(), "n2");
        assert_eq!(node(lease(json!({"name": "kube-scheduler"}))), None);
        let event = json!({"apiVersion": "v1", "kind": "Event", "source": {"host": "n3"}, "lastTimestamp": at(1),
            "series": {"lastObservedTime": at(7)}});
        assert_eq!(stamps(&event).report, Some(Report { time: NOON + 7, node: Some(b"n3".into()), is_renewal: false }));
    }
}
