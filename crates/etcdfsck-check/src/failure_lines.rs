//! What etcd's failure lines really mean.
//!
//! Lines are matched on fragments, since wrappers re-quote them and the formats differ between releases.

use std::io::{self, BufRead, Read};

use schemars::JsonSchema;
use serde::Serialize;

use crate::catalogue::{Code, backend, directory, log};

/// A longer line is looked at in pieces of this size.
const LONGEST_LINE: u64 = 1 << 20;
const CHECK: &str = "Stop etcd and run `etcdfsck check` on its data directory.";
const MEMBERS: &str = "Run `etcdfsck member list` on each data directory, and `etcdfsck compare` on them together.";

/// One known failure, where it first appears.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Match {
    /// Where it first appears.
    pub line: u64,
    /// How often it appears.
    pub times: u64,
    /// The fragment that matched; never the line itself, which may hold secrets.
    pub text: &'static str,
    /// What it means.
    pub meaning: &'static str,
    /// What to do.
    pub next_step: &'static str,
    /// False for lines that only look alarming.
    pub harmful: bool,
    /// The finding that check would give.
    pub code: Option<&'static Code>,
}

struct Known {
    fragments: &'static [&'static str],
    meaning: &'static str,
    next_step: &'static str,
    harmful: bool,
    code: Option<&'static Code>,
}

const fn failure(
    fragments: &'static [&'static str],
    code: Option<&'static Code>,
    meaning: &'static str,
    next_step: &'static str,
) -> Known {
    Known { fragments, meaning, next_step, harmful: true, code }
}

const fn noise(fragments: &'static [&'static str], code: &'static Code, meaning: &'static str) -> Known {
    Known { fragments, meaning, next_step: code.next_step, harmful: false, code: Some(code) }
}

/// A line counts for the first row that fits it, so specific causes stand before the wrappers that quote them.
#[rustfmt::skip]
static KNOWN: &[Known] = &[
    failure(&["walpb: crc mismatch"], Some(&log::WAL_CHECKSUM),
        "A log record changed after it was written. Do not truncate the log: etcd would start and then drop writes.", CHECK),
    failure(&["wal: crc mismatch", "do not increase continuously"], Some(&log::WAL_SEGMENT_MISSING),
        "A segment does not continue the one before: one is missing, doubled, foreign, or zeroed part of the way.", CHECK),
    failure(&["max entry size limit exceeded", "Record: illegal tag", "unexpected block type"], Some(&log::WAL_UNREADABLE),
        "A record's length or type is damaged. Releases with a fixed 10 MB limit also say this of a sound large entry.", CHECK),
    failure(&["slice bounds out of range, snapshot", "wal: slice bounds out of range", "snapshot mismatch"],
        Some(&log::WAL_RAFT_RULE), "The log has a gap, or does not belong to the snapshot that etcd started from.", CHECK),
    failure(&["conflicting metadata found", "cannot use none as id"], Some(&log::WAL_IDENTITY),
        "The head of the log, which holds the member's ID, is gone or differs between segments.", CHECK),
    failure(&["wal: file not found", "wal: snapshot not found"], Some(&log::SNAP_MISSING),
        "No segment covers the snapshot that etcd chose. Usually the .snap files are missing or empty; the keys are safe in db.", CHECK),
    failure(&["tocommit("], Some(&log::WAL_ENTRIES_LOST),
        "The leader remembers that this member acknowledged entries which it no longer has: it was wiped or rolled back.",
        "If the others have quorum, remove the member and add it anew. Otherwise run `etcdfsck compare` on all of them."),
    failure(&["state.commit "], Some(&log::WAL_ENTRIES_LOST),
        "The saved commit index lies outside the log: part of the log was lost or cut off.", CHECK),
    failure(&["repaired WAL", "repairing "], Some(&log::WAL_TORN_TAIL),
        "etcd cut its log at a bad record. That is harmless after a torn write, and a silent loss anywhere else.", CHECK),
    failure(&["failed to read WAL", "read wal error", "failed to open WAL", "open wal error"], Some(&log::WAL_UNREADABLE),
        "etcd cannot read its log.", CHECK),
    failure(&["snapshot file doesn't exist", "failed to find database snapshot file", "failed to find [SNAPSHOT-INDEX]",
        "does not match with snapshot", "database snapshot file path error"], Some(&backend::DB_BEHIND_SNAPSHOT),
        "The db file is missing or older than the newest snapshot. The .snap.db that etcd asks for usually never existed.", CHECK),
    failure(&["of the backend is missing"], Some(&backend::DB_MISSING),
        "There was no db file. etcd deletes the one it has just made, even if that was the leader's copy.", CHECK),
    failure(&["freepages: failed to get all reachable pages", "Page expected to be", "already freed", "invalid page type"],
        Some(&backend::DB_PAGE), "A page of the backend is damaged. The rest of the file is usually whole.", CHECK),
    failure(&["fatal error: fault", "SIGBUS"], Some(&backend::DB_TRUNCATED),
        "The backend is shorter than its pages, a page points outside it, or the disk cannot read it.", CHECK),
    failure(&["db file is flocked", "file already locked", "another etcd process is using"], None,
        "Another process holds the data directory. Nothing is damaged.", "Find it with `fuser member/snap/db` and stop it."),
    failure(&["cannot access data directory", "cannot write to member directory", "cannot write to WAL directory",
        "/member/snap/db: permission denied", "/member/snap/db (permission denied"], Some(&directory::DIR_OWNER),
        "etcd's user may not use its files. Nothing is damaged.", directory::DIR_OWNER.next_step),
    failure(&["failed to open database", "cannot open database at", "invalid database"], Some(&backend::DB_META),
        "Neither meta page of the backend is valid. The data pages behind them may be whole.", CHECK),
    failure(&["failed to unmarshal mvccpb.KeyValue", "cannot unmarshal event", "unexpected smaller revision",
        "range cannot find rev", "range failed to find revision pair"], Some(&backend::DB_ROW),
        "A row of the backend is damaged, or a page holds rows that belong elsewhere.", CHECK),
    failure(&["found data inconsistency with peers", "etcdserver: corrupt cluster", "alarm:CORRUPT"], Some(&backend::ALARM_ACTIVE),
        "The members' backends differ. The leader's can be the wrong one.", "Stop the members and run `etcdfsck compare` on them."),
    failure(&["database space exceeded", "NOSPACE", "etcdserver: no space"], Some(&backend::ALARM_ACTIVE),
        "The backend has reached its quota. The disk may have room; the alarm stays until it is cleared.",
        "Run `etcdfsck space` to see what takes the room, then `etcdfsck shrink`."),
    failure(&["no space left on device"], None, "The disk is full. A write to the log may have been torn.",
        "Run `etcdfsck prune` on the data directory. Never delete a .wal or .snap file by hand."),
    failure(&["detected disallowed custom content in v2store", "detected disallowed v2 WAL"], Some(&directory::V2_CONTENT),
        "This release refuses v2 data that an older one left behind.", directory::V2_CONTENT.next_step),
    failure(&["too many learner members", "Detected member only in v3store"], Some(&directory::MEMBERSHIP_DIFFERS),
        "The backend lists members or learners that the cluster no longer has, and 3.6 trusts the backend.",
        directory::MEMBERSHIP_DIFFERS.next_step),
    failure(&["invalid downgrade", "cluster cannot be downgraded", "Failed to validate schema", "unsupported storage version"],
        Some(&directory::VERSION_TOO_OLD), "This etcd is older than the one that wrote the directory.",
        directory::VERSION_TOO_OLD.next_step),
    failure(&["member and proxy directories exist", "v2 http proxy has already been deprecated"], Some(&directory::DIR_PROXY),
        "The data directory holds a v2 proxy's folder.", directory::DIR_PROXY.next_step),
    failure(&["has already been bootstrapped"], Some(&log::WAL_MISSING),
        "etcd found no log, and its peers know this member as started. The volume is not mounted, or was wiped.",
        "Check the mount, --data-dir and --wal-dir. If the data is gone, remove the member and add it anew."),
    failure(&["cluster ID mismatch"], None,
        "Two members belong to different clusters: one was restored, or founded anew on an empty directory.", MEMBERS),
    failure(&["permanently removed from the cluster", "not a member of the etcd cluster", "member unknown", "removed all voters"],
        Some(&directory::MEMBER_UNKNOWN), "The cluster does not count this member. Its files may be sound.", MEMBERS),
    failure(&["failed to publish local member", "publish error"], None,
        "The member has no quorum: its peers are down, or not at the addresses that it has stored.", MEMBERS),
    failure(&["tls: bad certificate"], None,
        "A certificate was turned down. etcd also dials itself, so its server certificate needs client usage.",
        "Run `etcdfsck check --config` with etcd's configuration."),
    noise(&["found invalid file", "ignored file", "non-snap file", "non snapshot file"], &directory::STRAY_FILE,
        "A stray file. This never stops etcd: the cause of a failure is on another line."),
    noise(&["snap: empty snapshot", "failed to read a snap file", "corrupted snapshot file", "Recovering WAL from scratch"],
        &log::SNAP_DAMAGED, "etcd has no usable .snap file, or skipped one. That is harmless if it then started."),
    noise(&["failed to attach a lease"], &backend::LEASE_MISSING, "A key names a lease that is gone, and will never expire."),
    failure(&["discovery failed"], None,
        "Rarely about discovery: etcd 3.5 files every error at start under this message. Read the line's error field.", CHECK),
];

/// The known failures in a log, in order of first appearance.
pub fn recognise(mut log: impl BufRead) -> io::Result<Vec<Match>> {
    let (mut matches, mut bytes, mut line) = (Vec::<Match>::new(), Vec::new(), 1);
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
        let text = String::from_utf8_lossy(&bytes);
        let found =
            KNOWN.iter().find_map(|known| Some((known, *known.fragments.iter().find(|part| text.contains(**part))?)));
        if let Some((&Known { meaning, next_step, harmful, code, .. }, text)) = found {
            match matches.iter_mut().find(|seen| seen.meaning == meaning) {
                Some(seen) => seen.times += 1,
                None => matches.push(Match {
                    line,
                    times: 1,
                    text: text.trim_end_matches(['(', ' ']),
                    meaning,
                    next_step,
                    harmful,
                    code,
                }),
            }
        }
        line += u64::from(bytes.ends_with(b"\n"));
        bytes.clear();
    }
    Ok(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_cause_inside_its_wrapper_in_every_log_format() {
        let log = b"2019-01-01 W | etcdmain: found invalid file/dir member.bak under data dir /var/lib/etcd\n\
            {\"level\":\"fatal\",\"msg\":\"discovery failed\",\"error\":\"walpb: crc mismatch\"}\n\
            Jan 01 host etcd[7]: read wal error (walpb: crc mismatch) and cannot be repaired\xff\n\
            {\"MESSAGE\":\"panic: tocommit(52) is out of range [lastIndex(46)]\"}";
        let found: Vec<_> =
            recognise(&log[..]).unwrap().iter().map(|m| (m.code.unwrap().name, m.line, m.times, m.harmful)).collect();
        assert_eq!(
            found,
            [("stray-file", 1, 1, false), ("wal-checksum", 2, 2, true), ("wal-entries-lost", 4, 1, true)]
        );
    }
}
