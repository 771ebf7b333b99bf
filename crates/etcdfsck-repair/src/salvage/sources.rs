//! Other backends that may hold this member's history: earlier commits in its own file, leftovers, and `--from`.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;

use etcdfsck_check::Diagnosis;
use etcdfsck_format::bolt::Meta;
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::{Backend, Records, carve_roots};
use etcdfsck_model::log::Log;
use etcdfsck_model::{End, Member, Sequel};
use etcdfsck_source::{Blob, Files, is_bolt};

/// Each takes a walk of the whole file, and an older root is ever less likely to be whole.
const EARLIER_COMMITS: usize = 6;

/// The copies of a backend in and around `member`: an operator's or a distribution's, a leader's, a defragmentation's.
pub(super) fn leftovers(files: &Files) -> Vec<Files> {
    let is_backend = |path: &Path| Blob::open(path).is_ok_and(|blob| is_bolt(&blob.head(1 << 17)));
    let places = files.others.iter().flat_map(|path| {
        ["member/snap/db", "snap/db", "db"].map(|inner| path.join(inner)).into_iter().chain([path.clone()])
    });
    let superseded = files.db.iter().map(|blob| blob.path().to_owned()).filter(|_| !files.snap_dbs.is_empty());
    places.chain(superseded).filter(|path| is_backend(path)).filter_map(|path| Files::open(&path, None).ok()).collect()
}

/// The member's files, with the last segment as it was before etcd took damage for a torn write and cut it there.
///
/// That only helps a sole voter whose backend is still ahead of the cut log: all that it logged since was skipped, and
/// so never acknowledged.
pub fn with_uncut_log(mut files: Files) -> Files {
    let last = files.segments.last().map(|segment| segment.name);
    let Some(copy) = files.broken.iter().position(|copy| Some(copy.name) == last) else { return files };
    let member = Member::read(&files);
    let Records { consistent_index: applied, term, .. } = member.backend.records;
    let is_due = applied > member.log.last_index() && member.is_sole_voter();
    drop(member);
    let swap = |files: &mut Files| files.segments.last_mut().map(|last| std::mem::swap(last, &mut files.broken[copy]));
    if is_due {
        swap(&mut files);
        let uncut = Log::read(&files.segments);
        let same_term = term.zip(uncut.term_at(applied)).is_none_or(|(stored, logged)| stored == logged);
        let is_better = uncut.last_index() >= applied && same_term && uncut.faults().next().is_some();
        drop(uncut);
        if is_better {
            files.broken.remove(copy);
        } else {
            swap(&mut files);
        }
    }
    files
}

pub(super) struct Source<'a> {
    /// For a sentence.
    pub name: String,
    /// `None` in the member's own file.
    pub path: Option<&'a Path>,
    pub origin: Provenance,
    pub file: &'a [u8],
    pub meta: Meta,
    pub consistent_index: u64,
    unreadable: &'a [Range<usize>],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Provenance {
    /// The member's own file, so its own history.
    OwnFile,
    Named,
    /// A backend that a leader sent along with its snapshot.
    Leader,
    Found,
}

impl<'a> Source<'a> {
    pub fn read(&self) -> Backend<'a> {
        Backend::read_commit(self.file, self.meta).without(self.unreadable)
    }

    /// Only if its small buckets can be read.
    fn new(
        name: String,
        origin: Provenance,
        (file, unreadable): (&'a [u8], &'a [Range<usize>]),
        meta: Meta,
    ) -> Option<Self> {
        let backend = Backend::read_records(file, meta).without(unreadable);
        let is_complete = backend.has_all_records()
            && [bucket::KEY, bucket::META].iter().all(|name| backend.buckets.contains_key(name));
        is_complete.then_some(Self {
            name,
            path: None,
            origin,
            file,
            meta,
            consistent_index: backend.records.consistent_index,
            unreadable,
        })
    }
}

/// Newest first.
pub(super) fn gather<'a>(diagnosis: &'a Diagnosis<'a>, leftovers: &'a [Files]) -> Vec<Source<'a>> {
    let member = &diagnosis.member;
    let mut sources = earlier_commits(member);
    let mut add = |vetted: &etcdfsck_check::Source<'a>, origin| {
        let Member { files, backend_file: Some(blob), backend, .. } = vetted.member() else { return };
        let Some(meta) = backend.meta.filter(|_| vetted.has_usable_rows()) else { return };
        // Where no rows tie the two, a whole log does not give way to a copy that lacks its last writes.
        let would_replace_the_log = origin != Provenance::Leader
            && vetted.rows == etcdfsck_check::Rows::Unproven
            && backend.records.consistent_index > member.log.last_index()
            && member.log_end() != End::Lost;
        if would_replace_the_log && member.sequel_in(vetted.member()) == Sequel::Doubtful {
            return;
        }
        let source = Source::new(vetted.name(), origin, (blob.bytes(), blob.unreadable()), meta);
        sources.extend(source.map(|source| Source { path: Some(&files.name), ..source }));
    };
    for named in &diagnosis.sources {
        add(named, Provenance::Named);
    }
    for found in etcdfsck_check::Source::vet_all(member, leftovers) {
        let is_leaders = member.files.snap_dbs.iter().any(|blob| blob.path() == found.path());
        add(&found, if is_leaders { Provenance::Leader } else { Provenance::Found });
    }
    sources.sort_by_key(|source| (Reverse(source.consistent_index), source.origin));
    sources
}

pub(super) fn knows_member(source: &Source<'_>, member: &Member<'_>) -> bool {
    let members = Backend::read_records(source.file, source.meta).records.membership.members;
    // A restored file still holds commits of the cluster that it came from, whose indexes count another log.
    let may_predate_it = member.log.is_born_from_restore() && !members.is_empty();
    (source.origin == Provenance::OwnFile && !may_predate_it) || member.id().is_some_and(|id| members.contains_key(&id))
}

/// bbolt never overwrites in place, so old roots lie in the file until their pages are reused.
fn earlier_commits<'a>(member: &Member<'a>) -> Vec<Source<'a>> {
    let (backend, geometry) = (&member.backend, member.backend.geometry());
    let high_water = (backend.file.len() / geometry.page_size) as u64;
    let roots = carve_roots(backend.file, geometry)
        .into_iter()
        .filter(|root| backend.meta.is_none_or(|meta| meta.root != *root));
    let commit = |root| {
        let meta = Meta { geometry, root, freelist: None, high_water, transaction: 0 };
        Source::new(
            format!("the commit whose root is page {root} of the same file"),
            Provenance::OwnFile,
            (backend.file, backend.unreadable),
            meta,
        )
    };
    let mut commits: Vec<_> = roots.filter_map(commit).collect();
    let previous = backend.metas.previous().map(|meta| meta.root);
    commits.sort_by_key(|source| (Reverse(source.consistent_index), Some(source.meta.root) != previous));
    commits.truncate(EARLIER_COMMITS);
    commits
}
