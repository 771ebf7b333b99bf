//! The backend against the log: each row as its entry wrote it, and the consistent index where the rows end.

use std::collections::BTreeSet;
use std::ops::Range;

use etcdfsck_format::mvcc::Row;
use etcdfsck_format::schema::{Permission, Role};
use etcdfsck_model::Member;
use etcdfsck_model::replay::{Discrepancy, Origin, Replay, State};

use super::{at_row, in_backend, in_blob};
use crate::catalogue::{backend as codes, log};
use crate::words::{count, escape, quote};
use crate::{Finding, Findings};

/// Fewer than this can all have failed in the ordinary course of things.
const UNMATCHED_PUTS: usize = 64;

pub(crate) fn check(member: &Member<'_>, replay: &Replay<'_>, findings: &mut Findings) {
    let is_whole = member.backend.is_whole();
    // What is missing because of a bad page is told with that page.
    let is_news = |discrepancy: &&Discrepancy<'_>| {
        is_whole || (replay.origin == Origin::Beginning && matches!(discrepancy, Discrepancy::Differs { .. }))
    };
    let mut unexplained = Vec::new();
    for discrepancy in replay.discrepancies.iter().filter(is_news) {
        match discrepancy {
            Discrepancy::Unexplained { position } => unexplained.push(*position),
            _ => findings.extend(describe(member, discrepancy)),
        }
    }
    if let Some(first) = replay.undecided.first() {
        let message = format!(
            "The outcome of {} could not be confirmed, the first at index {first}",
            count(replay.undecided.len(), "entry")
        );
        findings.push(Finding::new(&codes::REPLAY_UNDECIDED, message).raft_index(*first));
    }
    let puts = replay.unmatched_puts(&member.log);
    if is_whole && puts >= UNMATCHED_PUTS && member.backend.revision() > member.backend.records.compacted() {
        let message = format!("None of the {puts} applied entries that put keys matches any key version in the db");
        let finding = Finding::new(&codes::REPLAY_UNDECIDED, message);
        findings.push(finding.detail("Either all of them failed, or this db belongs to another WAL."));
    }
    findings.extend(dropped_writes(member, replay));
    let applied = member.backend.records.consistent_index;
    if is_whole && applied <= replay.state.index && applied <= member.log.last_index() {
        check_index(member, replay, findings);
        unexplained.extend(replay.beyond.clone());
        if replay.discrepancies.is_empty() && replay.undecided.is_empty() && replay.fits_index(applied) {
            findings.extend(
                differing_state(member, replay)
                    .into_iter()
                    .map(|message| in_backend(member, &codes::DB_STATE_DIFFERS, message)),
            );
        }
    }
    report_unexplained(member, replay, &unexplained, findings);
}

fn dropped_writes(member: &Member<'_>, replay: &Replay<'_>) -> Option<Finding> {
    let first = *replay.dropped.first()?;
    let message = format!(
        "The member refused {} that the WAL allows, the first at entry {first}",
        count(replay.dropped.len(), "committed write")
    );
    let mut finding = in_backend(member, &codes::DB_WRITE_REFUSED, message).raft_index(first);
    if let Some(put) = member.log.entry(first)?.puts().first() {
        finding = finding.key(put.key);
    }
    Some(finding)
}

fn describe(member: &Member<'_>, discrepancy: &Discrepancy<'_>) -> Option<Finding> {
    let history = &member.backend.history;
    let missing = |index: u64, key: &[u8], message: String| {
        in_backend(member, &codes::DB_WRITE_MISSING, message).raft_index(index).key(key)
    };
    Some(match *discrepancy {
        Discrepancy::Differs { index, position, logged } => {
            let stored = history.row(position);
            let message = format!(
                "Key {} at revision {}: {} in entry {index}",
                quote(logged.key),
                stored.revision,
                difference(&stored, &logged)
            );
            let finding = at_row(member, position, &codes::DB_ROW_DIFFERS, message).raft_index(index);
            let finding = if stored.key == logged.key { finding } else { finding.key(logged.key) };
            finding.detail(if history.is_live(position) {
                "etcd serves this key version now."
            } else {
                "It is an older version, which etcd serves to reads and watches at past revisions."
            })
        }
        Discrepancy::RowMissing { index, logged } => {
            let message = format!(
                "Entry {index} {} at revision {}, but the db has no such key version",
                action(&logged),
                logged.revision
            );
            missing(index, logged.key, message).revision(logged.revision.main)
        }
        Discrepancy::KeyMissing { index, key, .. } => missing(
            index,
            key,
            format!("Entry {index} puts key {}, and nothing deletes it, but the db does not have the key", quote(key)),
        ),
        Discrepancy::Skipped { index, logged } => {
            let message = format!(
                "Entry {index} {}, but the db continued to revision {} without it",
                action(&logged),
                logged.revision.main
            );
            missing(index, logged.key, message).revision(logged.revision.main)
        }
        Discrepancy::Unexplained { .. } => return None,
    })
}

/// The revisions between the last write before entry `index` and the first write from there on.
fn revisions_around(replay: &Replay<'_>, index: u64) -> Range<i64> {
    let written = replay.state.keys.written();
    let (before, after) = written.split_at(written.partition_point(|(_, by)| *by < index));
    let start = before.last().map_or(0, |(row, _)| row.revision.main.saturating_add(1));
    start..after.first().map_or(i64::MAX, |(row, _)| row.revision.main)
}

/// The rows at these positions have no entry in the log, unless they lie just where etcd has cut a part off.
fn report_unexplained(member: &Member<'_>, replay: &Replay<'_>, positions: &[usize], findings: &mut Findings) {
    let cuts = if positions.is_empty() { Vec::new() } else { member.cuts() };
    for &position in positions {
        let row = member.backend.history.row(position);
        let (key, revision) = (quote(row.key), row.revision);
        findings.push(
            match cuts.iter().find(|cut| revisions_around(replay, cut.first_index).contains(&revision.main)) {
                Some(cut) => {
                    let first = cut.first_index;
                    let message = format!(
                        "etcd truncated its WAL at entry {first}, which it had already applied. Key {key} at revision \
                     {revision} was written by a removed entry"
                    );
                    let finding = in_blob(member, &cut.copy.blob, &log::WAL_ENTRIES_CUT, message);
                    finding.raft_index(first).revision(revision.main).key(row.key)
                }
                None => {
                    let message = format!("No entry wrote key {key} at revision {revision}");
                    at_row(member, position, &codes::DB_ROW_UNEXPLAINED, message)
                }
            },
        );
    }
}

fn action(row: &Row<'_>) -> String {
    format!("{} key {}", if row.tombstone { "deletes" } else { "puts" }, quote(row.key))
}

fn difference(stored: &Row<'_>, logged: &Row<'_>) -> String {
    if stored.key != logged.key {
        format!("the db has the name {} instead of the one", quote(stored.key))
    } else if stored.tombstone != logged.tombstone {
        format!("the db has a {} instead of the opposite operation", if stored.tombstone { "delete" } else { "put" })
    } else if stored.value != logged.value {
        "the value differs from the one".to_owned()
    } else if stored.lease != logged.lease {
        "the lease differs from the one".to_owned()
    } else {
        "the version or creation revision does not match the write".to_owned()
    }
}

fn check_index(member: &Member<'_>, replay: &Replay<'_>, findings: &mut Findings) {
    let records = &member.backend.records;
    let applied = records.consistent_index;
    let finding = |message: String| in_backend(member, &codes::DB_CONSISTENT_INDEX, message);
    if let Some(index) = replay.first_unstored_write.filter(|index| *index <= applied) {
        let lacking = replay.state.keys.written().iter().filter(|(_, at)| (index..=applied).contains(at));
        findings.extend(
            lacking.filter_map(|&(logged, index)| describe(member, &Discrepancy::RowMissing { index, logged })),
        );
        let message = format!("The db claims to have applied entry {applied}, but its data ends before entry {index}");
        findings.push(finding(message).raft_index(index).expected(index - 1, applied));
    } else if let Some(index) = replay.last_stored_write.filter(|index| *index > applied) {
        let message =
            format!("The db claims to have applied only entry {applied}, but it holds the write of entry {index}");
        findings.push(
            finding(message)
                .raft_index(index)
                .expected(index, applied)
                .detail("etcd would apply the entries in between a second time."),
        );
    } else if let (Some(stored), Some(logged)) = (records.term.filter(|term| *term > 0), member.log.term_at(applied))
        && stored != logged
    {
        let message = format!("The db applied entry {applied} in term {stored}, but the WAL has it in term {logged}");
        findings.push(
            finding(message)
                .raft_index(applied)
                .expected(logged, stored)
                .detail("The two may come from different histories."),
        );
    }
}

/// Up to 3.4 these buckets can be ahead of the consistent index, so both sides are compared at the end of the log.
fn differing_state(member: &Member<'_>, replay: &Replay<'_>) -> Vec<String> {
    let (logged, stored) = (&replay.state, member.state_at(replay.state.index));
    if logged.index < member.log.last_index() && member.backend.records.term.is_none() {
        return Vec::new();
    }
    let mut messages = Vec::new();
    let mut compare = |kind: &str, describe: fn(&State<'_>) -> BTreeSet<String>| {
        let (logged, stored) = (describe(logged), describe(&stored));
        messages.extend(
            logged
                .difference(&stored)
                .map(|item| format!("Replaying the WAL gives {kind} {item}, but the db does not have that")),
        );
        messages.extend(
            stored
                .difference(&logged)
                .map(|item| format!("The db has {kind} {item}, but replaying the WAL does not give that")),
        );
    };
    if replay.is_certain_of_leases() {
        compare("a lease", |state| state.leases.keys().map(|id| format!("{id:x}")).collect());
    }
    compare("an alarm", |state| {
        state.alarms.iter().map(|alarm| format!("{} for member {:x}", alarm.name(), alarm.member_id)).collect()
    });
    if replay.origin == Origin::Beginning {
        compare("authentication", |state| state.auth.enabled.then(|| "switched on".to_owned()).into_iter().collect());
        compare("a user", |state| {
            let roles = |roles: &[Vec<u8>]| roles.iter().map(|role| escape(role)).collect::<BTreeSet<_>>();
            state
                .auth
                .users
                .values()
                .map(|user| format!("{} with roles {:?}", quote(&user.name), roles(&user.roles)))
                .collect()
        });
        compare("a role", |state| state.auth.roles.keys().map(|name| quote(name)).collect());
        compare("a permission", |state| {
            let grants =
                state.auth.roles.values().flat_map(|role| role.permissions.iter().map(move |grant| (role, grant)));
            let describe = |(role, grant): (&Role, &Permission)| {
                format!(
                    "of type {} on {} to {} for role {}",
                    grant.access,
                    quote(&grant.key),
                    quote(&grant.range_end),
                    quote(&role.name)
                )
            };
            grants.map(describe).collect()
        });
    }
    messages
}
