//! Which of Gardener's deltas can be replayed on top of a full snapshot.

use std::collections::BTreeSet;

use super::report::{Backup, Doubt};
use crate::catalogue::store::CHAIN_BROKEN;
use crate::words::span;
use crate::{Finding, Severity};

/// The state that a restore reaches so far.
struct Reach {
    revision: i64,
    doubt: Option<Doubt>,
    encryption_keys: BTreeSet<String>,
}

pub(super) fn check(backups: &mut [Backup]) {
    let mut links: Vec<_> = backups.iter_mut().filter_map(|backup| Some((backup.name.gardener?, backup))).collect();
    links.sort_by_key(|(name, _)| name.order());
    let last_full = links.iter().rposition(|(name, backup)| !name.is_delta && backup.usable);
    let (mut reach, mut break_is_reported) = (None::<Reach>, false);
    for (at, (name, backup)) in links.into_iter().enumerate() {
        let Some(summary) = backup.summary.as_mut().filter(|_| backup.usable) else { continue };
        let first = summary.first_revision.unwrap_or(name.first);
        match &mut reach {
            _ if !name.is_delta => {
                let doubt = backup.doubt.filter(|doubt| *doubt >= Doubt::Undecodable);
                reach =
                    Some(Reach { revision: summary.revision, doubt, encryption_keys: summary.encryption_keys.clone() });
                break_is_reported = false;
            }
            Some(reach) if first - 1 <= reach.revision => {
                reach.revision = reach.revision.max(summary.revision);
                reach.encryption_keys.append(&mut summary.encryption_keys);
                summary.encryption_keys.clone_from(&reach.encryption_keys);
                reach.doubt = reach.doubt.max(backup.doubt);
                backup.doubt = reach.doubt;
            }
            _ => {
                let finding = match &reach {
                    _ if break_is_reported => Finding::new(&CHAIN_BROKEN, "It comes after a break in the chain"),
                    Some(reach) => {
                        let missing = span("revision", "revisions", reach.revision + 1, first - 1);
                        Finding::new(&CHAIN_BROKEN, format!("No healthy snapshot before it holds {missing}"))
                            .revisions(reach.revision + 1, first - 1)
                    }
                    None => Finding::new(&CHAIN_BROKEN, "No healthy full snapshot comes before it"),
                };
                backup.reject(match last_full {
                    _ if break_is_reported => finding.severity(Severity::Note),
                    Some(full) if full > at => finding.severity(Severity::Warning),
                    _ => finding,
                });
                break_is_reported = true;
            }
        }
    }
}
