//! Picks from a folder or bucket of backups the few that can help one member.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use etcdfsck_model::Member;
use etcdfsck_source::store::{self, Item, Role};
use etcdfsck_source::{Files, SourceError};

use crate::Source;

/// Each takes a download and a full check.
const MOST_OPENED: usize = 40;
/// Of files of any kind, in a folder that has other things too.
const MOST_TRIED: usize = 200;
/// The newest holds every old value that is still live, and a second settles who is right about one.
const NEWEST_KEPT: usize = 2;

pub struct Picked {
    /// Newest first.
    pub copies: Vec<Files>,
    /// How many files may be backups, and how many of those were looked into.
    pub listed: usize,
    pub opened: usize,
}

/// The newest sound backups that are shown to be of the history of `target`. If all of those were taken after its log
/// ends, also the newest that was not, since the log can be replayed on that.
pub fn pick_backups(target: &Files, folder: &Path) -> Result<Picked, SourceError> {
    let io_error = |error| SourceError::io(folder, error);
    let store = store::open(folder).map_err(io_error)?;
    let items = in_order(store::inventory(store.list().map_err(io_error)?.objects));
    let member = Member::read(target);
    let end = member.log.last_index().max(member.known_index());
    let mut picked = Picked { copies: Vec::new(), listed: items.len(), opened: 0 };
    let mut has_earlier = false;
    for item in items.into_iter().take(MOST_TRIED) {
        if picked.opened == MOST_OPENED || (has_earlier && picked.copies.len() >= NEWEST_KEPT) {
            break;
        }
        let files = match Files::open_one(Path::new(&store.locate(&item.key)), None) {
            Ok(files) => files,
            // An older backup must not stand in for one that could not be fetched.
            Err(SourceError::Io { path, error }) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(SourceError::Io { path, error });
            }
            Err(_) => continue,
        };
        picked.opened += 1;
        let vetted = Source::vet_all(&member, std::slice::from_ref(&files)).pop();
        let own = vetted.filter(|source| source.has_usable_rows() && source.is_copy_of(&member));
        let Some(index) = own.map(|source| source.member().backend.records.consistent_index) else { continue };
        if picked.copies.len() < NEWEST_KEPT || index <= end {
            has_earlier |= index <= end;
            picked.copies.push(files);
        }
    }
    Ok(picked)
}

/// The newest of each cluster's directory first, then the second newest of each, so that no busy cluster hides another.
fn in_order(mut items: Vec<Item>) -> Vec<Item> {
    let is_delta = |item: &Item| item.name.gardener.is_some_and(|name| name.is_delta);
    items.retain(|item| matches!(item.name.role, Role::Backup | Role::Unknown) && !is_delta(item));
    items.sort_by_key(|item| Reverse(item.taken()));
    let (mut seen, mut ranked) = (BTreeMap::<String, usize>::new(), Vec::new());
    for item in items {
        let rank = seen.entry(item.name.set.clone()).or_default();
        *rank += 1;
        ranked.push((*rank, item));
    }
    ranked.sort_by_key(|(rank, item)| (item.name.role != Role::Backup, *rank));
    ranked.into_iter().map(|(_, item)| item).collect()
}
