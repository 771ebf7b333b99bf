//! Which keys are deleted, and the last value of each that survives.

use std::borrow::Cow;

use super::{Api, Certainty, KeyVersion, Past, Source};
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

/// The wanted keys that once existed and are known to be gone, in order.
pub fn deleted_keys<'a>(
    member: &'a Member<'a>,
    present: Present<'_, 'a>,
    is_wanted: impl Fn(Api, &[u8]) -> bool,
) -> impl Iterator<Item = DeletedKey<'a>> {
    let is_live = |api, key: &[u8]| match api {
        Api::V3 => present.state.keys.get(key).is_some(),
        Api::V2 => member.cluster.store.nodes.contains_key(&format!("/1{}", String::from_utf8_lossy(key))),
    };
    let past = Past::of(member, |api, key| is_wanted(api, key) && !is_live(api, key));
    let absence =
        Absence { proves_v3: present.has_all_keys, proves_v2: member.cluster_is_certain, index: present.state.index };
    past.0.into_iter().filter_map(move |((api, key), versions)| DeletedKey::of(api, key, &versions, absence))
}

impl<'a> DeletedKey<'a> {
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
            let is_sample =
                version.sources.iter().all(|source| matches!(source, Source::FreedPage(_) | Source::Snapshot(_)));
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
        let (sources, certainty) = (vec![source], Certainty::Exact);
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
        let in_two_places = Version { sources: vec![Log(1), FreedPage(4)], ..put("a", Log(1)) };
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
