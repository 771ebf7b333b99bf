//! Clock times in the Look commands: the flags that take one, and the column that shows one.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use etcdfsck_check::moment::{Period, Resolved, When};
use etcdfsck_model::past::Timeline;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use super::listing::remark;
use crate::failure::Failure;
use crate::output::Output;
use crate::time;

/// The flags `--rev`, for which 0 is the current revision, and `--at`.
#[derive(clap::Args)]
pub struct At {
    /// Read the keys as they were at this revision
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, value_parser = clap::value_parser!(i64).range(0..))]
    rev: i64,

    /// Like --rev, but by time (Kubernetes data only): 14:05, '2026-03-01 14:05:30 UTC' or '20m ago'
    #[arg(long, value_name = "TIME", conflicts_with = "rev", value_parser = time::parse)]
    at: Option<ZonedDateTime>,
}

/// The revision that was asked for in either way.
pub struct Asked {
    /// 0 for the current one.
    pub revision: i64,
    pub at: Option<Resolved>,
}

impl At {
    pub fn is_given(&self) -> bool {
        self.rev > 0 || self.at.is_some()
    }

    /// Says on standard error what a time came to. The inner error is why it came to nothing.
    pub fn resolve<T: std::borrow::Borrow<Timeline>>(
        &self,
        out: &mut Output,
        timeline: impl FnOnce() -> T,
    ) -> io::Result<Result<Asked, String>> {
        let Some(time) = &self.at else { return Ok(Ok(Asked { revision: self.rev, at: None })) };
        match Resolved::of(timeline().borrow(), time) {
            Ok(at) => {
                remark(out, &at.to_string())?;
                Ok(Ok(Asked { revision: at.revision, at: Some(at) }))
            }
            Err(why) => Ok(Err(why.to_string())),
        }
    }
}

#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Only what happened since this time (Kubernetes data only): 14:05, '2026-03-01 14:05:30 UTC' or '20m ago'
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<ZonedDateTime>,

    /// Only what happened up to this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<ZonedDateTime>,
}

impl PeriodFlags {
    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// Call it before doing any work.
    pub fn validate(&self) -> Result<(), Failure> {
        match (&self.since, &self.until) {
            (Some(since), Some(until)) if since > until => Err(Failure::usage("--since is later than --until")),
            _ => Ok(()),
        }
    }

    /// As [`At::resolve`].
    pub fn resolve(&self, out: &mut Output, timeline: &Timeline) -> io::Result<Result<Period, String>> {
        let period = Period::of(timeline, self.since.as_ref(), self.until.as_ref());
        for bound in period.iter().flat_map(|period| [&period.since, &period.until]).flatten() {
            remark(out, &bound.to_string())?;
        }
        Ok(period.map_err(|why| why.to_string()))
    }
}

/// A column of times in the local zone. It takes no room for a store that has none.
pub struct TimeColumn {
    zone: Option<TimeZone>,
    /// The last cell. Neighbouring lines are mostly of one second.
    last: RefCell<(Option<When>, Rc<str>)>,
}

impl TimeColumn {
    pub fn of(timeline: &Timeline) -> Self {
        let column = Self { zone: (!timeline.is_empty()).then(time::local_zone), last: RefCell::default() };
        column.last.replace((None, column.padded(|_| "?".into()).into()));
        column
    }

    pub fn heading(&self) -> String {
        self.padded(|_| "TIME".into())
    }

    pub fn cell(&self, when: Option<When>) -> Rc<str> {
        let mut last = self.last.borrow_mut();
        if last.0 != when {
            *last = (when, self.padded(|zone| when.map_or("?".into(), |when| when.in_words(zone))).into());
        }
        Rc::clone(&last.1)
    }

    fn padded(&self, text: impl FnOnce(&TimeZone) -> String) -> String {
        self.zone.as_ref().map(|zone| format!("{:30}  ", text(zone))).unwrap_or_default()
    }
}
