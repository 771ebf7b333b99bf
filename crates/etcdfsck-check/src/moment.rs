//! Clock times as operators give and read them, and what they mean in revisions.

use std::fmt;

use etcdfsck_format::mvcc::Row;
use etcdfsck_kube::{Keyring, Prefixes, Stamps};
use etcdfsck_model::past::{Located, Span, Timeline, Unlocated};
use etcdfsck_model::replay::Keyspace;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Serialize;

use crate::words::{defuse, duration};

/// In seconds. Beyond this a time says too little to pick a revision by, or to be shown as one.
const MOST_UNCERTAIN: i64 = 300;

/// The revision that corresponds to a time.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "common.moment")]
pub struct Resolved {
    /// The time as it was understood, with its offset.
    #[schemars(extend("format" = "date-time"))]
    time: String,
    /// Its zone: a name such as Europe/Berlin, or else an abbreviation or offset.
    zone: String,
    /// The newest revision that is known to be from before that time.
    pub revision: i64,
    /// The newest revision that can be from before it.
    last_possible_revision: i64,
    /// A write up to this long before the time may come after `revision`.
    uncertainty_seconds: i64,
    #[serde(skip)]
    in_words: String,
}

/// Why a time cannot be placed.
#[derive(Clone, Debug)]
pub struct NoEvidence {
    time: String,
    zone: TimeZone,
    lack: Lack,
}

#[derive(Clone, Copy, Debug)]
enum Lack {
    Outside(Unlocated),
    Vague(Located),
}

impl Resolved {
    pub fn of(timeline: &Timeline, time: &ZonedDateTime) -> Result<Self, NoEvidence> {
        match timeline.locate(time.timestamp()) {
            Ok(located) if located.uncertainty <= MOST_UNCERTAIN => Ok(Self::new(time, located)),
            Ok(located) => Err(NoEvidence::new(time, Lack::Vague(located))),
            Err(unlocated) => Err(NoEvidence::new(time, Lack::Outside(unlocated))),
        }
    }

    fn new(time: &ZonedDateTime, located: Located) -> Self {
        Self {
            time: time.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string(),
            zone: time.time_zone().iana_name().map_or_else(|| time.strftime("%Z").to_string(), str::to_owned),
            revision: located.revision,
            last_possible_revision: located.last_possible,
            uncertainty_seconds: located.uncertainty,
            in_words: in_words(time.timestamp(), time.time_zone()),
        }
    }
}

impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uncertainty = duration(self.uncertainty_seconds);
        write!(f, "{} is revision {}, with an uncertainty of {uncertainty}", self.in_words, self.revision)?;
        if self.last_possible_revision > self.revision {
            write!(f, " (up to revision {})", self.last_possible_revision)?;
        }
        Ok(())
    }
}

impl NoEvidence {
    fn new(time: &ZonedDateTime, lack: Lack) -> Self {
        Self { time: in_words(time.timestamp(), time.time_zone()), zone: time.time_zone().clone(), lack }
    }
}

impl fmt::Display for NoEvidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot find the revision for {}: ", self.time)?;
        match self.lack {
            Lack::Outside(Unlocated::NoTimes) => {
                write!(f, "etcd stores no times, and no Kubernetes object here has a timestamp. Use a revision instead")
            }
            Lack::Outside(Unlocated::Before(first)) => {
                write!(f, "the known times begin after {}. Use an older backup", in_words(first, &self.zone))
            }
            Lack::Outside(Unlocated::After(last)) => {
                write!(
                    f,
                    "the known times end at {}. Check the time zone, or use a newer copy",
                    in_words(last, &self.zone)
                )
            }
            Lack::Vague(Located { revision, last_possible, uncertainty }) => write!(
                f,
                "it is one of the revisions {revision} to {last_possible}, and the last known time is {} earlier. Use \
                 --rev, or a backup from around that time",
                duration(uncertainty)
            ),
        }
    }
}

/// `--since` and `--until`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Period {
    /// Set with `--since`, if that time is within the known times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Resolved>,
    /// Set with `--until`, if that time is within the known times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Resolved>,
    #[serde(skip)]
    bounds: Span,
}

impl Period {
    /// Fails if it lies wholly outside the known times.
    pub fn of(
        timeline: &Timeline,
        since: Option<&ZonedDateTime>,
        until: Option<&ZonedDateTime>,
    ) -> Result<Self, NoEvidence> {
        let place = |time: Option<&ZonedDateTime>, is_start: bool| {
            let Some(time) = time else { return Ok(None) };
            match timeline.locate(time.timestamp()) {
                Ok(located) => Ok(Some(Resolved::new(time, located))),
                Err(Unlocated::Before(first)) if is_start || time.timestamp() >= first => Ok(None),
                Err(Unlocated::After(_)) if !is_start => Ok(None),
                // An old write of which only the earliest time is known may still be in it.
                Err(Unlocated::NoTimes) if !timeline.is_empty() => Ok(None),
                Err(unlocated) => Err(NoEvidence::new(time, Lack::Outside(unlocated))),
            }
        };
        let bounds =
            Span { earliest: since.map(ZonedDateTime::timestamp), latest: until.map(ZonedDateTime::timestamp) };
        Ok(Self { since: place(since, true)?, until: place(until, false)?, bounds })
    }

    /// What may lie in the period is never left out.
    pub fn may_hold(&self, span: Span) -> bool {
        let is_before = span.latest.zip(self.bounds.earliest).is_some_and(|(latest, since)| latest <= since);
        let is_after = span.earliest.zip(self.bounds.latest).is_some_and(|(earliest, until)| earliest > until);
        !is_before && !is_after
    }
}

/// The time range in which something was written, according to the timestamps in Kubernetes objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "common.time")]
pub struct When {
    /// In UTC; null if unknown.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    earliest: Option<Timestamp>,
    /// In UTC; null if unknown.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    latest: Option<Timestamp>,
}

fn as_text<S: serde::Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

impl When {
    /// `None` if nothing is known.
    pub fn of(span: Span) -> Option<Self> {
        (span != Span::default()).then_some(Self { earliest: span.earliest, latest: span.latest })
    }

    /// "2026-03-01 14:05:03 CET ±2s", or "after 2026-03-01 14:05:03 CET".
    pub fn in_words(&self, zone: &TimeZone) -> String {
        match (self.earliest, self.latest) {
            (Some(earliest), Some(latest)) if latest.as_second() - earliest.as_second() <= 2 * MOST_UNCERTAIN => {
                let half = (latest.as_second() - earliest.as_second() + 1) / 2;
                let middle = Timestamp::from_second(earliest.as_second() + half).unwrap_or(earliest);
                format!("{} ±{half}s", in_words(middle, zone))
            }
            (Some(earliest), _) => format!("after {}", in_words(earliest, zone)),
            (None, Some(latest)) => format!("before {}", in_words(latest, zone)),
            (None, None) => "?".into(),
        }
    }
}

/// In a form that `--at` takes.
pub fn in_words(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

/// A sentence for each namespace among `rows` that is `Terminating`: a cluster that gets it back goes on deleting it.
pub fn namespaces_being_deleted<'a>(
    rows: impl IntoIterator<Item = Row<'a>>,
    keys: &Keyspace<'a>,
    prefixes: &Prefixes,
) -> Vec<String> {
    let asked = |row: &Row<'_>| Stamps::of(row.key, row.value, &Keyring::default())?.deletion_asked;
    let mut sentences = Vec::new();
    for mut row in rows {
        let Some(namespace) = prefixes.parse(row.key).filter(|key| key.is_namespace()) else { continue };
        let Some(time) = asked(&row).and_then(|second| Timestamp::from_second(second).ok()) else { continue };
        let way_back = loop {
            let previous = keys.get_at(row.key, row.mod_revision.saturating_sub(1));
            match previous.filter(|it| it.version.checked_add(1) == Some(row.version) && it.revision < row.revision) {
                Some(previous) if asked(&previous).is_some() => row = previous,
                Some(_) => break format!("--rev {}", row.mod_revision - 1),
                None => break format!("--at {time}"),
            }
        };
        sentences.push(format!(
            "The namespace {} is already being deleted here, and some of its objects may be gone. For the state before \
             the deletion began, use {way_back}.",
            defuse(namespace.name)
        ));
    }
    sentences
}
