//! Which backups in a store would restore: each one checked alone, then each cluster's backups together.

mod cache;
mod chain;
mod clusters;
mod examine;
mod history;
mod layout;
mod report;
mod restores;
mod schedule;
mod summary;
#[cfg(test)]
mod tests;
mod traits;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use etcdfsck_kube::Keyring;
use etcdfsck_source::progress;
use etcdfsck_source::store::{Item, Name, Role, Shape, Store, inventory, join_key};
use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

pub use self::cache::Cache;
use self::examine::{Outcome, examine};
use self::layout::{Examined, Layout};
pub use self::report::{Audit, Backup, BackupKind, OtherFile, Set, Summary};
use crate::Finding;
use crate::catalogue::store::{BACKWARDS, NONE_USABLE, STALE, STUCK, UNREADABLE};
use crate::words::{count, duration};

/// How far ahead of UTC a name in local time can be.
const LARGEST_ZONE_OFFSET: SignedDuration = SignedDuration::from_hours(14);

pub struct Options {
    pub now: Timestamp,
    pub max_age: Option<SignedDuration>,
    /// Backups with the same content are expected.
    pub allow_idle: bool,
    pub shard: Option<Shard>,
    /// How many backups are checked at once.
    pub jobs: NonZero<usize>,
    /// The API server's encryption configuration, with which to try every object.
    pub keyring: Option<Keyring>,
}

/// One of several runs that divide a store among them. A cluster's backups stay together, to be compared.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// From 0.
    pub index: u64,
    pub count: NonZero<u64>,
}

impl Shard {
    /// By the name alone, since the runs list the store at different moments.
    fn holds(self, set: &str) -> bool {
        let hash = Sha256::digest(set).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        hash % self.count == self.index
    }
}

/// Fails only if the store cannot be listed.
pub fn audit(store: &dyn Store, options: &Options, cache: &mut Cache) -> io::Result<Audit> {
    let listing = store.list()?;
    let is_ours = |name: &Name| options.shard.is_none_or(|shard| shard.holds(&name.set));
    let mut audit = Audit::new(store.locate(""), options.now);
    let mut ignored = listing.ignored;
    let mut items = inventory(listing.objects);
    if items.iter().any(|item| item.name.role == Role::Backup) {
        let own = items.extract_if(.., |item| item.shape == Shape::DataDir && item.key.is_empty());
        ignored.extend(own.map(|_| ("member".to_owned(), "the member whose data directory holds these backups")));
    }
    let store_is_empty = items.is_empty();
    items.retain(|item| is_ours(&item.name));
    for (key, what) in ignored.into_iter().filter(|(key, _)| is_ours(&Name::of(key))) {
        audit.other_files.push(OtherFile { path: store.locate(&key), description: what.into(), expected: false });
    }
    for (key, reason) in listing.unreadable.into_iter().filter(|(key, _)| is_ours(&Name::of(key))) {
        let finding = Finding::new(&UNREADABLE, format!("It could not be read: {reason}"));
        audit.findings.push(finding.in_file(key));
    }

    let mut directories: BTreeMap<String, Vec<Examined>> = BTreeMap::new();
    for file in examine_all(store, items, options, cache) {
        directories.entry(file.item.name.set.clone()).or_default().push(file);
    }
    for (directory, files) in &directories {
        audit.add_directory(store, directory, files, options);
    }
    // A shard may be given no cluster at all.
    if audit.sets.is_empty() && (store_is_empty || options.shard.is_none_or(|shard| shard.count.get() == 1)) {
        let has_unread = audit.findings.has(&UNREADABLE);
        let message = if has_unread { "No backup in the store could be read" } else { "The store holds no backup" };
        audit.findings.push(Finding::new(&NONE_USABLE, message));
    }
    audit.sets.sort_by(|a, b| a.path.cmp(&b.path));
    audit.targets.sort_by(|a, b| a.set.cmp(&b.set));
    audit.choose_best();
    Ok(audit)
}

/// Threads of their own, not the shared pool's: these wait on the network, and each may hold an unpacked backup.
fn examine_all(store: &dyn Store, items: Vec<Item>, options: &Options, cache: &mut Cache) -> Vec<Examined> {
    progress::begin_job(items.iter().map(Item::size).fold(0, u64::saturating_add));
    let next = AtomicUsize::new(0);
    let outcomes: Vec<_> = items.iter().map(|_| std::sync::OnceLock::new()).collect();
    let work = || {
        while let Some((item, slot)) =
            Some(next.fetch_add(1, Relaxed)).and_then(|at| items.get(at).zip(outcomes.get(at)))
        {
            slot.get_or_init(|| match cache.get(&store.locate(&item.key), item, options) {
                Some(outcome) => (outcome, true),
                None => (examine(store, item, options.keyring.as_ref()), false),
            });
            progress::advance_job(item.size());
        }
    };
    std::thread::scope(|scope| (0..options.jobs.get().min(items.len())).for_each(|_| drop(scope.spawn(work))));
    progress::end_job();
    cache.expire(options.now);
    let mut examined = Vec::new();
    for (item, slot) in items.into_iter().zip(outcomes) {
        let Some((outcome, cached)) = slot.into_inner().filter(|(outcome, _)| !matches!(outcome, Outcome::Gone)) else {
            continue;
        };
        if !cached {
            cache.put(store.locate(&item.key), &item, options, &outcome);
        }
        examined.push(Examined { item, outcome, cached });
    }
    examined
}

impl Audit {
    fn add_directory(&mut self, store: &dyn Store, directory: &str, files: &[Examined], options: &Options) {
        let mut layout = Layout::new(store, files);
        let is_managed = files.iter().any(|file| matches!(file.item.name.role, Role::Control(_)));
        let first = self.targets.len();
        for (part, mut backups) in clusters::split(std::mem::take(&mut layout.backups)).into_iter().enumerate() {
            let key = match backups.first() {
                None if !is_managed => continue,
                Some(backup) if part > 0 => join_key(directory, &backup.name.job),
                _ => directory.to_owned(),
            };
            clusters::check(&mut backups);
            restores::check(&mut backups);
            history::check(&mut backups, options.allow_idle);
            chain::check(&mut backups);
            schedule::check(&mut backups);
            let set = judge_set(store.locate(&key), &mut backups, options);
            if set.usable == 0 {
                let message = format!("{} holds {}, and none is usable", set.path, count(set.backups, "backup"));
                self.findings.push(Finding::new(&NONE_USABLE, message).in_file(key));
            }
            self.sets.push(set);
            self.targets.append(&mut backups);
        }
        layout.check_control(directory, &self.targets[first..]);
        self.findings.extend(layout.findings);
        self.other_files.append(&mut layout.others);
    }

    /// One cluster may have several directories, such as `hourly` and `weekly`.
    fn choose_best(&mut self) {
        let bests: Vec<_> = self.sets.iter().filter_map(|set| Some((set.usable, self.best_of(set)?))).collect();
        let Some((_, largest)) = bests.iter().max_by_key(|(usable, best)| (*usable, preference(best))) else { return };
        let is_same_cluster = |other: &&Backup| {
            let both = largest.summary.as_ref().zip(other.summary.as_ref());
            both.is_some_and(|(ours, theirs)| !ours.member_ids.is_disjoint(&theirs.member_ids))
        };
        let best = bests.iter().map(|(_, best)| *best).filter(is_same_cluster).max_by_key(|best| preference(best));
        let best = best.unwrap_or(largest);
        (self.best, self.encryption_keys) = (Some(best.path.clone()), encryption_keys(best));
    }
}

fn judge_set(path: String, backups: &mut [Backup], options: &Options) -> Set {
    backups.iter_mut().for_each(|backup| backup.set.clone_from(&path));
    let best = backups.iter().filter(|backup| backup.usable).max_by_key(|backup| preference(backup));
    let mut set = Set {
        path,
        backups: backups.len(),
        usable: backups.iter().filter(|backup| backup.usable).count(),
        best: best.map(|best| best.path.clone()),
        encryption_keys: best.map(encryption_keys).unwrap_or_default(),
        newest: None,
        stale: false,
    };
    let is_newer = |backup: &Backup| !backup.findings.has(&STUCK) && !backup.findings.has(&BACKWARDS);
    let fresh = backups.iter_mut().filter(|backup| backup.usable && is_newer(backup));
    if let Some(newest) = fresh.max_by_key(|backup| saved_at(backup, options.now)) {
        let time = *set.newest.insert(saved_at(newest, options.now));
        let age = time.duration_until(options.now);
        if let Some(limit) = options.max_age.filter(|limit| age > *limit) {
            let (age, limit) = (duration(age.as_secs()), duration(limit.as_secs()));
            let message = format!("It is the newest usable backup, and is {age} old; the limit is {limit}");
            newest.findings.push(Finding::new(&STALE, message));
            set.stale = true;
        }
    }
    set
}

/// A name in local time, or from a wrong clock, must not make a backup look fresher than its file is.
fn saved_at(backup: &Backup, now: Timestamp) -> Timestamp {
    let is_ahead = backup.time > now || backup.modified.duration_until(backup.time) <= LARGEST_ZONE_OFFSET;
    if is_ahead { backup.time.min(backup.modified) } else { backup.time }
}

/// Greater is better.
fn preference(backup: &Backup) -> impl Ord + use<> {
    let revision = backup.summary.as_ref().map(|summary| summary.revision);
    (std::cmp::Reverse(backup.doubt), backup.time, revision, std::cmp::Reverse(backup.findings.len()))
}

fn encryption_keys(backup: &Backup) -> BTreeSet<String> {
    backup.summary.as_ref().map(|summary| summary.encryption_keys.clone()).unwrap_or_default()
}
