//! Values that several Look commands print alike.

use std::fmt;
use std::path::Path;

use etcdfsck_check::Hex;
use etcdfsck_check::words::defuse;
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

/// A place where a version of a key was found.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "common.source")]
pub struct Place {
    /// The kind of place.
    source: PlaceKind,
    /// The index of the WAL entry or of the `.snap` file.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u64>,
    /// The freed page.
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<u64>,
    /// The path of the copy that was given with `--from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PlaceKind {
    Backend,
    Log,
    FreedPage,
    Snap,
    Delta,
    Copy,
}

impl Place {
    /// `copies` are the paths of those that were used.
    pub fn of(source: &Source, copies: &[&Path]) -> Self {
        let bare = |source| Self { source, index: None, page: None, path: None };
        match *source {
            Source::Backend => bare(PlaceKind::Backend),
            Source::Log(index) => Self { index: Some(index), ..bare(PlaceKind::Log) },
            Source::FreedPage(page) => Self { page: Some(page), ..bare(PlaceKind::FreedPage) },
            Source::Delta => bare(PlaceKind::Delta),
            Source::Snapshot(index) => Self { index: Some(index), ..bare(PlaceKind::Snap) },
            Source::Copy(number) => {
                Self { path: copies.get(number).map(|path| path.display().to_string()), ..bare(PlaceKind::Copy) }
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.index.or(self.page).unwrap_or(0);
        match self.source {
            PlaceKind::Backend => write!(formatter, "db"),
            PlaceKind::Delta => write!(formatter, "delta"),
            PlaceKind::Log => write!(formatter, "WAL entry {number}"),
            PlaceKind::FreedPage => write!(formatter, "freed page {number}"),
            PlaceKind::Snap => write!(formatter, "snapshot {number}"),
            PlaceKind::Copy => write!(formatter, "{}", defuse(self.path.as_deref().unwrap_or_default())),
        }
    }
}
