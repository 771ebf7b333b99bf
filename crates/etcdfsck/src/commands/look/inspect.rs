//! `inspect`: everything about a member or backup but its keys.

use std::collections::BTreeMap;
use std::io::{self, Write};

use etcdfsck_check::words::{count, defuse, quote, size};
use etcdfsck_format::schema::{MemberRecord, Role, User, bucket};
use etcdfsck_kube::Encoding;
use etcdfsck_model::Member;
use etcdfsck_model::replay::{Keyspace, State};
use etcdfsck_source::Kind;
use serde::Serialize;

use super::listing::{Bytes, report_missing};
use super::request::access_name;
use super::view::{View, join, missing_from_log};
use super::{Input, page};
use crate::commands::Exit;
use crate::live::{self, Snapshot};
use crate::output::{Format, Output, with_progress};

/// Text names this many leases, users and roles; JSON has them all.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,

    /// Compute HashKV at this revision
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, value_parser = clap::value_parser!(i64).range(0..))]
    rev: i64,

    /// Show this page of the backend, and what points at it
    #[arg(long, value_name = "N", conflicts_with = "rev")]
    page: Option<u64>,

    #[command(flatten)]
    live: live::Flags,
}

/// Revision, keys, leases, users and alarms are those after a restart. `snapshot_status` and `hashkv` are the file's.
#[derive(Serialize)]
struct Inspection<'a> {
    path: String,
    kind: Kind,
    cluster_id: Option<String>,
    member_id: Option<String>,
    assumed_version: String,
    cluster_version: Option<String>,
    storage_version: Option<String>,
    downgrade_to: Option<&'a str>,
    log: Option<LogFacts>,
    consistent_index: Option<u64>,
    revision: i64,
    compact_revision: i64,
    keys: usize,
    v2_keys: usize,
    snapshot_status: Option<Status>,
    hashkv: Option<HashKv>,
    served_hashkv: Option<HashKv>,
    members: Vec<MemberFacts>,
    removed_members: Vec<String>,
    leases: Vec<LeaseFacts>,
    auth_enabled: bool,
    auth_revision: u64,
    users: Vec<UserFacts>,
    roles: Vec<RoleFacts<'a>>,
    alarms: Vec<AlarmFacts>,
    encryption: Vec<EncryptionFacts>,
    missing: Vec<String>,
}

#[derive(Serialize)]
struct LogFacts {
    segments: usize,
    first_index: Option<u64>,
    snapshot_index: u64,
    commit_index: u64,
    last_index: u64,
    term: u64,
    vote: Option<String>,
}

/// Spelled as by `etcdutl snapshot status`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    hash: u32,
    revision: i64,
    /// `rows` up to 3.5 and `live_keys` since, as the etcdutl of the file's own series has it.
    total_key: usize,
    total_size: u64,
    /// The storage version; empty if there is none.
    version: String,
    rows: usize,
    live_keys: usize,
}

/// Spelled as by `etcdutl hashkv`.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct HashKv {
    hash: u32,
    hash_revision: i64,
    compact_revision: i64,
}

#[derive(Serialize)]
struct MemberFacts {
    id: String,
    name: String,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    learner: bool,
}

#[derive(Serialize)]
struct LeaseFacts {
    id: String,
    ttl: i64,
    keys: usize,
}

#[derive(Serialize)]
struct UserFacts {
    name: String,
    roles: Vec<String>,
}

#[derive(Serialize)]
struct RoleFacts<'a> {
    name: String,
    permissions: Vec<PermissionFacts<'a>>,
}

#[derive(Serialize)]
struct PermissionFacts<'a> {
    access: &'static str,
    #[serde(flatten)]
    key: Bytes<'a>,
    #[serde(flatten)]
    range_end: Bytes<'a>,
}

#[derive(Serialize)]
struct AlarmFacts {
    alarm: &'static str,
    member_id: String,
}

/// A key of the API server's that a restore of this data needs.
#[derive(Serialize)]
struct EncryptionFacts {
    provider: String,
    key_name: String,
    values: u64,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<Exit> {
    out.allow(&[])?;
    let input = args.input.open_or_fetch(&args.live)?;
    let member = with_progress(|| Member::read(input.files()));
    if let Some(id) = args.page {
        return page::show(&member, id, out);
    }
    let view = View::of(&member);
    let mut inspection = inspect(args, &member, &view);
    if let live::Input::Running(snapshot) = &input {
        inspection.add_live(snapshot);
    }
    match out.format {
        Format::Json => out.json(&inspection)?,
        _ => inspection.write_text(out)?,
    }
    Ok(report_missing(out, &inspection.missing)?)
}

fn inspect<'a>(args: &Args, member: &'a Member<'a>, view: &'a View<'a>) -> Inspection<'a> {
    let (backend, log, state) = (&member.backend, &member.log, &view.state);
    let records = &backend.records;
    let stored = State::of(backend, member.version).keys;
    let is_same = backend.is_whole()
        && (stored.revision(), stored.compacted()) == (state.keys.revision(), state.keys.compacted());
    let (snapshot_status, (hashkv, served_hashkv)) = rayon::join(
        || backend.is_whole().then(|| status(member, &stored)),
        || {
            let of_file = backend.is_whole().then(|| hash_kv(&stored, args.rev)).flatten();
            let can_be_hashed = member.version.has_backend() && view.has_all_keys();
            (of_file, if is_same { of_file } else { can_be_hashed.then(|| hash_kv(&state.keys, args.rev)).flatten() })
        },
    );
    let is_damaged = member.backend_file.is_some() && !backend.is_whole();
    let hidden = is_damaged
        .then(|| "the backend is damaged, so it has no hashes".into())
        .into_iter()
        .chain(view.revision(args.rev).err());
    let membership = member.membership();
    let hex = |id: u64| format!("{id:x}");
    Inspection {
        path: args.input.path.display().to_string(),
        kind: member.files.kind,
        cluster_id: log.identity.map(|identity| hex(identity.cluster_id)),
        member_id: member.id().map(hex),
        assumed_version: member.version.to_string(),
        cluster_version: membership
            .cluster_version
            .or(records.membership.cluster_version)
            .map(|version| version.to_string()),
        storage_version: records.storage_version.map(|version| version.to_string()),
        downgrade_to: records
            .downgrade
            .as_ref()
            .filter(|downgrade| downgrade.enabled)
            .map(|downgrade| downgrade.target_version.as_str()),
        log: (!log.scans.is_empty()).then(|| LogFacts {
            segments: log.scans.len(),
            first_index: log.first_index(),
            snapshot_index: log.snapshot_index(),
            commit_index: log.state.commit,
            last_index: log.last_index(),
            term: log.state.term,
            vote: (log.state.vote != 0).then(|| hex(log.state.vote)),
        }),
        consistent_index: backend.meta.map(|_| records.consistent_index),
        revision: state.keys.revision(),
        compact_revision: state.keys.compacted(),
        keys: state.keys.count(),
        v2_keys: member.cluster.store.keys().count(),
        snapshot_status,
        hashkv,
        served_hashkv,
        removed_members: membership.removed.iter().copied().map(hex).collect(),
        members: membership.members.into_values().map(MemberFacts::of).collect(),
        leases: (state.leases.values())
            .map(|lease| LeaseFacts {
                id: format!("{:x}", lease.id),
                ttl: lease.ttl,
                keys: state.keys.keys_of_lease(lease.id).len(),
            })
            .collect(),
        auth_enabled: state.auth.enabled,
        auth_revision: state.auth.revision,
        users: state.auth.users.values().map(UserFacts::of).collect(),
        roles: state.auth.roles.values().map(RoleFacts::of).collect(),
        alarms: state
            .alarms
            .iter()
            .map(|alarm| AlarmFacts { alarm: alarm.name(), member_id: hex(alarm.member_id) })
            .collect(),
        encryption: encryption(&state.keys),
        missing: join([view.missing(0..=i64::MAX), view.missing_v2(), missing_from_log(member), hidden.collect()]),
    }
}

fn status(member: &Member<'_>, stored: &Keyspace<'_>) -> Status {
    let (backend, history) = (&member.backend, &member.backend.history);
    let rows = history.rows().len()
        + backend.buckets.iter().filter(|(name, _)| **name != bucket::KEY).map(|(_, rows)| rows.len()).sum::<usize>();
    // etcdutl takes the empty row of a revision bump for a key.
    let live_keys = stored.count() + usize::from(history.rows().iter().any(|row| row.is_bump()));
    Status {
        hash: backend.status_hash(),
        revision: history.rows().last().map_or(0, |row| row.main()),
        total_key: if member.version.series() >= (3, 6) { live_keys } else { rows },
        total_size: backend.size(),
        version: backend
            .records
            .storage_version
            .map(|version| format!("{}.{}.0", version.major, version.minor))
            .unwrap_or_default(),
        rows,
        live_keys,
    }
}

fn hash_kv(keys: &Keyspace<'_>, asked: i64) -> Option<HashKv> {
    let hash_revision = if asked == 0 { keys.revision() } else { asked };
    let compact_revision = if keys.compacted() == 0 { -1 } else { keys.compacted() };
    Some(HashKv { hash: keys.hash_kv(hash_revision)?, hash_revision, compact_revision })
}

fn encryption(keys: &Keyspace<'_>) -> Vec<EncryptionFacts> {
    let mut counts = BTreeMap::new();
    for row in keys.live() {
        if let Encoding::Encrypted(encrypted) = Encoding::of(row.value) {
            *counts.entry((encrypted.provider, encrypted.key_name)).or_default() += 1;
        }
    }
    counts
        .into_iter()
        .map(|((provider, name), values)| EncryptionFacts {
            provider: provider.to_string(),
            key_name: text(name),
            values,
        })
        .collect()
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl MemberFacts {
    fn of(MemberRecord { id, name, peer_urls, client_urls, is_learner, .. }: MemberRecord) -> Self {
        Self { id: format!("{id:x}"), name, peer_urls, client_urls, learner: is_learner }
    }
}

impl UserFacts {
    fn of(user: &User) -> Self {
        Self { name: text(&user.name), roles: user.roles.iter().map(|role| text(role)).collect() }
    }
}

impl<'a> RoleFacts<'a> {
    fn of(role: &'a Role) -> Self {
        let permissions = role.permissions.iter().map(|permission| PermissionFacts {
            access: access_name(permission),
            key: Bytes("key", &permission.key),
            range_end: Bytes("range_end", &permission.range_end),
        });
        Self { name: text(&role.name), permissions: permissions.collect() }
    }
}

impl Inspection<'_> {
    /// Adds what a running member tells and its backend does not.
    fn add_live(&mut self, Snapshot { status, members, .. }: &Snapshot) {
        self.kind = Kind::Endpoint;
        self.cluster_id = Some(format!("{:x}", status.cluster_id));
        self.member_id = Some(format!("{:x}", status.member_id));
        self.assumed_version.clone_from(&status.version);
        self.members = members.iter().cloned().map(MemberFacts::of).collect();
    }

    fn write_text(&self, out: &mut Output) -> io::Result<()> {
        writeln!(out, "{}", defuse(&self.path))?;
        let or_unknown = |value: &Option<String>| value.clone().unwrap_or("not stored".into());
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
            "log",
            lines(&self.log, |log| {
                let (first, vote) =
                    (log.first_index.unwrap_or(log.last_index), log.vote.as_deref().unwrap_or("nobody"));
                format!(
                    "entries {first} to {} in {}; snapshot {}, commit {}; term {}, voted for {vote}",
                    log.last_index,
                    count(log.segments, "segment"),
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
            [lines(&self.hashkv, hash), lines(&served, |served| format!("{}, with the log applied", hash(served)))]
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
        section("removed", self.removed_members.clone())?;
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
        let (key, end) = (quote(self.key.1), self.range_end.1);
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

fn or_none(lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { vec!["none".into()] } else { lines }
}
