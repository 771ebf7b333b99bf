//! How the log ends: whole, in a write that was never acknowledged, or with entries missing.

use etcdfsck_format::wal::{SEGMENT_SIZE, SPARE_SEGMENTS};
use etcdfsck_source::Segment;

use super::Member;
use crate::log::{Cause, Fault, Log, Scan};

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

/// Where etcd took damage for a torn write, cut its log and went on.
pub struct Cut<'a> {
    /// The segment as it was before.
    pub copy: &'a Segment,
    pub first_index: u64,
}

/// What the last segment with records ends in.
#[derive(Clone, Copy, Debug)]
enum Tail {
    /// A sound entry, or sound records after one.
    Whole,
    /// A fault of the shape that a torn write leaves, with nothing readable after it.
    Tear { segment: usize, offset: usize },
    /// Any other fault with no entry after it, or a segment whose successor is empty.
    Damage,
}

/// What shows that the log once went further than it can be read.
#[derive(Clone, Copy, Debug)]
enum Beyond {
    Nothing,
    /// Only the consistent index, which the backend's own rows contradict.
    DisprovedIndex,
    /// The commit index, a snapshot or the consistent index.
    Entries,
}

/// The dangerous decision: is the end of the log harmless?
fn judge(tail: Tail, beyond: Beyond) -> End {
    match (tail, beyond) {
        (Tail::Whole, Beyond::Nothing) => End::Clean,
        (Tail::Whole, Beyond::DisprovedIndex) => End::IndexTooHigh,
        (Tail::Tear { segment, offset }, Beyond::Nothing) => End::Torn { segment, offset },
        (Tail::Damage, _) | (_, Beyond::Entries | Beyond::DisprovedIndex) => End::Lost,
    }
}

impl Member<'_> {
    pub fn log_end(&self) -> End {
        *self.log_end.get_or_init(|| {
            let tail = self.tail();
            judge(tail, self.beyond(tail))
        })
    }

    /// The highest index that the log must once have reached. A sole voter only ever has snapshots of its own log.
    pub fn known_index(&self) -> u64 {
        let own = self.snapshots().find(|snapshot| self.id().is_some_and(|id| snapshot.conf_state.voters == [id]));
        self.log.state.commit.max(self.backend.records.consistent_index).max(own.map_or(0, |snapshot| snapshot.index))
    }

    /// Whether the last segment has a shape that etcd does not leave one in: full, or without its reserved room. A
    /// backend can vouch for such a log, but nothing else can.
    pub fn log_may_have_gone_on(&self) -> bool {
        let Some(scan) = self.log.scans.last() else { return false };
        let is_short = scan.padded && !scan.events.is_empty() && (scan.segment.blob.len() as u64) < SEGMENT_SIZE;
        scan.is_closed() || (is_short && self.files.broken_copy_of(scan.segment).is_none())
    }

    /// Whether a follower may have been killed between applying entries and logging them. It has then acknowledged
    /// none of them and is sound. But a disk that dropped the log's last synced writes leaves the very same files.
    pub fn may_have_outrun_log(&self) -> bool {
        let (log, records) = (&self.log, &self.backend.records);
        self.version.applies_before_logging()
            && self.cluster.conf_state.voters.iter().any(|voter| Some(*voter) != self.id())
            && self.has_spare_segment()
            && (log.state.commit..records.consistent_index).contains(&log.last_index())
            && records.term.is_none_or(|term| term <= log.state.term)
            && log.faults().next().is_none()
            && log.scans.last().is_some_and(|scan| !scan.events.is_empty())
            && !self.log_may_have_gone_on()
            && !self.lacks_its_last_puts()
    }

    /// The cuts that took entries which the backend had applied.
    pub fn cuts(&self) -> Vec<Cut<'_>> {
        let mut cuts = Vec::new();
        for copy in self.files.segments.iter().filter_map(|segment| self.files.broken_copy_of(segment)) {
            let uncut = Log::read(std::slice::from_ref(copy));
            let Some((_, offset, _)) = uncut.faults().next() else { continue };
            let first_index = uncut.last_index_before(0, offset).saturating_add(1).max(copy.name.first_index);
            if first_index <= self.backend.records.consistent_index {
                cuts.push(Cut { copy, first_index });
            }
        }
        cuts
    }

    fn tail(&self) -> Tail {
        let log = &self.log;
        let Some(segment) = log.scans.iter().rposition(|scan| !scan.events.is_empty()) else { return Tail::Damage };
        let scan = &log.scans[segment];
        if segment + 1 < log.scans.len() && scan.is_closed() {
            return Tail::Damage;
        }
        let unmended = || scan.faults().filter(|(_, fault)| fault.mended.is_none());
        if let Some((offset, fault)) = unmended().find(|(_, fault)| fault.resumes.is_none()) {
            return if self.looks_torn(scan, offset, fault) { Tail::Tear { segment, offset } } else { Tail::Damage };
        }
        match unmended().last() {
            Some((offset, _)) if log.first_index_after(segment, offset).is_none() => Tail::Damage,
            _ => Tail::Whole,
        }
    }

    fn looks_torn(&self, scan: &Scan<'_>, offset: usize, fault: &Fault) -> bool {
        let blob = &scan.segment.blob;
        let has_the_shape = match fault.cause {
            // Room is reserved in advance, so a torn write does not shorten the file.
            Cause::Cut => {
                !scan.padded || blob.len() as u64 >= SEGMENT_SIZE || self.files.broken_copy_of(scan.segment).is_some()
            }
            Cause::ZeroLength => true,
            _ => fault.zero_sector,
        };
        has_the_shape && blob.unreadable().iter().all(|range| range.end <= offset)
    }

    fn beyond(&self, tail: Tail) -> Beyond {
        let readable = match tail {
            Tail::Tear { segment, offset } => self.log.last_index_before(segment, offset),
            _ => self.log.last_index(),
        };
        if self.known_index() <= readable {
            Beyond::Nothing
        } else if matches!(tail, Tail::Whole) && self.log.state.commit <= readable && self.disproves_index() {
            Beyond::DisprovedIndex
        } else {
            Beyond::Entries
        }
    }

    /// The backend cannot have applied entries beyond the log if it lacks a write that the log has. Failing that, it
    /// takes three signs together: it holds exactly what the log leads to, all of the log is committed, and etcd was
    /// stopped cleanly, so that every acknowledged write is in the backend.
    fn disproves_index(&self) -> bool {
        let (log, stored) = (&self.log, &self.backend.records);
        if !self.backend.is_whole() || stored.consistent_index <= log.last_index() {
            return false;
        }
        let replay = self.replay();
        if !replay.beyond.is_empty() || replay.last_stored_write.is_none() {
            return false;
        }
        let is_settled = log.state.commit == log.last_index()
            && !self.has_spare_segment()
            && !log.scans.last().is_some_and(Scan::is_closed);
        let is_known = |id: &u64| self.cluster.membership.members.contains_key(id) || log.is_born_from_restore();
        let is_as_logged = stored.term.is_none_or(|term| term <= log.state.term)
            && stored.leases.keys().eq(replay.state.leases.keys())
            && stored.alarms == replay.state.alarms
            && stored.compacted() == replay.state.keys.compacted()
            && stored.membership.members.keys().all(is_known);
        replay.first_unstored_write.is_some() || (is_settled && is_as_logged)
    }

    /// etcd removes its spare segment when it stops cleanly.
    fn has_spare_segment(&self) -> bool {
        self.files.others.iter().any(|path| SPARE_SEGMENTS.iter().any(|name| path.ends_with(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_or_torn_end_with_nothing_known_beyond_it_is_harmless() {
        let (tear, torn) = (Tail::Tear { segment: 1, offset: 8 }, End::Torn { segment: 1, offset: 8 });
        for (tail, ends) in [
            (Tail::Whole, [End::Clean, End::IndexTooHigh, End::Lost]),
            (tear, [torn, End::Lost, End::Lost]),
            (Tail::Damage, [End::Lost, End::Lost, End::Lost]),
        ] {
            let judged = [Beyond::Nothing, Beyond::DisprovedIndex, Beyond::Entries].map(|beyond| judge(tail, beyond));
            assert_eq!(judged, ends, "{tail:?}");
        }
    }
}
