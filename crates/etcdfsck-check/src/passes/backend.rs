//! The bbolt file: meta pages, size, tree, freelist, and the records of the small buckets.

use std::collections::BTreeSet;

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::schema::bucket;
use etcdfsck_model::backend::{FREELIST, PageFault, RowFault};
use etcdfsck_model::replay::{Discrepancy, Replay};
use etcdfsck_model::{Bitmap, Member};
use etcdfsck_source::Kind;

use super::in_backend;
use crate::catalogue::Concern;
use crate::catalogue::backend as codes;
use crate::words::{count, escape, quote, size, span};
use crate::{Finding, Findings, Severity};

const KEYS_IN_TEXT: usize = 5;
const KEYS_IN_EVIDENCE: usize = 1000;

/// A start can make up for these: etcd rebuilds a missing backend from a whole log, and grows a short one.
pub(crate) fn check_file(member: &Member<'_>, findings: &mut Findings) {
    let (backend, kind) = (&member.backend, member.files.kind);
    let length = backend.file.len() as u64;
    if length == 0 && (kind == Kind::Db || (kind == Kind::DataDir && member.version.has_backend())) {
        let problem = if member.backend_file.is_some() { "is empty" } else { "does not exist" };
        findings.push(in_backend(member, &codes::DB_MISSING, format!("The db file {problem}")));
    } else if length < backend.size() && kind != Kind::Backup {
        let message = format!("The file has {}, but its pages need {}", size(length), size(backend.size()));
        findings.push(in_backend(member, &codes::DB_TRUNCATED, message).at(length).expected(backend.size(), length));
    }
}

pub(crate) fn check(
    member: &Member<'_>,
    replay: Option<&Replay<'_>>,
    row_faults: &[RowFault],
    findings: &mut Findings,
) {
    let backend = &member.backend;
    if backend.file.is_empty() {
        return;
    }
    let page_size = backend.geometry().page_size as u64;
    for (page, meta) in (0..).zip(backend.metas.0) {
        if let Err(error) = meta {
            let finding = in_backend(member, &codes::DB_META, format!("Meta page {page} is invalid: {error}"))
                .page(page)
                .at(page * page_size);
            findings.push(match backend.meta {
                Some(_) if member.files.kind != Kind::DataDir => finding.detail("The last commit may be lost with it."),
                Some(_) => {
                    finding.severity(Severity::Warning).detail("etcd uses the other meta page, and replays the WAL.")
                }
                None => finding,
            });
        }
    }
    let affected = affected_keys(member, replay, row_faults);
    findings.extend(backend.page_faults.iter().map(|fault| describe_page(member, fault, &affected)));
    for bad in &backend.bad_rows {
        let revision = Revision::decode(bad.row_key).map(|(revision, _)| revision);
        let place = revision.map_or_else(
            || format!("A key version on page {}", bad.page),
            |revision| format!("The key version at revision {revision}"),
        );
        let mut finding = in_backend(member, &codes::DB_ROW, format!("{place} {}", bad.flaw)).page(bad.page);
        (finding.offset, finding.evidence.revision) =
            (backend.offset_of(bad.row_key), revision.map(|revision| revision.main));
        findings.push(name_keys(
            finding,
            revision
                .into_iter()
                .flat_map(|revision| affected.range((revision, &[][..])..).take_while(move |(at, _)| *at == revision)),
        ));
    }
    for bad in &backend.bad_records {
        let message = format!("Record {} of bucket {} is damaged", quote(bad.key), escape(bad.bucket));
        findings.push(Finding { offset: backend.offset_of(bad.key), ..in_backend(member, &codes::DB_BUCKET, message) });
    }
    if backend.meta.is_some() && backend.page_faults.is_empty() {
        check_buckets(member, findings);
        check_freelist(member, findings);
    }
}

fn check_buckets(member: &Member<'_>, findings: &mut Findings) {
    let buckets = &member.backend.buckets;
    if member.is_v2_backup() {
        let finding =
            in_backend(member, &codes::DB_BUCKET, "The v2 `etcdctl backup` made this backup, and left out all v3 keys");
        let step = "For v3 keys, use a backup from `snapshot save`. For v2 keys, use `etcdfsck restore` on this one.";
        return findings.push(finding.about(Concern::Identity).next_step(step));
    }
    // etcd creates its buckets one by one at its first start, so a file may have none or some.
    let is_in_use = member.backend.records.consistent_index > 0
        || !member.backend.history.rows().is_empty()
        || member.files.kind == Kind::Backup;
    for name in bucket::ALL.into_iter().filter(|name| !buckets.contains_key(name)) {
        let is_renamed = buckets.keys().any(|other| etcdfsck_format::crc::differ_by_one_bit(other, name));
        if is_renamed || (is_in_use && [bucket::KEY, bucket::META].contains(&name)) {
            findings.push(in_backend(member, &codes::DB_BUCKET, format!("There is no bucket {}", escape(name))));
        }
    }
}

/// With a stored freelist, each page is either in the tree or free.
fn check_freelist(member: &Member<'_>, findings: &mut Findings) {
    let backend = &member.backend;
    let (Some(meta), Some(free_pages)) = (backend.meta, &backend.free_pages) else { return };
    let pages = meta.high_water.min((backend.file.len() / meta.geometry.page_size) as u64);
    let mut free = Bitmap::new(pages as usize);
    for &page in free_pages {
        let problem = match page {
            _ if !(2..meta.high_water).contains(&page) => "does not exist",
            _ if backend.used.contains(page as usize) => "is in use",
            _ if !free.insert(page as usize) => "is listed twice",
            _ => continue,
        };
        findings.push(
            in_backend(member, &codes::DB_FREELIST, format!("Page {page} is listed as free but {problem}")).page(page),
        );
    }
    let mut leaked = (2..pages).filter(|page| !backend.used.contains(*page as usize) && !free.contains(*page as usize));
    if let Some(first) = leaked.next() {
        let message = format!("The db has {} in neither the tree nor the freelist", count(leaked.count() + 1, "page"));
        findings.push(in_backend(member, &codes::DB_FREELIST, message).page(first).severity(Severity::Warning));
    }
}

/// The keys whose rows are gone, as far as the log, a later version or the remains of a row name them.
fn affected_keys<'a>(
    member: &'a Member<'a>,
    replay: Option<&Replay<'a>>,
    row_faults: &[RowFault],
) -> BTreeSet<(Revision, &'a [u8])> {
    let backend = &member.backend;
    let logged = replay.into_iter().flat_map(|replay| {
        let missing = replay.discrepancies.iter().filter_map(|discrepancy| match discrepancy {
            Discrepancy::RowMissing { logged, .. } => Some(*logged),
            _ => None,
        });
        let is_applied = |(_, index): &&(Row<'_>, u64)| *index <= backend.records.consistent_index;
        missing.chain(
            replay
                .state
                .keys
                .written()
                .iter()
                .filter(is_applied)
                .map(|(row, _)| *row)
                .filter(|row| row.revision.main > backend.revision()),
        )
    });
    let created = row_faults.iter().filter_map(|fault| match *fault {
        RowFault::BrokenChain { position } => Some(backend.history.row(position)).filter(|row| !row.tombstone),
        _ => None,
    });
    let remains =
        backend.bad_rows.iter().filter_map(|bad| Some((Revision::decode(bad.row_key)?.0, Row::key_of(bad.stored))));
    let created = created.map(|row| (Revision { main: row.create_revision, sub: 0 }, row.key));
    logged.map(|row| (row.revision, row.key)).chain(created).chain(remains).filter(|(_, key)| !key.is_empty()).collect()
}

fn describe_page(member: &Member<'_>, fault: &PageFault<'_>, affected: &BTreeSet<(Revision, &[u8])>) -> Finding {
    let (code, owner) = match fault.bucket {
        FREELIST => (&codes::DB_FREELIST, "the freelist".to_owned()),
        b"" => (&codes::DB_PAGE, "the list of buckets".to_owned()),
        name => (&codes::DB_PAGE, format!("bucket {}", escape(name))),
    };
    let finding = in_backend(member, code, format!("Page {} of {owner} {}", fault.page, fault.problem));
    let finding = finding.page(fault.page).at(member.backend.geometry().offset(fault.page));
    if !fault.problem.may_lose_rows() {
        return finding.severity(Severity::Warning);
    }
    if fault.bucket != bucket::KEY {
        return finding;
    }
    let (first, last) = fault.bounds.revisions().into_inner();
    let first = first.max(Revision { main: 2, sub: 0 });
    let finding = match fault.bounds.upper {
        Some(_) => finding
            .revisions(first.main, last.main)
            .detail(format!("It held key versions of {}.", span("revision", "revisions", first.main, last.main))),
        None => {
            finding.revision(first.main).detail(format!("It held the key versions from revision {} on.", first.main))
        }
    };
    name_keys(finding, affected.range((first, &[][..])..).take_while(|(revision, _)| *revision <= last))
}

fn name_keys<'k>(finding: Finding, rows: impl Iterator<Item = &'k (Revision, &'k [u8])>) -> Finding {
    let keys: BTreeSet<&[u8]> = rows.take(KEYS_IN_EVIDENCE).map(|(_, key)| *key).collect();
    let named: Vec<String> = keys.iter().take(KEYS_IN_TEXT).map(|key| quote(key)).collect();
    let sentence = match keys.len() - named.len() {
        _ if keys.is_empty() => return finding,
        0 => format!("Keys known to be affected: {}.", named.join(", ")),
        more => format!("Keys known to be affected: {} and {more} more.", named.join(", ")),
    };
    keys.into_iter().fold(finding.detail(sentence), Finding::key)
}
