//! Whether an alarm or authentication can have refused an entry.
//!
//! The log shows each change to them, but not how they stood when it began.

use std::collections::BTreeSet;

use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::request::{AuthChange, Envelope, Request, Topic};
use etcdfsck_format::schema::Permission;

use super::StoredState;
use super::align::could_put;
use crate::log::Log;
use crate::{Auth, Version};

/// Of the last puts before a gate was closed, how many are looked for among the rows, and how many must be found.
const PUTS_SOUGHT: usize = 64;
const PUTS_NEEDED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gate {
    Closed,
    /// A later entry closes it. That may repeat what an entry before the log had done.
    ProbablyOpen,
    Open,
}

/// How a gate stood from each of these entries on.
type Timeline = Vec<(u64, Gate)>;

pub(super) struct Gates<'a> {
    alarms: Timeline,
    /// For a request without a user.
    auth: Timeline,
    users: &'a Auth,
    version: Version,
    /// Whether rows bear out that the gates were open when the log began.
    began_open: bool,
}

impl<'a> Gates<'a> {
    pub fn new(log: &Log<'_>, stored: &StoredState<'a>) -> Self {
        let (alarms, auth) = (alarm_timeline(log, stored), auth_timeline(log, stored));
        let mut gates = Self { alarms, auth, users: &stored.records.auth, version: stored.version, began_open: false };
        gates.began_open = gates.have_first_puts_left_rows(log, stored);
        gates
    }

    pub fn for_entry(&self, index: u64, envelope: &Envelope<'_>) -> Gate {
        let by_auth = match envelope.user {
            [] => state_at(&self.auth, index),
            _ if self.is_permitted(envelope) => Gate::Open,
            _ => Gate::Closed,
        };
        match by_auth.min(state_at(&self.alarms, index)) {
            Gate::ProbablyOpen if self.began_open => Gate::Open,
            gate => gate,
        }
    }

    /// A request with the stored auth revision met the stored users.
    fn is_permitted(&self, envelope: &Envelope<'_>) -> bool {
        let may_put = match envelope.request {
            Request::Put(put) if !put.prev_kv => {
                self.users.permits(envelope.user, KeyRange::single(put.key), Permission::WRITE, self.version)
            }
            _ => false,
        };
        envelope.auth_revision == self.users.revision && (may_put || self.users.is_root(envelope.user))
    }

    fn have_first_puts_left_rows(&self, log: &Log<'_>, stored: &StoredState<'_>) -> bool {
        if self.alarms.iter().chain(&self.auth).all(|(_, gate)| *gate != Gate::ProbablyOpen) {
            return false;
        }
        let (history, mut keys, mut found) = (stored.history, BTreeSet::new(), 0);
        for logged in log.entries(1..=stored.records.consistent_index).rev().filter(|it| it.topic == Topic::Keys) {
            let envelope = logged.request().unwrap_or_default();
            let Request::Put(put) = envelope.request else { continue };
            if self.for_entry(logged.index, &envelope) != Gate::ProbablyOpen || !keys.insert(put.key) {
                continue;
            }
            let mut versions =
                std::iter::successors(history.newest_before(put.key, usize::MAX), |at| history.previous(*at));
            found += usize::from(versions.any(|position| could_put(&put, &history.row(position))));
            if keys.len() == PUTS_SOUGHT {
                break;
            }
        }
        found >= PUTS_NEEDED && (keys.len() - found) * PUTS_NEEDED <= found
    }
}

fn state_at(timeline: &Timeline, index: u64) -> Gate {
    let earlier = &timeline[..timeline.partition_point(|(from, _)| *from <= index)];
    earlier.last().map_or(Gate::Closed, |(_, gate)| *gate)
}

fn alarm_timeline(log: &Log<'_>, stored: &StoredState<'_>) -> Timeline {
    let changes = || log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Alarm);
    // An alarm stood at the start unless the first that the log says of it is to raise it.
    let (mut standing, mut unraised) = (stored.records.alarms.clone(), BTreeSet::new());
    for logged in changes().rev() {
        match logged.request().unwrap_or_default().request {
            Request::AlarmSet(alarm) => {
                standing.remove(&alarm);
                unraised.insert(alarm);
            }
            Request::AlarmClear(alarm) => _ = standing.insert(alarm),
            _ => {}
        }
    }
    unraised.retain(|alarm| !standing.contains(alarm));
    let gate = |is_closed: bool, is_sure: bool| match (is_closed, is_sure) {
        (true, _) => Gate::Closed,
        (false, false) => Gate::ProbablyOpen,
        (false, true) => Gate::Open,
    };
    let mut timeline = vec![(0, gate(!standing.is_empty(), unraised.is_empty()))];
    for logged in changes() {
        match logged.request().unwrap_or_default().request {
            Request::AlarmSet(alarm) => {
                standing.insert(alarm);
                unraised.remove(&alarm);
            }
            Request::AlarmClear(alarm) => _ = standing.remove(&alarm),
            _ => continue,
        }
        timeline.push((logged.index, gate(!standing.is_empty(), unraised.is_empty())));
    }
    timeline
}

fn auth_timeline(log: &Log<'_>, stored: &StoredState<'_>) -> Timeline {
    let is_on = stored.records.auth.enabled;
    let mut timeline = vec![(0, if is_on { Gate::Closed } else { Gate::Open })];
    let mut last = None;
    for logged in log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Auth) {
        let envelope = logged.request().unwrap_or_default();
        let Request::Auth(change @ (AuthChange::Enable | AuthChange::Disable)) = envelope.request else { continue };
        if last.replace(logged.index).is_none() {
            let was_off = change == AuthChange::Enable && envelope.user.is_empty();
            timeline = vec![(0, if was_off { Gate::ProbablyOpen } else { Gate::Closed })];
        }
        // Anyone can ask to switch it off, so only the backend says that it is.
        timeline.push((logged.index, Gate::Closed));
    }
    if let Some(last) = last.filter(|last| !is_on && *last <= stored.records.consistent_index) {
        timeline.push((last, Gate::Open));
    }
    timeline
}
