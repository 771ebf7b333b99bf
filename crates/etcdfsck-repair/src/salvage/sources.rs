//! Other backends that may hold this member's history: leftovers in its directory, and `--from`.

use std::cmp::Reverse;
use std::path::Path;

use etcdfsck_check::Diagnosis;
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::{Backend, Records};
use etcdfsck_model::log::Log;
use etcdfsck_model::{End, Member, Sequel};
use etcdfsck_source::{Blob, Files, is_bolt};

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

/// A backend that passed its vetting.
pub(super) struct Source<'a> {
    /// For a sentence.
    pub name: String,
    pub path: &'a Path,
    pub origin: Provenance,
    pub records: Records,
    blob: &'a Blob,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Provenance {
    Named,
    /// A backend that a leader sent along with its snapshot.
    Leader,
    Found,
}

impl<'a> Source<'a> {
    pub fn read(&self) -> Backend<'a> {
        Backend::of(self.blob)
    }

    pub fn knows(&self, member: &Member<'_>) -> bool {
        member.id().is_some_and(|id| self.records.membership.members.contains_key(&id))
    }
}

/// Newest first.
pub(super) fn gather<'a>(diagnosis: &'a Diagnosis<'a>, leftovers: &'a [Files]) -> Vec<Source<'a>> {
    let (member, mut sources) = (&diagnosis.member, Vec::new());
    let mut add = |vetted: &etcdfsck_check::Source<'a>, origin| {
        let Member { files, backend_file: Some(blob), backend, .. } = vetted.member() else { return };
        let has_buckets = [bucket::KEY, bucket::META].iter().all(|name| backend.buckets.contains_key(name));
        if !(vetted.has_usable_rows() && backend.has_all_records() && has_buckets) {
            return;
        }
        // Where no rows tie the two, a whole log does not give way to a copy that lacks its last writes.
        let would_replace_the_log = origin != Provenance::Leader
            && vetted.rows == etcdfsck_check::Rows::Unproven
            && backend.records.consistent_index > member.log.last_index()
            && member.log_end() != End::Lost;
        if would_replace_the_log && member.sequel_in(vetted.member()) == Sequel::Doubtful {
            return;
        }
        sources.push(Source { name: vetted.name(), path: &files.name, origin, records: backend.records.clone(), blob });
    };
    for named in &diagnosis.sources {
        add(named, Provenance::Named);
    }
    for found in etcdfsck_check::Source::vet_all(member, leftovers) {
        let is_leaders = member.files.snap_dbs.iter().any(|blob| blob.path() == found.path());
        add(&found, if is_leaders { Provenance::Leader } else { Provenance::Found });
    }
    sources.sort_by_key(|source| (Reverse(source.records.consistent_index), source.origin));
    sources
}
