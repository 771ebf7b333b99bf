//! The keys to show for a revision that is compacted, and what they lack.

use etcdfsck_format::mvcc::Row;
use etcdfsck_model::Member;
use etcdfsck_model::past::{Earlier, OutOfReach};
use etcdfsck_model::replay::Keyspace;

use crate::names::Selection;
use crate::words::{count, quote};

const KEYS_NAMED: usize = 10;

pub struct Rewound<'a> {
    /// In the order of their keys.
    pub rows: Vec<Row<'a>>,
    /// Whether the start of the log is gone, so that they rest on inference.
    pub is_inferred: bool,
    /// Why they may not be all, or not right.
    pub missing: Vec<String>,
    /// The same, where all that can be lacking is Kubernetes' events.
    pub missing_events: Option<String>,
}

impl<'a> Rewound<'a> {
    /// `now` is what `member` serves. Fails with the reason, and with what else can be done.
    pub fn to(
        member: &'a Member<'a>,
        now: &Keyspace<'a>,
        revision: i64,
        selection: &Selection,
    ) -> Result<Self, String> {
        let earlier = Earlier::at(member, now, revision, selection.range(), |key| selection.contains(key))
            .map_err(|why| out_of_reach(revision, now.compacted(), why))?;
        let mut missing = Vec::new();
        if !earlier.lost.is_empty() {
            missing.push(format!(
                "the value of {} at revision {revision} is in neither the WAL nor the db: {}. An older backup with \
                 --replay has it",
                count(earlier.lost.len(), "key"),
                list(&earlier.lost)
            ));
        }
        if !earlier.doubtful.is_empty() {
            let (keys, names) = (count(earlier.doubtful.len(), "key"), list(&earlier.doubtful));
            missing.push(format!("the WAL has a write of {keys} that cannot be confirmed: {names}"));
        }
        let blind = |index: u64, deed: &str| {
            format!("entry {index} {deed}, which may have held keys that the WAL does not name")
        };
        missing.extend(earlier.blind_delete.map(|index| blind(index, "deleted a range")));
        let mut missing_events = None;
        match earlier.blind_expiry {
            Some(index) if !now.is_kubernetes() => missing.push(blind(index, "ended a lease")),
            Some(_) if selection.may_hold_expiring(&now.kubernetes_prefixes()) => {
                missing_events =
                    Some("events that are older than the WAL and have expired since then are left out".into());
            }
            _ => {}
        }
        Ok(Self { rows: earlier.rows, is_inferred: earlier.is_inferred, missing, missing_events })
    }
}

fn out_of_reach(revision: i64, compacted: i64, why: OutOfReach) -> String {
    const BACKUP: &str = "Name an older backup, with this member's data directory as --replay";
    match why {
        OutOfReach::TooOld(None) => format!("revision {revision} is compacted; the oldest is {compacted}. {BACKUP}"),
        OutOfReach::TooOld(Some(oldest)) => {
            format!("revision {revision} is compacted, and the WAL goes back only to {oldest}. Use an older backup")
        }
        OutOfReach::Between(before, after) => format!(
            "revision {revision} is compacted, and the WAL does not show which entry made it. {BACKUP}; or use --rev \
             {before} or --rev {after}"
        ),
    }
}

fn list(keys: &[&[u8]]) -> String {
    let mut names: Vec<_> = keys.iter().take(KEYS_NAMED).map(|key| quote(key)).collect();
    names.extend((keys.len() > KEYS_NAMED).then(|| format!("and {} more", keys.len() - KEYS_NAMED)));
    names.join(", ")
}
