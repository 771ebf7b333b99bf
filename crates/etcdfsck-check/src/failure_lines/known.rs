//! The lines that are known, by fragments: wrappers quote them, and their wording differs between releases.

use etcdfsck_model::Version;

use self::Effect::{Delays, Distracts, Harms, Hints, OnlyIfFatal, Stops};
use super::line::Level;
use crate::catalogue::{Code, backend, config, directory, log, migration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// The program ends, whatever the level of the line.
    Stops,
    /// The words are common, and mean this only on a fatal line.
    OnlyIfFatal,
    /// etcd may run on, but something is wrong.
    Harms,
    /// etcd waits. Once it is ready, nothing was wrong.
    Delays,
    /// Worth knowing, but the cause of no failure.
    Hints,
    /// It only looks like the cause of a failed start.
    Distracts,
}

#[derive(Debug)]
pub(super) struct Known {
    pub fragments: &'static [&'static str],
    pub effect: Effect,
    pub code: Option<&'static Code>,
    pub meaning: &'static str,
    pub next_step: &'static str,
    /// The fragment alone says too little, so the line's message is shown.
    pub is_quoted: bool,
    /// etcd logs it as mere information.
    is_understated: bool,
    /// The releases for which it has this meaning, if not all.
    releases: Option<fn(Version) -> bool>,
}

const fn row(
    effect: Effect,
    code: Option<&'static Code>,
    fragments: &'static [&'static str],
    meaning: &'static str,
    next_step: &'static str,
) -> Known {
    Known { fragments, effect, code, meaning, next_step, is_quoted: false, is_understated: false, releases: None }
}

impl Known {
    const fn quoted(self) -> Self {
        Self { is_quoted: true, ..self }
    }

    const fn understated(self) -> Self {
        Self { is_understated: true, ..self }
    }

    const fn only_in(self, releases: fn(Version) -> bool) -> Self {
        Self { releases: Some(releases), ..self }
    }

    pub fn is_harmful(&self) -> bool {
        !matches!(self.effect, Effect::Hints | Effect::Distracts)
    }

    pub fn ends_with_a_start(&self) -> bool {
        matches!(self.effect, Effect::Delays | Effect::Distracts)
    }

    fn applies(&self, level: Level, version: Option<Version>) -> bool {
        let fits_level = match level {
            Level::Routine => self.is_understated,
            Level::Other => self.effect != Effect::OnlyIfFatal,
            Level::Fatal | Level::Crash => self.is_harmful(),
        };
        fits_level && self.releases.is_none_or(|is_affected| version.is_some_and(is_affected))
    }
}

/// The row for a line, and the fragment that led to it. Every fatal line has one.
pub(super) fn find(text: &str, level: Level, version: Option<Version>) -> Option<(&'static Known, &'static str)> {
    if !level.is_fatal() && EVERYDAY.iter().any(|fragment| text.contains(fragment)) {
        return None;
    }
    for known in KNOWN.iter().filter(|known| known.applies(level, version)) {
        if let Some(fragment) = known.fragments.iter().find(|fragment| text.contains(**fragment)) {
            return Some((known, fragment));
        }
    }
    level.is_fatal().then_some((&UNKNOWN, ""))
}

/// Warnings of a healthy member that hold alarming words: slow requests quote keys, and the purge finds a segment in use.
const EVERYDAY: [&str; 3] = ["took too long", "failed to lock file", "unrecognized environment variable"];

const CHECK: &str = "Stop etcd and run `etcdfsck check` on its data directory.";
const CHECK_BACKUP: &str =
    "Run `etcdfsck check` on the backup, and `etcdfsck audit` on its folder to find a healthy backup.";
const CHECK_CONFIG: &str = "Run `etcdfsck check --config` with etcd's configuration.";
const MEMBERS: &str = "Run `etcdfsck member list` on each data directory, and `etcdfsck compare` on them together.";

static UNKNOWN: Known =
    row(Effect::Stops, None, &[], "The program ended with this line, which etcdfsck does not know.", CHECK).quoted();

/// A line counts for the first row that fits it, so specific causes stand before the wrappers that quote them.
#[rustfmt::skip]
static KNOWN: &[Known] = &[
    // The machine. These turn up inside any other line.
    row(Harms, None, &["no space left on device", "disk quota exceeded"],
        "The disk is full. A write to the WAL may be incomplete.",
        "Run `etcdfsck prune` on the data directory. Never delete a .wal or .snap file by hand."),
    row(Harms, Some(&directory::UNREADABLE), &["input/output error", "structure needs cleaning"],
        "The disk or the file system failed a read or a write.",
        "Look at `dmesg`. Then stop etcd and run `etcdfsck check`, which skips bad sectors."),
    row(Harms, None, &["read-only file system"],
        "The volume is mounted read-only. The kernel does that after a disk error.",
        "Look at `dmesg` and the mount. Then run `etcdfsck check` on the data directory."),
    row(Harms, None, &["too many open files", "of etcd process is too low"],
        "etcd is not allowed to open enough files. Nothing is damaged.",
        "Raise the limit: `LimitNOFILE=` in a unit, or `ulimit -n`."),
    row(OnlyIfFatal, None, &["out of memory", "cannot allocate memory", "mmap too large", "mmap allocate error"],
        "etcd ran out of memory, or could not map its db file.",
        "Give it more memory. `etcdfsck space` shows what uses the space, and `etcdfsck shrink` frees it."),
    row(Stops, None, &["address already in use"],
        "Another process listens on one of etcd's ports, often another etcd. Nothing is damaged.",
        "Find it with `ss -ltnp` and stop it.").quoted(),
    row(Stops, Some(&config::PEER_URL), &["bind: cannot assign requested address"],
        "etcd is set to listen on an address that this machine does not have. Nothing is damaged.",
        "Correct the listen URL. If the machine has a new address, run `etcdfsck member readdress` too.").quoted(),
    row(Delays, None, &["db file is flocked", "another etcd process is using", "waiting for it to exit before starting",
        "waiting for etcd to close and release its lock"],
        "Another process has locked the db file, or the file is large and slow to open. Nothing is damaged.",
        "Look for that process with `fuser member/snap/db`, and stop it.").understated(),
    row(Stops, None, &["file already locked"],
        "Another process has locked the WAL. Nothing is damaged.", "Find it with `fuser member/wal/*` and stop it."),
    row(Stops, Some(&directory::DIR_MODE), &["without desired file permission"],
        "This release refuses a data directory whose mode is not 0700. Nothing is damaged.", "Run `chmod 700` on it."),

    // Backups and restores.
    row(Stops, Some(&backend::BACKUP_CHECKSUM), &["expected sha256"],
        "The backup changed after it was saved. With --skip-hash-check the damage would be restored too.", CHECK_BACKUP),
    row(Stops, Some(&backend::BACKUP_TRUNCATED), &["snapshot missing hash", "sha256 checksum not found"],
        "The file does not end in a SHA-256: it is truncated, still compressed, or a copy of a member's \
         db.", CHECK_BACKUP),
    row(Stops, Some(&backend::DB_PAGE), &["snapshot file integrity check failed"],
        "Pages of the backup are damaged.", CHECK_BACKUP),
    row(Stops, None, &["not empty or could not be read", "Error: data-dir \"", "Error: wal-dir \""],
        "A restore writes only into a new directory. Nothing was changed.",
        "Name a directory that does not exist. Keep the old one until the restored cluster is checked."),
    row(Stops, None, &["requires exactly one argument", "--mark-compacted required", "snapshot must be requested to one",
        "Error: unknown flag", "Error: unknown command"],
        "The command line of etcdutl or etcdctl is wrong. Nothing was changed.",
        "Correct it. From 3.6, only etcdutl has `snapshot restore` and `snapshot status`.").quoted(),

    // The WAL.
    row(Stops, Some(&directory::RELEASE_DEFECT), &["walpb: crc mismatch"],
        "This release also reports this for an intact WAL, after the first WAL file has been purged.",
        "Start 3.4.9, 3.3.22 or later on the same files. If that fails too, run `etcdfsck check`.")
        .only_in(Version::refuses_purged_log),
    row(Stops, Some(&log::WAL_CHECKSUM), &["walpb: crc mismatch"],
        "A WAL record changed after it was written. Do not truncate the WAL: etcd would start and then drop writes. \
         Only 3.4.8 and 3.3.21 also report this for intact files: instead of those, use 3.4.9 or 3.3.22.", CHECK),
    row(Stops, Some(&log::WAL_SEGMENT_MISSING), &["wal: crc mismatch", "do not increase continuously"],
        "A WAL file does not continue the previous one: a file is missing, duplicated, from another member, or partly \
         zeroed.", CHECK),
    row(Stops, Some(&log::WAL_UNREADABLE), &["max entry size limit exceeded", "Record: illegal tag", "Record: wiretype",
        "unexpected block type", "record is missing type"],
        "A record's length or type is damaged. Releases with a fixed 10 MB limit also report this for a large intact \
         entry.", CHECK),
    row(Stops, Some(&log::WAL_RAFT_RULE), &["slice bounds out of range, snapshot", "wal: slice bounds out of range",
        "wal: snapshot mismatch", "missing log entry [last", "conflict with committed entry", "unexpected committed entry index",
        "first index of committed entry", "is out of bound lastindex", "is unavailable from storage"],
        "The WAL has a gap, or does not belong to the snapshot that etcd started from.", CHECK),
    row(Stops, Some(&log::WAL_IDENTITY), &["conflicting metadata found", "cannot use none as id", "config.ID must not be zero"],
        "The start of the WAL, which holds the member's ID, is missing or differs between WAL files.", CHECK),
    row(Stops, Some(&log::SNAP_MISSING), &["wal: file not found", "wal: snapshot not found"],
        "No WAL file covers the snapshot that etcd chose. Usually the .snap files are missing or empty; the keys are \
         safe in db.", CHECK),
    row(Stops, Some(&log::WAL_ENTRIES_LOST), &["tocommit("],
        "The leader remembers that this member acknowledged entries which it no longer has: it was wiped or rolled back.",
        "If the others have quorum, remove the member and add it again. Otherwise run `etcdfsck compare` on all of \
         them."),
    row(Stops, Some(&log::WAL_ENTRIES_LOST), &["state.commit ", "is out of range [prevApplied", "is out of range [committed"],
        "The saved commit index is outside the WAL: part of the WAL was lost or truncated.", CHECK),
    row(Harms, Some(&log::WAL_TORN_TAIL), &["repaired WAL"],
        "etcd truncated its WAL at a bad record. That is harmless if the record was an incomplete last write. \
         Otherwise entries were silently lost.", CHECK)
        .understated(),
    row(Stops, Some(&directory::STRAY_FILE), &["failed to parse WAL", "bad wal name", "parse correct name should never fail"],
        "A file in the WAL directory is named almost like a WAL file.", directory::STRAY_FILE.next_step),

    // Releases.
    row(Stops, Some(&directory::V2_CONTENT), &["detected disallowed custom content in v2store", "illegal v2store content",
        "detected disallowed v2 WAL", "unexpected non-metadata legacy v2 request"],
        "This release refuses v2 data that an older one left behind.", directory::V2_CONTENT.next_step),
    row(Stops, Some(&migration::DOWNGRADE_ENABLED), &["not allowed to join when downgrade is enabled"],
        "A downgrade is in progress, and this release is not its target.", migration::DOWNGRADE_ENABLED.next_step),
    row(Stops, Some(&directory::VERSION_TOO_OLD), &["invalid downgrade;", "cluster cannot be downgraded",
        "unsupported storage version", "cannot downgrade storage", "changing major storage version"],
        "This etcd is older than the one that wrote the directory.", directory::VERSION_TOO_OLD.next_step),
    row(OnlyIfFatal, Some(&backend::DB_BUCKET), &["missing term information", "missing confstate information"],
        "The db file is missing data that 3.5 stores in it: the file comes directly from 3.4, or its meta bucket is \
         damaged.",
        "Run `etcdfsck check --etcd-version` with this release. After 3.4, let 3.5 run on the directory first."),
    row(Stops, Some(&directory::VERSION_TOO_OLD), &["Failed to validate schema", ".0\" is not supported"],
        "This etcd is older than the one that wrote the directory.", directory::VERSION_TOO_OLD.next_step),
    row(Stops, Some(&migration::VERSION_SKIPPED), &["incompatible with current running cluster"],
        "This member tries to join a cluster that runs a different minor version.",
        "Join with the release that the others run."),
    row(Stops, Some(&directory::DIR_PROXY), &["member and proxy directories exist", "v2 http proxy has already been deprecated"],
        "The data directory holds a v2 proxy's folder.", directory::DIR_PROXY.next_step),

    // The db file, and bbolt.
    row(Stops, Some(&backend::DB_BEHIND_SNAPSHOT), &["snapshot file doesn't exist", "failed to find database snapshot file",
        "failed to find [SNAPSHOT-INDEX]", "does not match with snapshot", "database snapshot file path error",
        "is older than snapshot index", "isn't equal to snapshot index"],
        "The db file is missing or older than the newest snapshot. The .snap.db that etcd asks for usually never existed.", CHECK),
    row(Stops, Some(&backend::DB_MISSING), &["of the backend is missing"],
        "There was no db file. etcd deletes the db file that it has just created, even if that was the leader's \
         copy.", CHECK),
    row(Stops, Some(&backend::DB_PAGE), &["freepages: failed to", "Page expected to be", "invalid page type",
        "has unexpected type/flags", "above high water mark", "misplaced bucket header", "unexpected bucket header flag",
        "zero-length inode key", "zero-length node key", "zero-length old key", "zero-length new key", "invalid childAt(",
        "inline bucket non-zero page access", "expected branch node", "expected leaf node", "inode overflow",
        "parent must have at least 2 children", "circular dependency occurred",
        // The lengths of the arrays as which bbolt sees a page.
        "with length 2147483647", "with length 281474976710655"],
        "A page of the db file is damaged. The rest of the file is usually intact.", CHECK),
    row(Stops, Some(&backend::DB_FREELIST), &["already freed", "invalid freelist page", "from a non-freelist page",
        "cannot free page 0 or 1", "invalid page allocation", "leading element count", "detected duplicated free",
        "detected overlapped free", "was allocated by the same transaction", "pgids not sorted"],
        "A page of the db file is used twice, or is both in use and listed as free.", CHECK),
    row(Stops, Some(&backend::DB_TRUNCATED), &["unexpected fault address", "fatal error: fault", "signal SIGBUS", "SIGBUS: bus error",
        "file size too small"],
        "The db file is shorter than its pages, a page points outside it, or the disk cannot read it.", CHECK),
    row(OnlyIfFatal, Some(&config::CERT_UNREADABLE), &[".crt: ", ".key: ", ".pem: ", "failed to find any PEM data",
        "failed to parse private key", "x509: malformed", "self-signed certs", "could not get certs"],
        "A certificate or key cannot be loaded. Nothing is damaged.", CHECK_CONFIG).quoted(),
    row(OnlyIfFatal, Some(&directory::DIR_OWNER), &["permission denied", "operation not permitted"],
        "etcd's user is not allowed to use one of its files or ports. Nothing is \
         damaged.", directory::DIR_OWNER.next_step).quoted(),
    row(Stops, Some(&directory::DIR_OWNER), &["/member/snap/db: permission denied", "/member/snap/db (permission denied"],
        "etcd's user is not allowed to use its files. Nothing is damaged.", directory::DIR_OWNER.next_step),
    row(Stops, Some(&backend::DB_META), &["invalid database", "invalid meta pages", ": checksum error", "(checksum error",
        ": version mismatch", "(version mismatch"],
        "Neither meta page of the db file is valid, or the file is not a db file. The data pages may be \
         intact.", CHECK),
    row(Stops, Some(&backend::DB_ROW), &["failed to unmarshal mvccpb.KeyValue", "cannot unmarshal event",
        "unexpected smaller revision", "range cannot find rev", "range failed to find revision pair", "unexpected empty keyIndex",
        "on empty keyIndex", "unexpected non-empty generations", "cannot restore non-empty keyIndex", "invalid revision length",
        "invalid separator in bucket key", "negative revision: main", "shouldn't be less than the previous revision",
        "tombstone an existing key", "cannot parse revision key", "cannot unmarshal value, key"],
        "A key version in the db file is damaged, or a page holds key versions that belong elsewhere.", CHECK),
    row(OnlyIfFatal, Some(&backend::DB_BUCKET), &["failed to find a bucket", "bucket not found", "nil bucket", "cannot get hash of bucket",
        "failed to create a bucket", "cannot create bucket", "lease proto item", "lease ID must be 8-byte", "unmarshal 'authpb.",
        "unmarshal user struct", "unmarshal role struct", "unmarshal confState", "members from backend", "members_removed from backend",
        "unexpected number of key", "unmarshal downgrade information", "downgrade target version", "restore alarm",
        "bucket key does not exist", "bucket meta does not exist"],
        "A bucket of the db file is missing, or one of its leases, users, members or alarms is damaged.", CHECK),
    row(Stops, Some(&backend::LEASE_MISSING), &["unexpected error from lease Attach"],
        "A write names a lease that the db file does not have: the file and the WAL do not match.", CHECK),
    row(OnlyIfFatal, Some(&backend::DB_CONSISTENT_INDEX), &["consistent index not advancing", "Verification failed"],
        "The db file's consistent index does not match the WAL.", CHECK),
    row(Harms, Some(&backend::ALARM_ACTIVE), &["found data inconsistency with peers", "etcdserver: corrupt cluster", "alarm:CORRUPT",
        "alarm raised: CORRUPT", "alarm CORRUPT raised", "found different hash values", "failed compaction hash check"],
        "The members' db files differ. The leader's can be the wrong one.", "Stop the members and run `etcdfsck compare` on them."),
    row(Harms, Some(&backend::ALARM_ACTIVE), &["database space exceeded", "NOSPACE", "etcdserver: no space", "exceeded backend quota"],
        "The db file has reached its quota. The disk may still have free space. The alarm stays until it is cleared.",
        "Run `etcdfsck space` to see what uses the space, then `etcdfsck shrink`."),

    // Members.
    row(OnlyIfFatal, Some(&directory::MEMBERSHIP_DIFFERS), &["too many learner members", "v2store doesn't match v3store",
        "member with same name found", "two members with the given name", "unable to restore config", "both learner and peer list"],
        "The db file lists members or learners that the cluster does not have, or more learners than --max-learners.",
        directory::MEMBERSHIP_DIFFERS.next_step),
    row(Stops, Some(&log::WAL_MISSING), &["has already been bootstrapped"],
        "etcd found no WAL, but its peers know that this member has started before. The volume is not mounted, or was \
         wiped.",
        "Check the mount, --data-dir and --wal-dir. If the data is gone, remove the member and add it again."),
    row(Harms, None, &["cluster ID mismatch"],
        "Two members belong to different clusters: one was restored, started as a new cluster on an empty directory, \
         or has missed the plan of an `etcdfsck edit`.", MEMBERS),
    row(Stops, Some(&directory::MEMBER_UNKNOWN), &["permanently removed from the cluster"],
        "The cluster has removed this member, and never accepts its ID again. Its files may be healthy.",
        "Move its data directory away, add it again with `etcdctl member add`, and start it with \
         --initial-cluster-state=existing."),
    row(OnlyIfFatal, Some(&directory::MEMBER_UNKNOWN), &["member unknown", "attributes of unknown member", "removed all voters",
        "failed to find local ID", "removal of unknown", "empty confstate", "missing ConfState"],
        "A member that the WAL names is missing from the stored membership. It may be this member.", MEMBERS),
    row(Stops, Some(&directory::MEMBER_UNKNOWN), &["not a member of the etcd cluster"],
        "This member is not in the cluster's member list. Its files may be healthy.", MEMBERS),
    row(Stops, Some(&config::INITIAL_CLUSTER), &["member count is unequal", "error validating peerURLs"],
        "This member has no data and tries to join, but --initial-cluster is not the list of members that the cluster has.",
        "Run `etcdctl member add` first, and use the list that it prints. If the member had data, check the mount and --data-dir."),
    row(Stops, None, &["cannot fetch cluster info from peer urls"],
        "This member has no data and tries to join, but reaches none of the peers in --initial-cluster.",
        "Start the others, and check their peer URLs and certificates. If the member had data, check the mount and --data-dir."),
    row(Delays, None, &["failed to publish local member", "publish error"],
        "The member has no quorum: its peers are down, or not at the addresses that it has stored.", MEMBERS),

    // Settings.
    row(Stops, Some(&config::INITIAL_CLUSTER), &["in the initial cluster configuration", "but missing from --initial-",
        "to match --initial-cluster", "has duplicate url", "initial cluster unset", "--initial-cluster must include",
        "error setting up initial cluster"],
        "--name, --initial-advertise-peer-urls and --initial-cluster do not agree. etcd uses them only when there is \
         no data yet.",
        "Make them agree. If the member had data, check the mount and --data-dir first.").quoted(),
    row(Stops, Some(&config::CERT_KEY), &["private key does not match public key", "private key type does not match"],
        "A certificate does not match its key. Nothing is damaged.", CHECK_CONFIG),
    row(Harms, Some(&config::CERT_EXPIRED), &["certificate has expired or is not yet valid", "tls: expired certificate"],
        "A certificate of this member, a peer or a client has expired, or a clock is wrong.", CHECK_CONFIG),
    row(Harms, Some(&config::CERT_CA), &["certificate signed by unknown authority", "tls: unknown certificate authority"],
        "A certificate of this member, a peer or a client is not signed by the CA that the other side trusts.", CHECK_CONFIG),
    row(Harms, Some(&config::CERT_ADDRESS), &["x509: certificate is valid for", "doesn't contain any IP SANs",
        "does not match any of DNSNames"],
        "A certificate does not cover the address at which it is used.", CHECK_CONFIG),
    row(Harms, None, &["tls: bad certificate", "incompatible key usage"],
        "A certificate was rejected. etcd also connects to itself, so its server certificate needs client \
         usage.", CHECK_CONFIG),
    row(Stops, Some(&config::INVALID), &["flag provided but not defined", "flag needs an argument", "\" for flag -",
        "invalid boolean value", "\" for ETCD_", "bad flag syntax", "failed to verify flags", "error verifying flags",
        "conflicting environment variable", "unexpected error setting up", "must be provided for", "cannot listen on TLS",
        "must both be present", "are mutually exclusive", "cannot bind both", "error parsing CompactionRetention",
        "unexpected TLS cipher suite", "unknown log level", "unrecognized level", "Failed to load environment files"],
        "etcd rejected a setting before it read any data. Nothing is damaged.", CHECK_CONFIG).quoted(),
    row(Stops, None, &["without ETCD_UNSUPPORTED_ARCH", "since ETCD_UNSUPPORTED_ARCH is not set"],
        "This release runs on this processor only if you explicitly allow it. Nothing is damaged.",
        "Set ETCD_UNSUPPORTED_ARCH to the name that the line gives."),

    // Lines that name the step which failed, where its cause is none of the above.
    row(Stops, Some(&log::WAL_UNREADABLE), &["failed to read WAL", "read wal error", "failed to open WAL", "open wal error",
        "failed to repair WAL", "cannot be repaired"], "etcd cannot read its WAL.", CHECK),
    row(OnlyIfFatal, Some(&log::SNAP_DAMAGED), &["failed to recover from snapshot", "recovered store from snapshot error",
        "failed to restore v2 store", "recovery store error", "members from store", "nodeToMember", "cluster version from store",
        "snap: crc mismatch"], "The v2 store in the .snap file, which holds the members, cannot be loaded.", CHECK),
    row(OnlyIfFatal, Some(&log::WAL_ENTRY_UNDECODABLE), &["unmarshal should never fail", "cannot parse invalid wire-format",
        "not implemented", "could not find a header", "unknown entry type", "entry type should be", "unknown ConfChange",
        "unmarshal confChangeContext", "failed to unmarshal member", "got different member ID"],
        "A committed entry holds a request that this release cannot apply: it is damaged, or another release wrote it.", CHECK),
    row(Stops, Some(&directory::DIR_OWNER), &["cannot access data directory", "cannot access member directory",
        "cannot write to member directory", "cannot write to WAL directory", "failed to list data directory",
        "error listing data dir", "create snapshot directory", "failed to create WAL", "create wal error"],
        "etcd cannot create or use its directory.", directory::DIR_OWNER.next_step).quoted(),
    row(Stops, Some(&backend::DB_META), &["failed to open database", "cannot open database at"],
        "The db file cannot be opened.", CHECK).quoted(),
    row(OnlyIfFatal, Some(&backend::DB_BEHIND_SNAPSHOT), &["failed to recover v3 backend from snapshot",
        "recovering backend from snapshot error", "failed to open snapshot backend"],
        "The db file is missing or older than the newest snapshot. The .snap.db that etcd asks for usually never existed.", CHECK),
    row(OnlyIfFatal, None, &["failed to commit tx", "cannot commit tx", "failed to begin tx", "cannot begin tx", "failed to save",
        "failed to sync", "save snapshot error", "failed to purge", "failed to release", "tmp database", "during defrag",
        "Failed to defragment"],
        "A write to the data directory failed.", "Look at the disk and at `dmesg`. Then run `etcdfsck check` on the directory.").quoted(),
    row(OnlyIfFatal, None, &["discovery failed"],
        "This is rarely about discovery: etcd uses this message for every error at start. The cause follows the \
         colon.", CHECK).quoted(),

    row(Distracts, Some(&directory::STRAY_FILE), &["found invalid file", "ignored file", "non-snap file", "non snapshot file"],
        "etcd found a leftover file. This never stops etcd: the cause of a failure is on another \
         line.", directory::STRAY_FILE.next_step),
    row(Hints, Some(&log::SNAP_DAMAGED), &["snap: empty snapshot", "failed to read a snap file", "corrupted snapshot file",
        "failed to read empty snapshot file", "unexpected empty snapshot"],
        "etcd skipped a .snap file that does not load. That is harmless if it then started.", log::SNAP_DAMAGED.next_step),
    row(Hints, Some(&backend::LEASE_MISSING), &["failed to attach a lease", "unexpected Attach error"],
        "A key has a lease that no longer exists, so the key will never expire.", backend::LEASE_MISSING.next_step),
];
