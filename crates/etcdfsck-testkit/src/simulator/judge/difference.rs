//! How a served key differs from the acknowledged one.

use crate::simulator::history::Row;
use crate::simulator::reading::{Content, ReadRow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Missing,
    Extra,
    OtherValue,
    Torn,
    OtherLease,
    /// The right value and lease, with another revision or version.
    Numbers,
}

impl Difference {
    pub fn between(due: Option<&Row>, found: Option<&ReadRow>) -> Option<Self> {
        let Some(found) = found else { return due.map(|_| Self::Missing) };
        let Some(due) = due else { return Some(Self::Extra) };
        match found.content {
            Content::Torn(_) => Some(Self::Torn),
            Content::Whole(value) if value != due.value => Some(Self::OtherValue),
            Content::Whole(_) if found.stamps.lease != due.stamps.lease => Some(Self::OtherLease),
            Content::Whole(_) => (found.stamps != due.stamps).then_some(Self::Numbers),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Extra => "extra",
            Self::OtherValue => "other value",
            Self::Torn => "torn",
            Self::OtherLease => "other lease",
            Self::Numbers => "other revision or version",
        }
    }
}
