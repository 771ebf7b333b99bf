//! Everything besides v3 keys: leases, users and roles, alarms, v2 keys and members.

use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::schema::{MemberRecord, Role, User};

use super::{Fallible, KEYS_PER_FINDING, Move, Side, Tally};
use crate::catalogue::migration::{ALARM, AUTH, IDENTITY, LEASES, V2};
use crate::words::{count, quote};
use crate::{Finding, Key, Severity};

pub(super) fn compare(old: &Side<'_>, new: &Side<'_>, kind: Move, tally: &Tally) -> Vec<Finding> {
    [leases(old, new, tally), auth(old, new, kind), alarms(old, new), identity(old, new, kind)].concat()
}

fn leases(old: &Side<'_>, new: &Side<'_>, tally: &Tally) -> Vec<Finding> {
    let (Some(before), Some(after)) = (&old.leases, &new.leases) else {
        return vec![Finding::new(&LEASES, "A live etcd 3.2 cannot list its leases; only those of keys were compared")];
    };
    let gone = before.keys().filter(|id| !after.contains_key(id) && !tally.lost_leases.contains(id)).count();
    // Each member raises a short TTL to its own minimum, a few seconds.
    let retimed = before.iter().filter(|(id, ttl)| after.get(id).is_some_and(|now| now.abs_diff(**ttl) > 10)).count();
    let gone = (gone > 0)
        .then(|| Finding::new(&LEASES, format!("NEW is missing {} that none of its keys needs", count(gone, "lease"))));
    let retimed = (retimed > 0).then(|| {
        Finding::new(&LEASES, format!("NEW has a different TTL for {}", count(retimed, "lease")))
            .severity(Severity::Warning)
    });
    gone.into_iter().chain(retimed).collect()
}

fn auth(old: &Side<'_>, new: &Side<'_>, kind: Move) -> Vec<Finding> {
    let (old, new) = (&old.auth, &new.auth);
    let mut findings = Vec::from_iter(match (old.enabled, new.enabled) {
        (Some(true), Some(false)) => Some(Finding::new(&AUTH, "Auth is on in OLD and off in NEW")),
        (Some(false), Some(true)) => {
            Some(Finding::new(&AUTH, "Auth is off in OLD and on in NEW").severity(Severity::Note))
        }
        (None, _) | (_, None) => Some(
            Finding::new(&AUTH, "Could not compare whether auth is on: before 3.5, only a login shows this")
                .severity(Severity::Warning)
                .next_step("Give --user and --password."),
        ),
        _ => None,
    });
    let changed_later = kind.keeps_history() && old.revision.zip(new.revision).is_some_and(|(old, new)| new > old);
    let severity = if changed_later { Severity::Note } else { Severity::Error };
    let roles = |user: &User| user.roles.iter().cloned().collect::<BTreeSet<_>>();
    // The root role may do everything, whatever is stored for it, and from 3.6 the API says so.
    let permissions = |role: &Role| role.permissions.iter().cloned().collect::<BTreeSet<_>>();
    findings.extend(named("user", "roles", [&old.users, &new.users], severity, |a, b| roles(a) == roles(b)));
    findings.extend(named("role", "permissions", [&old.roles, &new.roles], severity, |a, b| {
        a.name == b"root" || permissions(a) == permissions(b)
    }));
    // Hashes are salted, by each member for itself up to 3.4, so one that differs counts only if NEW is behind.
    if kind.keeps_history() && old.revision.zip(new.revision).is_some_and(|(old, new)| new < old) {
        let differs = |user: &&User| new.users.get(&user.name).is_some_and(|now| now.password != user.password);
        let finding =
            |user: &User| Finding::new(&AUTH, format!("NEW has an older password for the user {}", quote(&user.name)));
        findings.extend(old.users.values().filter(differs).map(finding));
    }
    findings
}

fn named<T>(
    noun: &str,
    content: &str,
    [old, new]: [&BTreeMap<Vec<u8>, T>; 2],
    severity: Severity,
    is_same: impl Fn(&T, &T) -> bool,
) -> Vec<Finding> {
    let lost = old.iter().filter_map(|(name, before)| match new.get(name) {
        None => Some(format!("NEW is missing the {noun} {}", quote(name))),
        Some(after) => {
            (!is_same(before, after)).then(|| format!("The {noun} {} has different {content} in NEW", quote(name)))
        }
    });
    let added = new.keys().filter(|name| !old.contains_key(*name));
    let added = added
        .map(|name| Finding::new(&AUTH, format!("NEW also has the {noun} {}", quote(name))).severity(Severity::Note));
    lost.map(|message| Finding::new(&AUTH, message).severity(severity)).chain(added).collect()
}

/// By kind, since the member that an alarm names may have a new ID.
fn alarms(old: &Side<'_>, new: &Side<'_>) -> Vec<Finding> {
    let names = |side: &Side<'_>| side.alarms.iter().map(|alarm| alarm.name()).collect::<BTreeSet<_>>();
    let (before, after) = (names(old), names(new));
    let finding = |name: &&str| match (before.contains(name), after.contains(name)) {
        (false, _) => Finding::new(&ALARM, format!("NEW has a {name} alarm that OLD does not")),
        (true, true) => Finding::new(&ALARM, format!("NEW still has OLD's {name} alarm")).severity(Severity::Warning),
        (true, false) => Finding::new(&ALARM, format!("OLD's {name} alarm is gone"))
            .severity(Severity::Note)
            .next_step(LEASES.next_step),
    };
    before.union(&after).map(finding).collect()
}

fn identity(old: &Side<'_>, new: &Side<'_>, kind: Move) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some((before, after)) = old.cluster_id.zip(new.cluster_id).filter(|(before, after)| before != after) {
        let (before, after) = (format!("{before:x}"), format!("{after:x}"));
        findings.push(
            Finding::new(&IDENTITY, format!("The cluster ID was {before} and is {after}")).expected(before, after),
        );
    }
    let seats = |side: &Side<'_>| -> BTreeSet<_> {
        side.members.iter().map(|member| (member.id, member.peer_urls.clone(), member.is_learner)).collect()
    };
    if seats(old) != seats(new) {
        let describe = |member: &MemberRecord| {
            let role = if member.is_learner { "learner " } else { "" };
            format!("{role}{} ({:x}) at {}", quote(member.name.as_bytes()), member.id, member.peer_urls.join(" and "))
        };
        let list = |side: &Side<'_>| side.members.iter().map(describe).collect::<Vec<_>>().join(", ");
        let finding = Finding::new(&IDENTITY, "The members differ")
            .detail(format!("OLD: {}.", list(old)))
            .detail(format!("NEW: {}.", list(new)));
        findings.push(if kind == Move::SameHistory { finding.severity(Severity::Warning) } else { finding });
    }
    findings
}

/// A v2 key has arrived if NEW has it in its v2 store, or as a v3 key with the same value.
pub(super) fn v2_keys(old: &Side<'_>, new: &Side<'_>, kind: Move) -> Fallible<Vec<Finding>> {
    let Some(before) = old.v2 else { return Ok(Vec::new()) };
    let (mut lost, mut expiring) = (Vec::new(), 0);
    let is_tallied = |path: &str| kind == Move::V2ToV3 && path.starts_with("/1/");
    for (path, node) in before.nodes.iter().filter(|(path, node)| node.value.is_some() && !is_tallied(path)) {
        let after = new.v2.and_then(|after| after.nodes.get(path));
        // Paths under `/2` are v2 users and roles, and keep that name.
        let key = path.strip_prefix("/1").unwrap_or(path).as_bytes();
        if after.is_some_and(|after| after.value == node.value || after.modified_index > before.current_index)
            || new.keys.get(key, new.revision)?.as_deref() == node.value.as_deref().map(str::as_bytes)
        {
            continue;
        }
        match node.expires {
            Some(_) if after.is_none() => expiring += 1,
            _ => lost.push(key),
        }
    }
    let mut findings = Vec::new();
    if !lost.is_empty() {
        let keys = count(lost.len(), "v2 key");
        let mut finding = match new.v2 {
            Some(_) => Finding::new(&V2, format!("NEW is missing, or has a different value for, {keys}")),
            None => Finding::new(&V2, format!("OLD has {keys} that could not be checked in a live cluster"))
                .severity(Severity::Warning)
                .next_step("Compare with the data directory of a stopped member."),
        };
        finding = finding.detail(format!("The first is {}.", lost.first().map(|key| quote(key)).unwrap_or_default()));
        finding.evidence.keys = lost.iter().take(KEYS_PER_FINDING).map(|key| Key(key.to_vec())).collect();
        findings.push(finding);
    }
    if expiring > 0 {
        let message = format!("NEW does not show {} with a TTL", count(expiring, "v2 key"));
        findings.push(Finding::new(&V2, message).severity(Severity::Note));
    }
    Ok(findings)
}
