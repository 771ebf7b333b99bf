//! The facts as text.

use std::io::{self, Write};

use etcdfsck_check::words::{count, defuse, quote, size};

use super::facts::{HashKv, Inspection, PermissionFacts};
use crate::output::Output;

/// Text names this many leases, users and roles; JSON has them all.
const LISTED: usize = 20;

impl Inspection<'_> {
    pub fn write_text(&self, out: &mut Output) -> io::Result<()> {
        writeln!(out, "{}", defuse(&self.path))?;
        let mut section = |label: &str, lines: Vec<String>| {
            let further = lines
                .len()
                .checked_sub(LISTED + 1)
                .map(|further| format!("and {} more (--format json has all)", further + 1));
            for (position, line) in lines.into_iter().take(LISTED).chain(further).enumerate() {
                writeln!(out, "  {:12} {}", if position == 0 { label } else { "" }, defuse(&line))?;
            }
            io::Result::Ok(())
        };
        section(
            "ids",
            vec![format!("cluster {}, member {}", or_unknown(&self.cluster_id), or_unknown(&self.member_id))],
        )?;
        let downgrade = self.downgrade_to.map(|version| format!(", downgrading to {version}")).unwrap_or_default();
        section(
            "versions",
            vec![format!(
                "cluster {}, storage {}{downgrade}",
                or_unknown(&self.cluster_version),
                or_unknown(&self.storage_version)
            )],
        )?;
        section(
            "WAL",
            lines(&self.log, |log| {
                let (first, vote) =
                    (log.first_index.unwrap_or(log.last_index), log.vote.map_or("nobody".into(), |id| id.to_string()));
                format!(
                    "entries {first} to {} in {}; snapshot {}, commit {}; term {}, voted for {vote}",
                    log.last_index,
                    count(log.segments, "file"),
                    log.snapshot_index,
                    log.commit_index,
                    log.term
                )
            }),
        )?;
        section("applied", lines(&self.consistent_index, |index| format!("entry {index}")))?;
        let v2 = if self.v2_keys > 0 { format!(", and {}", count(self.v2_keys, "v2 key")) } else { String::new() };
        let compacted = if self.compact_revision > 0 {
            format!("compacted at {}", self.compact_revision)
        } else {
            "never compacted".into()
        };
        section("data", vec![format!("revision {}, {compacted}, {}{v2}", self.revision, count(self.keys, "key"))])?;
        section(
            "status",
            lines(&self.snapshot_status, |status| {
                format!(
                    "hash {:x}, revision {}, total keys {}, total size {} ({})",
                    status.hash,
                    status.revision,
                    status.total_key,
                    status.total_size,
                    size(status.total_size)
                )
            }),
        )?;
        let hash = |hash: &HashKv| {
            format!("{} at revision {}, compact revision {}", hash.hash, hash.hash_revision, hash.compact_revision)
        };
        let served = self.served_hashkv.filter(|served| Some(*served) != self.hashkv);
        section(
            "hashkv",
            [lines(&self.hashkv, hash), lines(&served, |served| format!("{}, with the WAL applied", hash(served)))]
                .concat(),
        )?;
        section(
            "members",
            lines(&self.members, |member| {
                let role = if member.learner { "learner" } else { "voter" };
                let own = if Some(&member.id) == self.member_id.as_ref() { " (this member)" } else { "" };
                let clients = if member.client_urls.is_empty() {
                    String::new()
                } else {
                    format!(", clients {}", member.client_urls.join(","))
                };
                format!("{} {} {role}{own}, peers {}{clients}", member.id, member.name, member.peer_urls.join(","))
            }),
        )?;
        section("removed", lines(&self.removed_members, ToString::to_string))?;
        section(
            "alarms",
            or_none(lines(&self.alarms, |alarm| format!("{} raised by {}", alarm.alarm, alarm.member_id))),
        )?;
        section(
            "leases",
            or_none(lines(&self.leases, |lease| {
                format!("{}: {} s, {}", lease.id, lease.ttl, count(lease.keys, "key"))
            })),
        )?;
        section(
            "auth",
            vec![format!("{}, revision {}", if self.auth_enabled { "on" } else { "off" }, self.auth_revision)],
        )?;
        section(
            "users",
            lines(&self.users, |user| format!("{}: {}", user.name, or_none(user.roles.clone()).join(", "))),
        )?;
        section(
            "roles",
            lines(&self.roles, |role| {
                format!("{}: {}", role.name, or_none(lines(&role.permissions, PermissionFacts::text)).join("; "))
            }),
        )?;
        section(
            "encryption",
            lines(&self.encryption, |key| {
                format!("{} key {:?}: {}", key.provider, key.key_name, count(key.values, "value"))
            }),
        )
    }
}

impl PermissionFacts<'_> {
    fn text(&self) -> String {
        let (key, end) = (quote(self.key.0), self.range_end.0);
        if end.is_empty() {
            format!("{} {key}", self.access)
        } else {
            format!("{} {key} to {}", self.access, quote(end))
        }
    }
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> Vec<String> {
    items.into_iter().map(line).collect()
}

fn or_unknown(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("not recorded".into(), ToString::to_string)
}

fn or_none(lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { vec!["none".into()] } else { lines }
}
