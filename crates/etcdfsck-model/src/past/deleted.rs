//! Which keys are deleted, and the last value of each that survives.

use std::borrow::Cow;
use std::collections::BTreeMap;

use etcdfsck_format::Few;
use etcdfsck_format::request::{Operation, Request};

use super::number::guard_of;
use super::versions::Name;
use super::{Api, Certainty, Journal, KeyVersion, Past, Source, Span, Timeline};
use crate::Member;
use crate::replay::State;

/// The present that a key is looked for in.
#[derive(Clone, Copy)]
pub struct Present<'s, 'a> {
    pub state: &'s State<'a>,
    /// False if damage may hide a v3 key from `state`.
    pub has_all_keys: bool,
}

pub struct DeletedKey<'a> {
    pub api: Api,
    pub key: Cow<'a, [u8]>,
    /// None where no trace of the deletion itself is left.
    pub deletion: Option<KeyVersion<'a>>,
    /// None if no value survives.
    pub last_value: Option<LastValue<'a>>,
}

/// The newest committed value that is known to have been written.
pub struct LastValue<'a> {
    pub version: KeyVersion<'a>,
    /// Whether a later value may have existed.
    pub may_be_outdated: bool,
}

/// How far the absence of a key proves that it is gone.
#[derive(Clone, Copy)]
struct Absence {
    proves_v3: bool,
    proves_v2: bool,
    /// The last entry that the v3 keys reflect. A key that is put after it is yet to appear.
    index: u64,
}

/// The wanted keys that once existed and are known to be gone, in order. `copies` are others of the same history.
pub fn deleted_keys<'a>(
    journal: &Journal<'a>,
    present: Present<'_, 'a>,
    copies: &[&'a Member<'a>],
    is_wanted: &(dyn Fn(Api, &[u8]) -> bool + Sync),
) -> impl Iterator<Item = DeletedKey<'a>> + use<'a> {
    let member = journal.member;
    let is_live = |api, key: &[u8]| match api {
        Api::V3 => present.state.keys.get(key).is_some(),
        Api::V2 => member.cluster.store.nodes.contains_key(&format!("/1{}", String::from_utf8_lossy(key))),
    };
    let is_sought = |api, key: &[u8]| is_wanted(api, key) && !is_live(api, key);
    let mut from_copies: BTreeMap<Name<'a>, Vec<(usize, KeyVersion<'a>)>> = BTreeMap::new();
    for (number, copy) in copies.iter().enumerate() {
        let past = Past::of(&Journal::of(copy), |api, key| api == Api::V3 && is_sought(api, key));
        for (name, mut versions) in past.into_keys() {
            versions.retain(|version| is_settled(version, present.state.keys.revision()));
            let last_put = versions.iter().rposition(|version| version.value.is_some()).unwrap_or(0);
            from_copies.entry(name).or_default().extend(versions.drain(last_put..).map(|version| (number, version)));
        }
    }
    let mut own = Past::of(journal, is_sought).into_keys().peekable();
    let past = std::iter::from_fn(move || {
        let first_copied = from_copies.keys().next();
        let next_own = own.next_if(|(name, _)| first_copied.is_none_or(|copied| name <= copied));
        let (name, mut versions) = next_own.or_else(|| Some((first_copied?.clone(), Vec::new())))?;
        for (number, version) in from_copies.remove(&name).unwrap_or_default() {
            add_from_copy(&mut versions, version, number);
        }
        Some((name, versions))
    });
    let absence =
        Absence { proves_v3: present.has_all_keys, proves_v2: member.cluster_is_certain, index: present.state.index };
    let is_followed: Vec<bool> = copies.iter().map(|copy| has_all_since(member, copy)).collect();
    past.filter_map(move |((api, key), versions)| {
        let mut gone = DeletedKey::of(api, key, &versions, absence)?;
        let is_unbroken = |source: &Source| matches!(source, Source::Copy(number) if is_followed[*number]);
        let is_certain = versions.iter().all(|version| version.certainty != Certainty::Unknown);
        let guard = gone.guard_of_deletion(member);
        if let Some(last) = &mut gone.last_value {
            let was_deleted_itself = guard.is_some() && guard == last.version.revision.map(|revision| revision.main);
            last.may_be_outdated &= !(was_deleted_itself || is_certain && last.version.sources.iter().any(is_unbroken));
        }
        Some(gone)
    })
}

/// Whether a version in a copy is surely part of the history up to `newest`. A later one is not deleted, but yet to come.
fn is_settled(version: &KeyVersion<'_>, newest: i64) -> bool {
    version.revision.is_some_and(|revision| revision.main <= newest)
        && version.certainty != Certainty::Unknown
        && version.is_committed
        && version.sources.iter().any(|source| !matches!(source, Source::FreedPage(_)))
}

/// Puts it before any version of unknown revision: those are in the log, which has all that follows them too.
fn add_from_copy<'a>(versions: &mut Vec<KeyVersion<'a>>, version: KeyVersion<'a>, number: usize) {
    let main = |version: &KeyVersion<'_>| version.revision.map(|revision| revision.main);
    let Some(revision) = main(&version) else { return };
    let before = versions.iter().rposition(|own| main(own).is_some_and(|own| own <= revision));
    match before.map(|position| &mut versions[position]) {
        Some(own) if main(own) == Some(revision) => {
            let has_a_copy = own.sources.iter().any(|source| matches!(source, Source::Copy(_)));
            if own.value == version.value && !has_a_copy {
                own.sources.push(Source::Copy(number));
            }
        }
        _ => {
            let position = before.map_or(0, |position| position + 1);
            versions.insert(position, KeyVersion { sources: Few::One(Source::Copy(number)), ..version });
        }
    }
}

/// Whether `member` has every write that came after the end of `copy`.
fn has_all_since(member: &Member<'_>, copy: &Member<'_>) -> bool {
    let (records, served) = (&member.backend.records, copy.served());
    // Damage may hide the copy's own last writes of a key.
    if !copy.backend.is_whole() {
        return false;
    }
    let is_in_backend = member.backend.is_whole() && served.keys.revision() >= records.compacted();
    let has_one_count = !member.log.is_born_from_restore() && served.index <= records.consistent_index;
    let last = member.committed().max(records.consistent_index);
    is_in_backend || (has_one_count && served.index < last && member.log.reach_from(served.index) >= last)
}

impl<'a> DeletedKey<'a> {
    /// When it was deleted. Without a trace of that, it was some time after its last value.
    pub fn span(&self, timeline: &Timeline) -> Span {
        match (&self.deletion, &self.last_value) {
            _ if self.api == Api::V2 => Span::default(),
            (Some(deletion), _) => timeline.span_of_version(deletion),
            (None, Some(last)) => Span { latest: None, ..timeline.span_of_version(&last.version) },
            (None, None) => Span::default(),
        }
    }

    /// The revision of the value that was deleted, where the request names it, as those of Kubernetes do.
    fn guard_of_deletion(&self, member: &Member<'_>) -> Option<i64> {
        let logged = member.log.entry(self.deletion.as_ref()?.log_index()?)?;
        let request = logged.request().ok()?.request;
        let Request::Txn(txn) = &request else { return None };
        let only_reads_otherwise = txn.failure.iter().all(|operation| matches!(operation, Operation::Get(_)));
        guard_of(&request, &self.key).filter(|_| only_reads_otherwise)
    }

    /// For a key that is not live. None unless it is known to have existed, and to be gone.
    fn of(api: Api, key: Cow<'a, [u8]>, versions: &[KeyVersion<'a>], absence: Absence) -> Option<Self> {
        let last = versions.iter().rfind(|version| version.certainty != Certainty::Unknown)?;
        let deletion = last.value.is_none().then(|| last.clone());
        // Without a deletion to show for it, a key is only known to be gone if no live key can have been overlooked.
        let is_surely_absent = match api {
            Api::V3 => absence.proves_v3 && last.log_index().is_none_or(|index| index <= absence.index),
            Api::V2 => absence.proves_v2,
        };
        if deletion.is_none() && !is_surely_absent {
            return None;
        }
        Some(Self { api, key, deletion, last_value: LastValue::among(versions) })
    }
}

impl<'a> LastValue<'a> {
    pub fn bytes(&self) -> &[u8] {
        self.version.value.as_deref().unwrap_or_default()
    }

    fn among(versions: &[KeyVersion<'a>]) -> Option<Self> {
        let mut has_doubtful_successor = false;
        for version in versions.iter().rev() {
            if !version.is_committed || version.value.is_none() {
                continue;
            }
            if version.certainty == Certainty::Unknown {
                has_doubtful_successor = true;
                continue;
            }
            // The backend and the log keep all that follows a version of theirs. The others are mere samples.
            let is_sample = (version.sources.iter())
                .all(|source| matches!(source, Source::FreedPage(_) | Source::Snapshot(_) | Source::Copy(_)));
            return Some(Self { version: version.clone(), may_be_outdated: is_sample || has_doubtful_successor });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::Source::{Backend, FreedPage, Log, Snapshot};
    use super::*;

    const WHOLE: Absence = Absence { proves_v3: true, proves_v2: true, index: 10 };
    const V3_DAMAGED: Absence = Absence { proves_v3: false, ..WHOLE };
    const V2_DAMAGED: Absence = Absence { proves_v2: false, ..WHOLE };

    type Version = KeyVersion<'static>;

    fn delete(source: Source) -> Version {
        let (sources, certainty) = (Few::One(source), Certainty::Exact);
        Version { revision: None, value: None, lease: 0, user: &[], sources, certainty, is_committed: true }
    }

    fn put(value: &'static str, source: Source) -> Version {
        Version { value: Some(value.as_bytes().into()), ..delete(source) }
    }

    fn doubtful(version: Version) -> Version {
        Version { certainty: Certainty::Unknown, ..version }
    }

    #[test]
    fn a_key_is_deleted_if_a_deletion_or_a_whole_present_shows_it() {
        let cases = [
            (Api::V3, V3_DAMAGED, vec![put("a", Log(1)), delete(Log(2))], "deleted"),
            (Api::V3, WHOLE, vec![delete(Backend)], "deleted"),
            (Api::V3, WHOLE, vec![put("a", Log(1)), delete(Log(2)), doubtful(put("b", Log(3)))], "deleted"),
            (Api::V3, WHOLE, vec![put("a", FreedPage(4))], "gone"),
            (Api::V3, V2_DAMAGED, vec![put("a", Log(10))], "gone"),
            (Api::V3, WHOLE, vec![delete(Log(1)), put("a", Log(2))], "gone"),
            (Api::V3, WHOLE, vec![put("a", Log(11))], "unproven"),
            (Api::V3, V3_DAMAGED, vec![put("a", FreedPage(4))], "unproven"),
            (Api::V3, V3_DAMAGED, vec![put("a", Log(1)), doubtful(delete(Log(2)))], "unproven"),
            (Api::V3, WHOLE, vec![doubtful(put("a", Log(1)))], "unproven"),
            (Api::V2, V3_DAMAGED, vec![put("a", Snapshot(5))], "gone"),
            (Api::V2, V2_DAMAGED, vec![put("a", Snapshot(5))], "unproven"),
            (Api::V2, V2_DAMAGED, vec![put("a", Snapshot(5)), delete(Log(6))], "deleted"),
        ];
        for (row, (api, absence, versions, expected)) in cases.into_iter().enumerate() {
            let verdict = match DeletedKey::of(api, b"k".into(), &versions, absence) {
                Some(DeletedKey { deletion: Some(_), .. }) => "deleted",
                Some(_) => "gone",
                None => "unproven",
            };
            assert_eq!(verdict, expected, "row {row}");
        }
    }

    #[test]
    fn the_last_value_is_the_newest_that_was_surely_committed() {
        let uncommitted = Version { is_committed: false, ..put("b", Log(2)) };
        let inferred = Version { certainty: Certainty::Inferred, ..put("b", Log(2)) };
        let in_two_places = Version { sources: Few::Many(vec![Log(1), FreedPage(4)]), ..put("a", Log(1)) };
        // The value, and whether it may be outdated.
        let cases = [
            (vec![put("a", Backend), put("b", Backend), delete(Backend)], Some(("b", false))),
            (vec![put("a", Log(1)), uncommitted], Some(("a", false))),
            (vec![put("a", Log(1)), inferred], Some(("b", false))),
            (vec![put("a", Log(1)), doubtful(put("b", Log(2)))], Some(("a", true))),
            (vec![put("a", FreedPage(4))], Some(("a", true))),
            (vec![put("a", Snapshot(5))], Some(("a", true))),
            (vec![in_two_places], Some(("a", false))),
            (vec![put("", Log(1))], Some(("", false))),
            (vec![doubtful(put("a", Log(1))), delete(Log(2))], None),
            (vec![delete(Backend)], None),
        ];
        for (row, (versions, expected)) in cases.into_iter().enumerate() {
            let last = LastValue::among(&versions);
            let found = last.as_ref().map(|last| (str::from_utf8(last.bytes()).unwrap(), last.may_be_outdated));
            assert_eq!(found, expected, "row {row}");
        }
    }
}
