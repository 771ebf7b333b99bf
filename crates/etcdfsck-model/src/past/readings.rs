//! Reads the clocks in a run of writes, and tells the times that were taken for a write from those that it carries along.

use etcdfsck_kube::{Keyring, Report, Stamps};
use foldhash::HashMap;
use rayon::prelude::*;

use super::Deletion;
use super::clocks::{Clock, Reading};
use super::timeline::timestamp;
use crate::hashed::Hashed;
use crate::warm::{HANDFUL, warm_ends, warm_heads};

/// Seconds from a stored time to its write, at most: the fraction that was cut off, and the way to etcd.
pub(super) const LAG: i64 = 2;
/// Objects are decoded on all cores, this many at a time.
const BATCH: usize = 1 << 12;

/// A put of an object.
#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    pub revision: i64,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub is_creation: bool,
}

pub(super) type Deletions = HashMap<Vec<u8>, Vec<Deletion>>;

/// `writes` are in order of revision, and none is missing from `complete_from` on.
pub(super) fn read(writes: &[Write<'_>], complete_from: i64, keyring: &Keyring) -> (Vec<Reading>, Deletions) {
    let (mut reader, mut decoded) = (Reader { complete_from, ..Reader::default() }, Vec::new());
    for batch in writes.chunks(BATCH) {
        let ((), next) = rayon::join(|| reader.read_all(decoded), || decode(batch, keyring));
        decoded = next;
    }
    reader.read_all(decoded);
    (reader.readings, reader.deletions)
}

fn decode<'a>(writes: &[Write<'a>], keyring: &Keyring) -> Vec<Decoded<'a>> {
    let decode = |(position, write): (usize, &Write<'a>)| {
        if position % HANDFUL == 0 {
            let handful = || writes[position..].iter().take(HANDFUL);
            warm_ends(handful().map(|write| write.value));
            warm_heads(handful().map(|write| write.key));
        }
        let stamps = Stamps::of(write.key, write.value, keyring).unwrap_or_default();
        let seen = Seen {
            created: stamps.created,
            changed: stamps.changed(),
            reported: stamps.report.as_ref().map(|report| report.time),
            is_being_deleted: stamps.deletion_asked.is_some(),
        };
        let Write { revision, key, is_creation, .. } = *write;
        let Stamps { deletion_asked, report, .. } = stamps;
        Decoded { revision, key: Hashed::new(key), is_creation, seen, deletion_asked, report }
    };
    writes.par_iter().enumerate().with_min_len(4 * HANDFUL).with_max_len(8 * HANDFUL).map(decode).collect()
}

struct Decoded<'a> {
    revision: i64,
    key: Hashed<'a>,
    is_creation: bool,
    seen: Seen,
    deletion_asked: Option<i64>,
    report: Option<Report<'a>>,
}

/// The times in the last version of a key that was seen.
#[derive(Clone, Copy)]
struct Seen {
    created: Option<i64>,
    changed: Option<i64>,
    reported: Option<i64>,
    is_being_deleted: bool,
}

#[derive(Default)]
struct Reader<'a> {
    /// Every write from this revision on is known.
    complete_from: i64,
    /// The API server's first fresh time among those.
    complete_since: Option<i64>,
    seen: HashMap<Hashed<'a>, Seen>,
    clocks: HashMap<Vec<u8>, u32>,
    readings: Vec<Reading>,
    deletions: Deletions,
}

impl<'a> Reader<'a> {
    fn read_all(&mut self, writes: Vec<Decoded<'a>>) {
        for write in writes {
            self.read(write);
        }
    }

    fn read(&mut self, write: Decoded<'a>) {
        let Decoded { revision, is_creation, seen: now @ Seen { created, changed, reported, .. }, .. } = write;
        let before = self.seen.insert(write.key, now).filter(|before| before.created == created && !is_creation);
        let key = write.key.bytes;
        let is_complete = revision >= self.complete_from;
        // Compaction leaves the last version before it, and in a log it is there or older than all of the log.
        let follows_on = before.is_some() && is_complete;
        let complete_since = self.complete_since;
        let is_new = |time: i64| is_creation || follows_on || complete_since.is_some_and(|since| time > since + LAG);
        let is_renewal = write.report.as_ref().is_some_and(|report| report.is_renewal);

        if let Some(time) = changed.filter(|_| before.is_none_or(|before| before.changed != changed)) {
            // An object that is created with a later change has been copied from another store.
            let is_copy = is_creation && created.is_some_and(|created| time > created + LAG);
            let is_renewed = is_renewal && reported.is_some_and(|renewed| (renewed - time).abs() <= LAG);
            let is_fresh = (is_new(time) || is_renewed) && !is_copy;
            self.readings.push(Reading { revision, time, clock: Clock::ApiServer, is_fresh });
            if is_fresh && is_complete {
                self.complete_since.get_or_insert(time);
            }
        }
        if let Some(report) = write.report.filter(|_| before.is_none_or(|before| before.reported != reported)) {
            let clock = match report.node {
                Some(node) => Clock::Node(self.number_of(&node)),
                None => Clock::Client(self.number_of(key)),
            };
            let is_fresh = is_renewal || is_creation || follows_on;
            self.readings.push(Reading { revision, time: report.time, clock, is_fresh });
        }
        match write.deletion_asked {
            Some(asked) if before.is_none_or(|before| !before.is_being_deleted) => {
                let deletion = Deletion { revision, is_start: is_new(asked), asked: timestamp(asked), recreated: None };
                self.deletions.entry(key.to_vec()).or_default().push(deletion);
            }
            Some(_) => {}
            None => {
                if let Some(last) = self.deletions.get_mut(key).and_then(|all| all.last_mut()) {
                    last.recreated.get_or_insert(revision);
                }
            }
        }
    }

    fn number_of(&mut self, name: &[u8]) -> u32 {
        let next = self.clocks.len() as u32;
        self.clocks.get(name).copied().unwrap_or_else(|| *self.clocks.entry(name.to_vec()).or_insert(next))
    }
}
