//! The log: every record readable, segments in one chain, raft's rules kept, and nothing committed missing.

use std::ops::RangeInclusive;

use etcdfsck_format::wal::{SEGMENT_SIZE, SPARE_SEGMENTS};
use etcdfsck_model::Member;
use etcdfsck_model::log::{Breach, Cause, Event, Fault, Irregularity, Scan};
use etcdfsck_model::replay::Replay;
use etcdfsck_source::Kind;

use super::{capitalise, in_backend, in_blob};
use crate::catalogue::{backend, log as codes};
use crate::words::{count, span};
use crate::{Finding, Findings, Severity};

/// What lies at the end of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Clean,
    /// A write that was interrupted, and so never acknowledged. It begins at this segment and offset.
    Torn {
        segment: usize,
        offset: usize,
    },
    /// Records that were once whole are gone, or may be: nobody can say how many.
    Lost,
    /// The log looks whole and the rows fit it, but the consistent index lies beyond it.
    IndexTooHigh,
}

/// The dangerous decision: is the end of the log harmless?
///
/// | Last fault                                   | Anything known beyond it?     | End          |
/// |----------------------------------------------|-------------------------------|--------------|
/// | none, or one with entries after it           | no                            | Clean        |
/// | none, or one with entries after it           | only the index, and disproved | IndexTooHigh |
/// | zeros as a tear makes, and no record after   | no                            | Torn         |
/// | cut, in a file that was not preallocated     | no                            | Torn         |
/// | any other                                    | no                            | Lost         |
/// | any                                          | yes                           | Lost         |
pub fn end_of(member: &Member<'_>, replay: Option<&Replay<'_>>) -> End {
    let log = &member.log;
    let Some((segment, scan)) = log.scans.iter().enumerate().rfind(|(_, scan)| !scan.events.is_empty()) else {
        return End::Lost;
    };
    let unmended = || scan.faults().filter(|(_, fault)| fault.mended.is_none());
    let known = known_index(member);
    let has_successor = segment + 1 < log.scans.len();
    if has_successor && is_closed(scan) {
        return End::Lost;
    }
    if let Some((offset, fault)) =
        unmended().find(|(offset, fault)| fault.resumes.is_none() && known <= last_index_before(member, scan, *offset))
    {
        let looks_torn = match fault.cause {
            // Room is reserved in advance, so a torn write does not shorten the file.
            Cause::Cut => {
                !scan.padded || scan.segment.blob.len() as u64 >= SEGMENT_SIZE || was_cut_by_etcd(member, scan)
            }
            Cause::ZeroLength => true,
            _ => fault.zero_sector,
        };
        let is_readable = scan.segment.blob.unreadable().iter().all(|range| range.end <= offset);
        return if looks_torn && is_readable { End::Torn { segment, offset } } else { End::Lost };
    }
    let ends_in_damage = unmended()
        .last()
        .is_some_and(|(offset, fault)| fault.resumes.is_none() || first_index_after(member, scan, offset).is_none());
    if ends_in_damage || log.state.commit > log.last_index() {
        End::Lost
    } else if known <= log.last_index() {
        End::Clean
    } else if replay.is_some_and(|replay| disproves_index(member, replay)) {
        End::IndexTooHigh
    } else {
        End::Lost
    }
}

/// The highest index that the log must once have reached. A sole voter only ever has snapshots of its own log.
fn known_index(member: &Member<'_>) -> u64 {
    let own = member.snapshots().find(|snapshot| member.id().is_some_and(|id| snapshot.conf_state.voters == [id]));
    member.log.state.commit.max(member.backend.records.consistent_index).max(own.map_or(0, |snapshot| snapshot.index))
}

/// Whether the last segment has a shape that etcd does not leave one in: full, or without its reserved room. A backend
/// can vouch for such a log, but nothing else can.
pub fn may_have_gone_on(member: &Member<'_>) -> bool {
    member.log.scans.last().is_some_and(|scan| {
        let is_short = scan.padded && !scan.events.is_empty() && (scan.segment.blob.len() as u64) < SEGMENT_SIZE;
        is_closed(scan) || (is_short && !was_cut_by_etcd(member, scan))
    })
}

/// The backend cannot have applied entries beyond the log if it lacks a write that the log has. Failing that, it
/// takes three signs together: it holds exactly what the log leads to, all of the log is committed, and etcd was
/// stopped cleanly, so that every acknowledged write is in the backend.
fn disproves_index(member: &Member<'_>, replay: &Replay<'_>) -> bool {
    let is_explained = replay.beyond.is_empty() && replay.last_stored_write.is_some() && member.backend.is_whole();
    let is_settled = member.log.state.commit == member.log.last_index()
        && !has_spare(member)
        && !member.log.scans.last().is_some_and(is_closed);
    let same_term = member.backend.records.term.is_none_or(|term| term <= member.log.state.term);
    let (stored, logged) = (&member.backend.records, &replay.state);
    let same_records = stored.leases.keys().eq(logged.leases.keys())
        && stored.alarms == logged.alarms
        && stored.compacted() == logged.keys.compacted()
        && stored
            .membership
            .members
            .keys()
            .all(|id| member.cluster.membership.members.contains_key(id) || member.log.is_born_from_restore());
    is_explained && (replay.first_unstored_write.is_some() || (is_settled && same_term && same_records))
}

/// etcd removes its spare segment when it stops cleanly.
fn has_spare(member: &Member<'_>) -> bool {
    member.files.others.iter().any(|path| SPARE_SEGMENTS.iter().any(|name| path.ends_with(name)))
}

/// Whether a follower may have been killed between applying entries and logging them. It has then acknowledged none
/// of them and is sound. But a disk that dropped the log's last synced writes leaves the very same files.
pub(crate) fn may_have_outrun_log(member: &Member<'_>) -> bool {
    let (log, records) = (&member.log, &member.backend.records);
    member.version.applies_before_logging()
        && member.cluster.conf_state.voters.iter().any(|voter| Some(*voter) != member.id())
        && has_spare(member)
        && (log.state.commit..records.consistent_index).contains(&log.last_index())
        && records.term.is_none_or(|term| term <= log.state.term)
        && log.faults().next().is_none()
        && log.scans.last().is_some_and(|scan| !scan.events.is_empty())
        && !may_have_gone_on(member)
}

/// Full, and cut to its content: etcd has gone on in a further segment.
fn is_closed(scan: &Scan<'_>) -> bool {
    scan.end as u64 >= SEGMENT_SIZE && scan.end == scan.segment.blob.len()
}

fn was_cut_by_etcd(member: &Member<'_>, scan: &Scan<'_>) -> bool {
    member.files.others.contains(&scan.segment.blob.path().with_extension("wal.broken"))
}

fn last_index_before(member: &Member<'_>, scan: &Scan<'_>, offset: usize) -> u64 {
    let earlier =
        member.log.scans.iter().take_while(|other| !std::ptr::eq(*other, scan)).flat_map(|other| &other.events);
    let index = |(_, event): &(usize, Event)| match event {
        Event::Entries(span) => Some(span.last),
        _ => None,
    };
    let events: Vec<_> = earlier.chain(scan.events.iter().take_while(|(at, _)| *at < offset)).collect();
    let marks =
        events.iter().filter_map(|(_, event)| if let Event::Snapshot(mark) = event { Some(mark.index) } else { None });
    marks.chain(events.iter().rev().copied().find_map(index)).max().unwrap_or(0)
}

fn first_index_after(member: &Member<'_>, scan: &Scan<'_>, offset: usize) -> Option<u64> {
    let later =
        member.log.scans.iter().skip_while(|other| !std::ptr::eq(*other, scan)).skip(1).flat_map(|other| &other.events);
    let mut events = scan.events.iter().filter(|(at, _)| *at >= offset).chain(later);
    events.find_map(|(_, event)| if let Event::Entries(span) = event { Some(span.first) } else { None })
}

pub(crate) fn check(member: &Member<'_>, replay: Option<&Replay<'_>>, findings: &mut Findings) {
    let (log, files) = (&member.log, member.files);
    if log.scans.is_empty() {
        if files.kind == Kind::DataDir {
            let finding = Finding::new(&codes::WAL_MISSING, "The WAL directory is absent or holds no segment");
            findings.push(finding.in_file(files.relative(&files.wal_dir)));
        }
        return;
    }
    let end = end_of(member, replay);
    for (number, scan) in log.scans.iter().enumerate() {
        if scan.events.is_empty() {
            let finding = in_blob(member, &scan.segment.blob, &codes::WAL_SEGMENT_EMPTY, "The segment holds no record");
            let is_harmless = number + 1 == log.scans.len() && end != End::Lost;
            findings.push(finding.severity(if is_harmless { Severity::Warning } else { Severity::Error }));
        }
        for (offset, fault) in scan.faults() {
            match end {
                End::Torn { segment, offset: torn } if segment == number && offset > torn => {}
                End::Torn { segment, offset: torn } if (segment, torn) == (number, offset) => {
                    let message = format!(
                        "A write after entry {} was cut short; it was never committed",
                        last_index_before(member, scan, offset)
                    );
                    findings
                        .push(in_blob(member, &scan.segment.blob, &codes::WAL_TORN_TAIL, message).at(offset as u64));
                }
                _ => findings.push(describe_fault(member, scan, offset, fault)),
            }
        }
    }
    findings.extend(log.irregularities.iter().map(|irregularity| describe_irregularity(member, irregularity)));
    if log.identity.is_none() {
        findings.push(
            in_blob(member, &log.scans[0].segment.blob, &codes::WAL_IDENTITY, "No segment has its metadata record")
                .at(0),
        );
    }
    if files.kind == Kind::DataDir {
        check_start(member, findings);
        check_end(member, end, findings);
    }
}

/// The segment that holds the newest snapshot's index is needed, however old it looks.
fn check_start(member: &Member<'_>, findings: &mut Findings) {
    let snapshot = member.snapshots().map(|snapshot| snapshot.index).fold(member.log.snapshot_index(), u64::max);
    if let Some(scan) = member.log.scans.first().filter(|scan| snapshot > 0 && scan.segment.name.first_index > snapshot)
    {
        let first = scan.segment.name.first_index;
        let message = format!(
            "The log begins at entry {first}, after the snapshot at {snapshot}: an earlier segment was deleted"
        );
        findings
            .push(in_blob(member, &scan.segment.blob, &codes::WAL_SEGMENT_MISSING, message).expected(snapshot, first));
    }
}

fn check_end(member: &Member<'_>, end: End, findings: &mut Findings) {
    let (log, applied) = (&member.log, member.backend.records.consistent_index);
    let (last, known) = (log.last_index(), known_index(member));
    let Some(scan) = log.scans.last() else { return };
    if end == End::IndexTooHigh {
        let message = format!(
            "The backend claims to have applied entry {applied}, but the log and the rows both end by entry {last}"
        );
        let finding = in_backend(member, &backend::DB_CONSISTENT_INDEX, message).expected(last, applied);
        findings.push(finding.detail("etcd would skip every entry up to that index, new writes included."));
    } else if known > last {
        let witness = match known {
            _ if known == applied => "the backend has applied",
            _ if known == log.state.commit => "the commit index is",
            _ => "there is a snapshot at",
        };
        let message = format!("The log ends at entry {last}, but {witness} {known}");
        let finding = in_blob(member, &scan.segment.blob, &codes::WAL_ENTRIES_LOST, message).at(scan.end as u64);
        let finding = finding.raft_index(last + 1).expected(known, last);
        findings.push(if may_have_outrun_log(member) {
            finding
                .severity(Severity::Warning)
                .detail("A follower that is killed while it catches up is left like this, and is sound.")
                .detail(
                    "A disk that dropped synced writes leaves the same files, and a member that has forgotten them.",
                )
                .next_step(
                    "Start it only while the other members have a leader. If it panics with `tocommit`, run \
                     `etcdfsck repair` with --from for each of them.",
                )
        } else {
            finding.detail("Writes after those, which only the log held, may be lost too.")
        });
    } else if is_closed(scan) {
        let message = "The last segment is full, so a later one may have been deleted";
        let finding = in_blob(member, &scan.segment.blob, &codes::WAL_SEGMENT_MISSING, message);
        findings.push(
            finding.severity(Severity::Warning).detail("A crash while etcd starts a new segment looks the same."),
        );
    }
}

fn describe_fault(member: &Member<'_>, scan: &Scan<'_>, offset: usize, fault: &Fault) -> Finding {
    let (before, after) = (last_index_before(member, scan, offset), first_index_after(member, scan, offset));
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
        Cause::Cut if fault.resumes.is_none() => (&codes::WAL_UNREADABLE, "is cut off by the end of the file"),
        Cause::Cut => (&codes::WAL_UNREADABLE, "has an impossible length"),
        Cause::ShortRecord | Cause::Malformed => (&codes::WAL_UNREADABLE, "does not decode"),
        Cause::WrongType => (&codes::WAL_UNREADABLE, "has the wrong type"),
    };
    let following = member.log.last_index().saturating_sub(hit.as_ref().map_or(before, |hit| *hit.end()));
    let message = match following {
        0 => format!("{subject} {problem}; no entry follows"),
        1 => format!("{subject} {problem}; 1 sound entry follows"),
        _ => format!("{subject} {problem}; {} follow", count(following, "sound entry")),
    };
    let mut finding = in_blob(member, &scan.segment.blob, code, message).at(offset as u64);
    if let Some(hit) = hit {
        let applied = if *hit.end() <= member.backend.records.consistent_index { "has already" } else { "has not yet" };
        let entries = span("entry", "entries", hit.start(), hit.end());
        finding = finding.raft_index(*hit.start()).detail(match member.backend.meta {
            Some(_) => format!("The backend {applied} applied {entries}."),
            None => format!("{} cannot be read.", capitalise(&entries)),
        });
    }
    if fault.mended.is_some() {
        finding = finding.detail("The checksum shows what the record was, so it can be corrected without loss.");
    }
    if following > 0 {
        finding = finding.detail("Do not truncate the log here: etcd would start and then drop the next writes.");
    }
    finding
}

fn describe_irregularity(member: &Member<'_>, irregularity: &Irregularity) -> Finding {
    let segment = member.log.scans[irregularity.segment].segment;
    let (code, index, message) = match irregularity.breach {
        Breach::Sequence { previous } => (
            &codes::WAL_SEGMENT_MISSING,
            None,
            format!("Segment number {} follows number {previous}", segment.name.sequence),
        ),
        Breach::Chain => {
            (&codes::WAL_SEGMENT_MISSING, None, "The segment does not continue the checksum of the one before".into())
        }
        Breach::OtherIdentity(other) => (
            &codes::WAL_IDENTITY,
            None,
            format!("The segment belongs to member {:x} of cluster {:x}", other.member_id, other.cluster_id),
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
