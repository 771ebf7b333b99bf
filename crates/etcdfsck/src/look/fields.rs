//! Values that several Look commands print alike.

use etcdfsck_check::Hex;
use etcdfsck_format::schema::{Alarm, Permission};
use etcdfsck_model::past::Source;
use schemars::JsonSchema;
use serde::Serialize;

/// A lease ID as etcdctl writes it; none for 0.
pub fn lease_id(lease: i64) -> Option<Hex> {
    (lease != 0).then_some(Hex(lease.cast_unsigned()))
}

/// Lets text spell the variants of these enums as JSON does.
macro_rules! display_as_in_json {
    ($($name:ty),+) => {
        $(impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        })+
    };
}
pub(crate) use display_as_in_json;

display_as_in_json!(Change, Access, AlarmKind);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(extend("closed" = ["put", "delete"]))]
pub enum Change {
    Put,
    Delete,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(extend("closed" = ["read", "write", "readwrite"]))]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

impl Access {
    pub fn of(permission: &Permission) -> Self {
        match permission.access {
            Permission::READ => Self::Read,
            Permission::WRITE => Self::Write,
            _ => Self::ReadWrite,
        }
    }
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum AlarmKind {
    NoSpace,
    Corrupt,
    #[serde(rename = "unknown")]
    Unknown,
}

impl AlarmKind {
    pub fn of(alarm: &Alarm) -> Self {
        match alarm.kind {
            Alarm::NOSPACE => Self::NoSpace,
            Alarm::CORRUPT => Self::Corrupt,
            _ => Self::Unknown,
        }
    }
}

/// A place where a version of a key survives.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "common.source")]
pub struct Place {
    /// The kind of place.
    source: PlaceKind,
    /// The log entry, or the index of the `.snap` file.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u64>,
    /// The freed page.
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PlaceKind {
    Backend,
    Log,
    FreedPage,
    Snap,
    Delta,
}

impl Place {
    pub fn of(source: &Source) -> Self {
        match *source {
            Source::Backend => Self { source: PlaceKind::Backend, index: None, page: None },
            Source::Log(index) => Self { source: PlaceKind::Log, index: Some(index), page: None },
            Source::FreedPage(page) => Self { source: PlaceKind::FreedPage, index: None, page: Some(page) },
            Source::Delta => Self { source: PlaceKind::Delta, index: None, page: None },
            Source::Snapshot(index) => Self { source: PlaceKind::Snap, index: Some(index), page: None },
        }
    }
}
