//! An API server with a given encryption configuration can read every current object.

use std::collections::BTreeMap;

use etcdfsck_kube::{Encoding, Keyring, Prefixes, Reading, verify};
use rayon::prelude::*;

use crate::catalogue::kubernetes::OBJECT_UNREADABLE;
use crate::words::{count, escape, quote};
use crate::{Finding, Findings, Readability};

const KEYS_IN_EVIDENCE: usize = 100;

pub(crate) struct Stored<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Values that are malformed as they lie are left to [`super::kubernetes`].
pub(crate) fn check(
    all: &[Stored<'_>],
    prefixes: &Prefixes,
    keyring: &Keyring,
    findings: &mut Findings,
) -> Readability {
    let tried: Vec<_> = all
        .par_iter()
        .filter_map(|Stored { key, value }| {
            let object = prefixes.parse(key);
            match verify(value).ok()? {
                Encoding::Other => return None,
                Encoding::Encrypted(_) => {}
                _ => _ = object?,
            }
            Some((*key, object, keyring.try_object(object.as_ref(), key, value)))
        })
        .collect();

    let mut summary = Readability { objects: tried.len(), ..Readability::default() };
    let mut groups = BTreeMap::<(&str, String), Vec<&[u8]>>::new();
    for (key, object, reading) in tried {
        match reading {
            Ok(Reading::Read) => {}
            Ok(Reading::Untried) => summary.untried += 1,
            Err(why) => {
                let place = object.map_or("", |object| object.resource_prefix);
                groups.entry((place, why.to_string())).or_default().push(key);
            }
        }
    }
    for ((place, why), mut keys) in groups {
        keys.sort_unstable();
        summary.unreadable += keys.len();
        let place = if place.is_empty() { String::new() } else { format!(" under {}", quote(place.as_bytes())) };
        let message = format!("The API server cannot read {}{place}", count(keys.len(), "object"));
        let mut finding = Finding::new(&OBJECT_UNREADABLE, message);
        if let Some(first) = keys.first() {
            finding = finding.detail(format!("{}: {}.", escape(first), why));
        }
        findings.push(keys.into_iter().take(KEYS_IN_EVIDENCE).fold(finding, Finding::key));
    }
    summary
}
