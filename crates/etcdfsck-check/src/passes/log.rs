//! The log: every record readable, segments in one chain, raft's rules kept, and nothing committed missing.

use std::ops::RangeInclusive;

use etcdfsck_format::wal::SegmentName;
use etcdfsck_model::log::{Breach, Cause, Event, Fault, Irregularity};
use etcdfsck_model::replay::Replay;
use etcdfsck_model::{End, Member};
use etcdfsck_source::Kind;

use super::{capitalise, in_backend, in_blob};
use crate::catalogue::{backend, log as codes};
use crate::words::{count, span};
use crate::{Finding, Findings, Severity};

pub(crate) fn check(member: &Member<'_>, findings: &mut Findings) {
    let (log, files) = (&member.log, member.files);
    if log.scans.is_empty() {
        if files.kind == Kind::DataDir {
            let finding = Finding::new(&codes::WAL_MISSING, "The WAL directory is missing or holds no WAL file");
            let finding =
                finding.detail("If the WAL is somewhere else, mount it and pass --wal-dir before any repair.");
            findings.push(finding.in_file(files.relative(&files.wal_dir)));
        }
        return;
    }
    let end = member.log_end();
    for (number, scan) in log.scans.iter().enumerate() {
        if scan.events.is_empty() {
            let finding =
                in_blob(member, &scan.segment.blob, &codes::WAL_SEGMENT_EMPTY, "The WAL file holds no record");
            let is_harmless = number + 1 == log.scans.len() && end != End::Lost;
            findings.push(finding.severity(if is_harmless { Severity::Warning } else { Severity::Error }));
        }
        for (offset, fault) in scan.faults() {
            match end {
                End::Torn { segment, offset: torn } if segment == number && offset > torn => {}
                End::Torn { segment, offset: torn } if (segment, torn) == (number, offset) => {
                    let message = format!(
                        "A write after entry {} is incomplete; it was never committed",
                        log.last_index_before(number, offset)
                    );
                    findings
                        .push(in_blob(member, &scan.segment.blob, &codes::WAL_TORN_TAIL, message).at(offset as u64));
                }
                _ => findings.push(describe_fault(member, number, offset, fault)),
            }
        }
    }
    findings.extend(log.irregularities.iter().map(|irregularity| describe_irregularity(member, irregularity)));
    if log.identity.is_none() {
        findings.push(
            in_blob(member, &log.scans[0].segment.blob, &codes::WAL_IDENTITY, "No WAL file has its metadata record")
                .at(0),
        );
    }
    if files.kind == Kind::DataDir {
        check_start(member, findings);
        check_end(member, end, findings);
    }
}

/// Gives the entries that do not decode, among those that replay met or a start would apply.
pub(crate) fn check_entries(member: &Member<'_>, replay: Option<&Replay<'_>>, findings: &mut Findings) -> Vec<u64> {
    let mut undecodable = replay.map(|replay| replay.undecodable.clone()).unwrap_or_default();
    if member.version.has_backend() {
        let unapplied = member.log.entries_after(member.backend.records.consistent_index, member.last_to_apply());
        undecodable.extend(unapplied.filter(|logged| !logged.is_decodable()).map(|logged| logged.index));
    }
    undecodable.sort_unstable();
    undecodable.dedup();
    for logged in undecodable.iter().filter_map(|index| member.log.entry(*index)) {
        let message = format!("Entry {} does not decode", logged.index);
        let finding = in_blob(member, &logged.scan.segment.blob, &codes::WAL_ENTRY_UNDECODABLE, message);
        findings.push(finding.at(logged.offset as u64).raft_index(logged.index));
    }
    undecodable
}

/// The segment that holds the newest snapshot's index is needed, however old it looks. Before the first snapshot, that
/// is the very first segment.
fn check_start(member: &Member<'_>, findings: &mut Findings) {
    let snapshot = member.snapshots().map(|snapshot| snapshot.index).fold(member.log.snapshot_index(), u64::max);
    let Some(segment) = member.files.segments.first() else { return };
    let first = segment.name.first_index;
    let message = match snapshot {
        _ if first <= snapshot => return,
        // Damage may hide the record of a snapshot, and has a finding of its own.
        0 if member.log.faults().next().is_some() || !member.snaps.is_empty() || member.log.identity.is_none() => {
            return;
        }
        0 => format!(
            "The WAL begins at entry {first}, and no snapshot covers the earlier entries: {} is missing{}",
            SegmentName { sequence: 0, first_index: 0 },
            if segment.name.sequence > 1 { ", and so are the WAL files up to this one" } else { "" }
        ),
        _ => {
            format!(
                "The WAL begins at entry {first}, after the snapshot at {snapshot}: an earlier WAL file was deleted"
            )
        }
    };
    findings.push(in_blob(member, &segment.blob, &codes::WAL_SEGMENT_MISSING, message).expected(snapshot, first));
}

fn check_end(member: &Member<'_>, end: End, findings: &mut Findings) {
    let (log, applied) = (&member.log, member.backend.records.consistent_index);
    let (last, known) = (log.last_index(), member.known_index());
    let Some(scan) = log.scans.last() else { return };
    if end == End::IndexTooHigh {
        let message = format!(
            "The db claims to have applied entry {applied}, but neither the WAL nor the data in the db goes past entry \
             {last}"
        );
        let finding = in_backend(member, &backend::DB_CONSISTENT_INDEX, message).expected(last, applied);
        findings.push(finding.detail("etcd would skip every entry up to that index, new writes included."));
    } else if known > last {
        let witness = match known {
            _ if known == applied => "the db has applied",
            _ if known == log.state.commit => "the commit index is",
            _ => "there is a snapshot at",
        };
        let message = format!("The WAL ends at entry {last}, but {witness} {known}");
        let finding = in_blob(member, &scan.segment.blob, &codes::WAL_ENTRIES_LOST, message).at(scan.end as u64);
        let finding = finding.raft_index(last + 1).expected(known, last);
        findings.push(if member.may_have_outrun_log() {
            finding
                .severity(Severity::Warning)
                .detail("A healthy follower can be in this state if it was killed while it caught up.")
                .detail(
                    "But the files look the same if the disk dropped synced writes. In that case the member has lost \
                     those writes.",
                )
                .next_step(
                    "Start it only while the other members have a leader. If it panics with `tocommit`, run \
                     `etcdfsck repair` with --from for each of them.",
                )
        } else {
            finding.detail("Later writes that were only in the WAL may be lost too.")
        });
    } else if scan.is_closed() {
        let message = "The last WAL file is full, so a later one may have been deleted";
        let finding = in_blob(member, &scan.segment.blob, &codes::WAL_SEGMENT_MISSING, message);
        findings.push(
            finding.severity(Severity::Warning).detail("A crash while etcd starts a new WAL file looks the same."),
        );
    }
}

fn describe_fault(member: &Member<'_>, segment: usize, offset: usize, fault: &Fault) -> Finding {
    let (log, scan) = (&member.log, &member.log.scans[segment]);
    let (before, after) = (log.last_index_before(segment, offset), log.first_index_after(segment, offset));
    let own = scan.events.iter().find_map(|(at, event)| match event {
        Event::Entries(span) if *at == offset => Some(span.first..=span.first),
        _ => None,
    });
    let lost = after
        .filter(|_| before > 0 || scan.segment.name.sequence == 0)
        .map(|after| before.saturating_add(1)..=after.saturating_sub(1));
    let hit: Option<RangeInclusive<u64>> =
        if fault.mended.is_some() { own } else { lost.filter(|lost| !lost.is_empty()) };
    let subject = match &hit {
        Some(hit) if hit.start() == hit.end() => format!("Entry {}", hit.start()),
        _ if before == 0 => "A record".to_owned(),
        _ => format!("The record after entry {before}"),
    };
    let (code, problem) = match fault.cause {
        Cause::Checksum => (&codes::WAL_CHECKSUM, "fails its checksum"),
        Cause::ZeroLength => (&codes::WAL_UNREADABLE, "is zeroed"),
        Cause::Cut if fault.resumes.is_none() => (&codes::WAL_UNREADABLE, "is truncated at the end of the file"),
        Cause::Cut => (&codes::WAL_UNREADABLE, "has an impossible length"),
        Cause::ShortRecord | Cause::Malformed => (&codes::WAL_UNREADABLE, "does not decode"),
        Cause::WrongType => (&codes::WAL_UNREADABLE, "has the wrong type"),
    };
    let following = member.log.last_index().saturating_sub(hit.as_ref().map_or(before, |hit| *hit.end()));
    let message = match following {
        0 => format!("{subject} {problem}; no entry follows"),
        1 => format!("{subject} {problem}; 1 intact entry follows"),
        _ => format!("{subject} {problem}; {} follow", count(following, "intact entry")),
    };
    let mut finding = in_blob(member, &scan.segment.blob, code, message).at(offset as u64);
    if let Some(hit) = hit {
        let applied = if *hit.end() <= member.backend.records.consistent_index { "has already" } else { "has not yet" };
        let entries = span("entry", "entries", hit.start(), hit.end());
        finding = finding.raft_index(*hit.start()).detail(match member.backend.meta {
            Some(_) => format!("The db {applied} applied {entries}."),
            None => format!("{} cannot be read.", capitalise(&entries)),
        });
    }
    if fault.mended.is_some() {
        finding = finding.detail("The checksum shows what the record was, so it can be corrected without loss.");
    }
    if following > 0 {
        finding = finding.detail("Do not truncate the WAL here: etcd would start and then drop the next writes.");
    }
    finding
}

fn describe_irregularity(member: &Member<'_>, irregularity: &Irregularity) -> Finding {
    let segment = member.log.scans[irregularity.segment].segment;
    let (code, index, message) = match irregularity.breach {
        Breach::Sequence { previous } => (
            &codes::WAL_SEGMENT_MISSING,
            None,
            format!("WAL file number {} follows number {previous}", segment.name.sequence),
        ),
        Breach::Chain => {
            (&codes::WAL_SEGMENT_MISSING, None, "The WAL file does not continue the checksum of the one before".into())
        }
        Breach::OtherIdentity(other) => (
            &codes::WAL_IDENTITY,
            None,
            format!("The WAL file belongs to member {:x} of cluster {:x}", other.member_id, other.cluster_id),
        ),
        Breach::IndexGap { after, next } => {
            (&codes::WAL_RAFT_RULE, Some(next), format!("Entry {next} follows entry {after}"))
        }
        Breach::CommittedEntryReplaced { index } => {
            (&codes::WAL_RAFT_RULE, Some(index), format!("Entry {index} is replaced after it was committed"))
        }
        Breach::EntryTermFell { index, from, to } => {
            (&codes::WAL_RAFT_RULE, Some(index), format!("The term falls from {from} to {to} at entry {index}"))
        }
        Breach::StateFell { from, to } => {
            let show = |state: etcdfsck_format::raft::HardState| {
                format!("term {}, vote {:x}, commit {}", state.term, state.vote, state.commit)
            };
            (&codes::WAL_RAFT_RULE, None, format!("The hard state goes back from {} to {}", show(from), show(to)))
        }
    };
    let mut finding = in_blob(member, &segment.blob, code, message).at(irregularity.offset as u64);
    finding.evidence.raft_index = index;
    finding
}
