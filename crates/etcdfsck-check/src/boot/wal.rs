//! How etcd picks its snapshot and reads its log. Unlike our reader, it never looks behind damage.

use etcdfsck_format::raft::{HardState, SnapshotMark};
use etcdfsck_format::wal::LARGE_RECORD;
use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::log::{Cause, Event, Fault, Scan};
use etcdfsck_model::{Member, SnapshotRule, Version};

use super::{Gate, NEVER_SERVES, defects, refuses};
use crate::Findings;

/// Releases without a cap allocate whatever a length word claims.
const UNALLOCATABLE: u64 = 16 << 30;

/// The snapshot that etcd starts from; index 0 for none.
#[derive(Default)]
pub(super) struct Start {
    pub index: u64,
    term: u64,
    /// Its content, if this release reads the file.
    pub cluster: Option<Cluster>,
}

#[derive(Default)]
pub(super) struct Reading {
    pub last: u64,
    state: HardState,
    marks: Vec<SnapshotMark>,
    has_identity: bool,
    has_gap: bool,
    /// It ended in what looks like a torn write, in a segment that etcd does not repair.
    is_cut_early: bool,
}

pub(super) fn choose_snapshot(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate<Start> {
    let rule = version.snapshot_rule();
    let mut valid = Vec::new();
    if rule != SnapshotRule::NewestFile {
        defects::purged_log(member, version, findings)?;
        let reading = read(member, &member.log.scans, version, 0, findings)?;
        valid = reading.marks.into_iter().filter(|mark| mark.index <= reading.state.commit).collect();
    }
    if rule == SnapshotRule::LastRecord {
        let Some(mark) = valid.last() else { return refuses("no snapshot record in the WAL") };
        return Ok(Start { index: mark.index, term: mark.term, cluster: None });
    }
    let mut files = member.snaps.iter().rev().filter_map(|snap| snap.loaded.as_ref().ok());
    let is_confirmed = |index, term| {
        rule == SnapshotRule::NewestFile || valid.iter().any(|mark| (mark.index, mark.term) == (index, term))
    };
    let Some(snapshot) = files.find(|snapshot| is_confirmed(snapshot.index, snapshot.term)) else {
        return Ok(Start::default());
    };
    match Cluster::from_snapshot(snapshot) {
        None => refuses("failed to recover from snapshot"),
        cluster => Ok(Start { index: snapshot.index, term: snapshot.term, cluster }),
    }
}

pub(super) fn read_from(
    member: &Member<'_>,
    version: Version,
    start: &Start,
    findings: &mut Findings,
) -> Gate<Reading> {
    let scans = &member.log.scans;
    let first = scans.iter().rposition(|scan| scan.segment.name.first_index <= start.index);
    let is_in_sequence = |scans: &&[Scan<'_>]| {
        scans.windows(2).all(|pair| pair[0].segment.name.sequence.checked_add(1) == Some(pair[1].segment.name.sequence))
    };
    let Some(scans) = first.map(|first| &scans[first..]).filter(is_in_sequence) else {
        return refuses("wal: file not found");
    };
    let reading = read(member, scans, version, start.index, findings)?;
    let Reading { last, state: HardState { commit, .. }, .. } = reading;
    if reading.has_gap {
        refuses("wal: slice bounds out of range")
    } else if reading.marks.iter().any(|mark| mark.index == start.index && mark.term != start.term) {
        refuses("wal: snapshot mismatch")
    } else if reading.is_cut_early {
        refuses("failed to read WAL, cannot be repaired: unexpected EOF")
    } else if !reading.has_identity {
        refuses("cannot use none as id")
    } else if reading.state != HardState::default() && !(start.index..=last).contains(&commit) {
        refuses(format!("state.commit {commit} is out of range [{}, {last}]", start.index))
    } else if commit == 0 && start.index == 0 && member.is_sole_voter() {
        refuses(NEVER_SERVES)
    } else {
        Ok(reading)
    }
}

fn read(
    member: &Member<'_>,
    scans: &[Scan<'_>],
    version: Version,
    snapshot_index: u64,
    findings: &mut Findings,
) -> Gate<Reading> {
    let mut reading = Reading { last: snapshot_index, ..Reading::default() };
    let (mut crc, mut identity) = (0, None);
    'segments: for (number, scan) in scans.iter().enumerate() {
        if !scan.segment.blob.unreadable().is_empty() {
            return refuses("input/output error");
        }
        defects::large_record(member, scan, version, findings)?;
        for (_, event) in &scan.events {
            match event {
                Event::Seed(seed) if crc != 0 && *seed != crc => return refuses("wal: crc mismatch"),
                Event::Seed(_) => {}
                Event::Metadata(other) if identity.get_or_insert(other) != &other => {
                    return refuses("wal: conflicting metadata found");
                }
                Event::Metadata(_) => reading.has_identity = true,
                Event::State(state) => reading.state = *state,
                Event::Snapshot(mark) => reading.marks.push(mark.clone()),
                Event::Entries(span) if span.last > snapshot_index => {
                    reading.has_gap |= span.first > reading.last.saturating_add(1);
                    reading.last = span.last;
                }
                Event::Entries(_) => {}
                Event::Fault(fault) if fault.cause == Cause::ZeroLength => {
                    crc = if fault.crc == 0 { crc } else { fault.crc };
                    continue 'segments;
                }
                Event::Fault(fault) => {
                    let is_last = number + 1 == scans.len();
                    pass_as_torn(fault, version, is_last)?;
                    return Ok(Reading { is_cut_early: !is_last, ..reading });
                }
            }
        }
        crc = if scan.events.is_empty() { crc } else { scan.crc };
    }
    Ok(reading)
}

fn pass_as_torn(fault: &Fault, version: Version, is_last: bool) -> Gate {
    let looks_torn = fault.zero_sector && is_last && version.detects_torn_writes();
    match fault.cause {
        _ if fault.claimed >= LARGE_RECORD && version.caps_record_size() => {
            refuses("wal: max entry size limit exceeded")
        }
        Cause::Cut if version.refuses_cut_frames() => refuses("wal: max entry size limit exceeded"),
        Cause::Cut if fault.claimed >= UNALLOCATABLE && !version.stores_term() => refuses("out of memory"),
        Cause::Checksum if !looks_torn => refuses("walpb: crc mismatch"),
        Cause::ShortRecord if version.takes_short_records_for_torn() => Ok(()),
        Cause::ShortRecord | Cause::Malformed if !looks_torn => refuses("proto: Record: illegal tag"),
        Cause::WrongType => refuses("unexpected block type"),
        _ => Ok(()),
    }
}
