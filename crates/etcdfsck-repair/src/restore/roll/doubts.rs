//! Signs, during a replay, that etcd applied these entries to other data than the backup's.

use std::collections::BTreeSet;

use etcdfsck_check::words::{count, quote};
use etcdfsck_format::request::{Request, Topic};
use etcdfsck_format::schema::Alarm;
use etcdfsck_model::Member;
use etcdfsck_model::log::Logged;
use etcdfsck_model::replay::{Cause, Effect, Refusal as Denial, Refused, State};

use crate::error::Result;
use crate::restore::words::stops_short;

const KEYS_IN_A_SENTENCE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sign {
    /// The entry is refused under an alarm that only the backup knows of.
    Alarm,
    /// Its guard names a revision that the replay has not reached.
    Guard,
}

/// An entry that etcd may have taken, though the replay does not.
struct Doubt<'a> {
    sign: Sign,
    logged: Logged<'a>,
    /// The revision before it.
    revision: i64,
}

pub(super) struct Doubts<'a> {
    old: &'a Member<'a>,
    /// The log wrote rows of the backup, so nothing came between the two, and a wild guard is a client's mistake.
    is_tied: bool,
    /// The kinds of alarm that the log shows to be raised by now.
    known_alarms: BTreeSet<i32>,
    found: Vec<Doubt<'a>>,
}

impl<'a> Doubts<'a> {
    /// For a replay of the entries after `start`.
    pub fn new(old: &'a Member<'a>, start: u64, is_tied: bool) -> Self {
        let (mut known_alarms, mut raised_later) = (BTreeSet::new(), BTreeSet::new());
        for logged in old.log.entries(1..=u64::MAX).filter(|logged| logged.topic == Topic::Alarm) {
            match logged.request().unwrap_or_default().request {
                Request::AlarmSet(alarm) if logged.index <= start => _ = known_alarms.insert(alarm.kind),
                Request::AlarmSet(alarm) => _ = raised_later.insert(alarm.kind),
                // It shows that the backup's alarm still stood, unless it was raised anew in between.
                Request::AlarmClear(alarm) if !raised_later.contains(&alarm.kind) => {
                    _ = known_alarms.insert(alarm.kind)
                }
                _ => {}
            }
        }
        Self { old, is_tied, known_alarms, found: Vec::new() }
    }

    /// `refused` is the last entry that the replay has turned down.
    pub fn observe(&mut self, logged: &Logged<'a>, effect: &Effect<'_>, refused: Option<&Refused>) {
        if logged.topic == Topic::Alarm
            && let Request::AlarmSet(alarm) = logged.request().unwrap_or_default().request
        {
            self.known_alarms.insert(alarm.kind);
        }
        let Some(refused) = refused.filter(|refused| refused.index == logged.index) else { return };
        let revision = refused.revision.saturating_sub((!effect.rows.is_empty()).into());
        let sign = match effect.refusal {
            Some(Denial::NoSpace) if !self.known_alarms.contains(&Alarm::NOSPACE) => Sign::Alarm,
            Some(Denial::Corrupt) if !self.known_alarms.contains(&Alarm::CORRUPT) => Sign::Alarm,
            None if refused.cause == Cause::Guard && !self.is_tied => Sign::Guard,
            _ => return,
        };
        self.found.push(Doubt { sign, logged: *logged, revision });
    }

    /// Refuses, unless the old backend has come to the same revision by the same entries.
    pub fn settle(self, state: &State<'_>) -> Result<()> {
        let Some(first) = self.found.first() else { return Ok(()) };
        if self.old.backend.is_whole() {
            let theirs = self.old.state_at(state.index);
            if (theirs.index, theirs.keys.revision()) == (state.index, state.keys.revision()) {
                return Ok(());
            }
        }
        let cause = match first.sign {
            Sign::Alarm => "is refused because of an alarm that only the backup has",
            Sign::Guard => "has a condition on a revision that the replay has not reached",
        };
        let keys: BTreeSet<_> = self.found.iter().flat_map(|doubt| doubt.logged.puts()).map(|put| put.key).collect();
        let mut named: Vec<_> = keys.iter().take(KEYS_IN_A_SENTENCE).map(|key| quote(key)).collect();
        if keys.len() > named.len() {
            named.push(format!("and {} more", keys.len() - named.len()));
        }
        let reason = format!(
            "Entry {} {cause}. After this backup, the member may have been changed outside its WAL, for example by \
             `shrink` or a revision bump. It may have accepted {} that the replay drops{}{}. Use a newer backup.",
            first.logged.index,
            count(self.found.len(), "request"),
            if keys.is_empty() { "" } else { ", for " },
            named.join(", ")
        );
        Err(stops_short(reason, first.revision))
    }
}
