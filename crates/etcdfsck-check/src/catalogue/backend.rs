use super::{NOTHING, REPAIR};

codes! { "The db and backups":
    DB_MISSING = "db-missing", Error, Pages, Run(Repair), "The db is missing or empty",
        "`member/snap/db` holds every v3 key. Without it, etcd starts only if it can replay the WAL from the first \
         entry. Otherwise etcd reports a missing `.snap.db` file, which usually never existed.", REPAIR;
    DB_META = "db-meta", Error, Pages, Run(Repair), "A meta page of the db is invalid",
        "bbolt keeps two meta pages, for the last two commits. If one is valid, etcd silently uses that one and \
         replays the lost commit from the WAL; this is a warning. If neither is valid, etcd cannot open the file, \
         although the data pages may be intact.", REPAIR;
    DB_TRUNCATED = "db-truncated", Error, Pages, Run(Repair), "The db is truncated",
        "The meta page counts more pages than the file has: a copy was interrupted, or the file system rolled back.", REPAIR;
    DB_PAGE = "db-page", Error, Pages, Run(Repair), "A page of the db is damaged",
        "A page that the tree points to is zeroed, holds another page or garbage, is out of order, or is referenced \
         twice. etcd cannot read the data on this page and below it, and usually panics when it opens the \
         file.", REPAIR;
    DB_FREELIST = "db-freelist", Error, Pages, Run(Repair), "The db's list of free pages is wrong",
        "If a page is both free and in use, a later write overwrites it. If a page is neither, it only wastes space; \
         this is a warning.", REPAIR;
    DB_BUCKET = "db-bucket", Error, Pages, Run(Repair), "A bucket of the db is missing or holds a bad record",
        "Leases, users, roles, alarms, members and etcd's own metadata are stored in small buckets. A bucket that \
         every db has is missing, or a record does not decode or does not match its name.", REPAIR;
    DB_ROW = "db-row", Error, Pages, Run(Repair), "A stored version of a key is malformed",
        "The key version does not decode, or its revisions contradict each other. If it does not decode, etcd exits. \
         Otherwise etcd serves it as it is.", REPAIR;
    DB_REVISION_GAP = "db-revision-gap", Error, Rows, Run(Repair), "Revisions are missing from the db",
        "Every revision after the last compaction has at least one key version. A gap means that writes were lost. The \
         keys that those writes changed are missing or have an older value.", REPAIR;
    DB_KEY_HISTORY = "db-key-history", Error, Rows, Run(Repair), "The versions of a key are not in sequence",
        "Each put raises a key's version by one and keeps its creation revision, until the key is deleted. A break in \
         this sequence means that a key version is missing, is left over from compacted history, or belongs to another \
         key.", REPAIR;
    DB_COMPACTION_UNFINISHED = "db-compaction-unfinished", Note, Rows, Nothing, "A compaction is in progress",
        "etcd was stopped, or the db was copied, while etcd deleted old versions. etcd continues the compaction when \
         it starts.", NOTHING;
    DB_BEHIND_SNAPSHOT = "db-behind-snapshot", Error, Pages, Run(Repair), "The db is older than the snapshot",
        "etcd replays the WAL from its newest snapshot, so the db must have applied every entry up to that snapshot. \
         This db was replaced with an older copy, or lost its last commits. If the leader's `.snap.db` is next to the \
         db, etcd installs that file, and this is only a note.", REPAIR;
    DB_CONSISTENT_INDEX = "db-consistent-index", Error, Rows, Run(Repair),
        "The db's consistent index does not match its content",
        "The consistent index says which WAL entries the db has applied. If it is too high, etcd skips writes. If it \
         is too low, etcd applies writes twice. etcd never checks the index.", REPAIR;
    DB_ROW_DIFFERS = "db-row-differs", Error, Rows, Run(Repair), "A key or value differs from its second copy",
        "The db has no checksums on its data, but the WAL holds the same write with a checksum. The copy in the db has \
         changed since it was written. etcd does not notice, and serves the changed data.", REPAIR;
    DB_WRITE_MISSING = "db-write-missing", Error, Rows, Run(Repair), "A committed write is missing from the db",
        "The WAL holds a committed write. The db records that it has applied the write, but does not have that key \
         version. etcd serves an older value, or no key, or a key that was deleted.", REPAIR;
    DB_WRITE_REFUSED = "db-write-refused", Warning, Content, Operator, "The member refused writes that the WAL allows",
        "The users and roles in this member's WAL allow these writes, so other members have accepted them. Up to \
         3.3.20 and 3.4.7, a restart applies changes to users a second time. After that, the member rejects every \
         request as outdated.",
        "Run `etcdfsck compare` on all members. If this member differs, run `etcdfsck repair` on it, with another \
         member as --from.";
    DB_ROW_UNEXPLAINED = "db-row-unexplained", Error, Rows, Run(Repair),
        "No WAL entry explains a key version in the db",
        "The WAL covers this revision, but none of its entries wrote this key version. Entries were applied twice, or \
         the db has a different history.", REPAIR;
    DB_STATE_DIFFERS = "db-state-differs", Error, Rows, Run(Repair),
        "Leases, alarms or users in the db do not match the WAL",
        "Replaying the WAL gives a lease, alarm, user or role that differs from the one in the db.", REPAIR;
    REPLAY_UNDECIDED = "replay-undecided", Note, Rows, Nothing, "Some WAL entries could not be compared with the db",
        "The WAL records requests, not their results. Some results depend on state that is no longer on disk, or on \
         the patch release. Those entries are not compared, and the key versions that they wrote count as \
         unverified.", NOTHING;
    COPY_DIFFERS = "copy-differs", Error, Copies, Run(Repair), "A key version differs from the copy given with --from",
        "Two db files with the same history hold different content at the same revision. No WAL entry is left to show \
         which is right.",
        "Run `etcdfsck repair` with the same --from. It uses the key version from the copy, and needs your \
         confirmation unless that version is proven right.";
    COPY_AHEAD = "copy-ahead", Error, Log, Run(Repair),
        "The copy given with --from has later writes of this single voting member",
        "The copy holds this member's last write and also later writes. No peer can send those writes again. This \
         directory is an old copy, was copied while etcd ran, or has lost its last writes.",
        "To recover those writes, run `etcdfsck repair` with the same --from. To keep the older state, leave out \
         --from.";
    COPY_DAMAGED = "copy-damaged", Warning, Source, Operator, "The copy given with --from is damaged",
        "The copy fails its checksum, or its own WAL contradicts its db. The copy is not used. This does not mean that \
         this member is damaged.",
        "Use another backup or member.";
    COPY_UNRELATED = "copy-unrelated", Warning, Source, Operator, "The copy given with --from cannot verify anything",
        "The copy has no revision in common with this member, or has a different history.",
        "Use a backup or a member of this cluster.";
    LEASE_MISSING = "lease-missing", Warning, Content, Operator, "A key has a lease that does not exist",
        "etcd logs this at start and serves the key. The key never expires.",
        "Put the key again with a live lease, or delete it.";
    ALARM_ACTIVE = "alarm-active", Warning, Content, Operator, "An alarm is raised",
        "Alarms are stored, so they stay after restarts and restores. etcd starts, but with NOSPACE it refuses puts, \
         and with CORRUPT it refuses all writes.",
        "For NOSPACE in a single-member cluster, stop etcd and run `etcdfsck shrink`. With several members, run \
         etcdctl's compact, defrag and alarm disarm. For CORRUPT, run `etcdfsck compare` on the members before you \
         disarm the alarm.";
    AUTH_INCONSISTENT = "auth-inconsistent", Warning, Content, Operator, "Users and roles are inconsistent",
        "A user has a role that does not exist, or authentication is on without a `root` user who could manage it.",
        "Correct the user with etcdctl, or restore from a backup.";
    BACKUP_CHECKSUM = "backup-checksum", Error, Seal, Operator, "A backup fails its SHA-256",
        "`snapshot save` ends the file with the SHA-256 of its content. The file has changed since then, so a restore \
         refuses it. `etcdutl snapshot status` does not test this.",
        "Use another backup, or fetch this one again.";
    BACKUP_TRUNCATED = "backup-truncated", Error, Seal, Operator, "A backup is truncated",
        "The file ends before its last page or inside its SHA-256: an upload, download or save was interrupted. A \
         restore only reports that the hash is missing. `--skip-hash-check` does not bring back the missing part.",
        "Use another backup, or fetch this one again.";
    BACKUP_NO_CHECKSUM = "backup-no-checksum", Warning, Seal, Operator, "A backup has no SHA-256",
        "The file is a plain copy of `db`. No checksum protects its values, and it does not have the writes that were \
         only in the WAL. A restore needs `--skip-hash-check`.",
        "Take backups with `etcdctl snapshot save` or `etcdfsck backup`.";
}
