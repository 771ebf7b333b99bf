use super::{NOTHING, REPAIR};

codes! { "The backend and backups":
    DB_MISSING = "db-missing", Error, Pages, Run(Repair), "The backend is missing or empty",
        "`member/snap/db` holds every v3 key. Without it etcd starts only if it can replay the log from the first \
         entry. Otherwise it complains about a `.snap.db` file, which usually never existed.", REPAIR;
    DB_META = "db-meta", Error, Pages, Run(Repair), "A meta page of the backend is invalid",
        "bbolt keeps two meta pages, for the last two commits. With one left it falls back silently and the log makes up \
         for the lost commit, which is a warning. With none it cannot open the file, though the data pages may be whole.", REPAIR;
    DB_TRUNCATED = "db-truncated", Error, Pages, Run(Repair), "The backend is shorter than its pages",
        "The meta page counts more pages than the file has: a copy was interrupted, or the file system rolled back.", REPAIR;
    DB_PAGE = "db-page", Error, Pages, Run(Repair), "A page of the backend is damaged",
        "A page that the tree points to is zeroed, holds another page or garbage, is out of order, or is reached twice. \
         The rows on it and below it are out of etcd's reach, and it usually panics when it opens the file.", REPAIR;
    DB_FREELIST = "db-freelist", Error, Pages, Run(Repair), "The backend's list of free pages is wrong",
        "A page that is both free and in use gets overwritten by a later write. A page that is neither only wastes room, \
         which is a warning.", REPAIR;
    DB_BUCKET = "db-bucket", Error, Pages, Run(Repair), "A bucket of the backend is missing or holds a bad record",
        "Leases, users, roles, alarms, members and etcd's own bookkeeping live in small buckets. One that every backend \
         has is absent, or a record does not decode or contradicts its own name.", REPAIR;
    DB_ROW = "db-row", Error, Pages, Run(Repair), "A stored version of a key is malformed",
        "The row does not decode, or its revisions contradict each other. etcd exits on a row that does not decode and \
         serves the others as they are.", REPAIR;
    DB_REVISION_GAP = "db-revision-gap", Error, Rows, Run(Repair), "Revisions are missing from the backend",
        "Every revision after the last compaction has at least one row. A gap means that writes were lost, and the keys \
         they touched are gone or have an older value.", REPAIR;
    DB_KEY_HISTORY = "db-key-history", Error, Rows, Run(Repair), "The versions of a key do not follow each other",
        "Each put raises a key's version by one and keeps its creation revision, until a delete ends the chain. A break \
         means that a row is missing, is left over from compacted history, or belongs to another key.", REPAIR;
    DB_COMPACTION_UNFINISHED = "db-compaction-unfinished", Note, Rows, Nothing, "A compaction is under way",
        "The backend was stopped or copied while it deleted old versions. etcd resumes that at start.", NOTHING;
    DB_BEHIND_SNAPSHOT = "db-behind-snapshot", Error, Pages, Run(Repair), "The backend is older than the snapshot",
        "etcd replays the log from its newest snapshot, so the backend must have applied everything up to there. This one \
         was put back from an older copy or lost its last commits. If the leader's `.snap.db` lies beside it, etcd \
         installs that, and this is only a note.", REPAIR;
    DB_CONSISTENT_INDEX = "db-consistent-index", Error, Rows, Run(Repair), "The backend's consistent index does not match its content",
        "The consistent index says which log entries the backend has applied. Too high, etcd skips writes; too low, it \
         applies them twice. etcd never checks it.", REPAIR;
    DB_ROW_DIFFERS = "db-row-differs", Error, Rows, Run(Repair), "A key or value differs from its second copy",
        "bbolt has no checksum on data, but the log holds the same write under one. The backend's copy has changed since \
         it was written, and etcd serves it without noticing.", REPAIR;
    DB_WRITE_MISSING = "db-write-missing", Error, Rows, Run(Repair), "The backend lacks a committed write",
        "The log holds a committed write that the backend claims to have applied, but its row is not there. etcd serves \
         an older value, or no key, or a key that was deleted.", REPAIR;
    DB_WRITE_REFUSED = "db-write-refused", Warning, Content, Operator, "The member refused writes that the log allows",
        "By the users and roles in its log these writes were allowed, so other members have taken them. Up to 3.3.20 and \
         3.4.7 a restart applies changes to users a second time, after which the member denies every request as outdated.",
        "Run `etcdfsck compare` on all members. If this one differs, run `etcdfsck repair` on it with --from for another.";
    DB_ROW_UNEXPLAINED = "db-row-unexplained", Error, Rows, Run(Repair), "No log entry explains a row",
        "The log covers this revision, yet none of its entries wrote the row. Entries were applied twice, or the backend \
         comes from another history.", REPAIR;
    DB_STATE_DIFFERS = "db-state-differs", Error, Rows, Run(Repair), "Leases, alarms or users differ from what the log made them",
        "Replaying the log gives another lease, alarm, user or role than the backend holds.", REPAIR;
    REPLAY_UNDECIDED = "replay-undecided", Note, Rows, Nothing, "Some log entries could not be judged",
        "The log records requests, never results. Where a result depended on state that is no longer on disk, or on the \
         patch release, the entry is left out of the comparison and its rows count as unverified.", NOTHING;
    COPY_DIFFERS = "copy-differs", Error, Copies, Run(Repair), "A row differs from the copy given with --from",
        "Two backends of one history hold different content under the same revision. No log entry is left to say which \
         is right.",
        "Run `etcdfsck repair` with the same --from. It takes the copy's row, and asks first unless that is proven right.";
    COPY_AHEAD = "copy-ahead", Error, Log, Run(Repair), "The copy given with --from has later writes of this sole voter",
        "It holds the member's last write and goes on from there. No peer can send those writes again. The directory is an \
         old copy, was copied while etcd ran, or has lost its last writes.",
        "Run `etcdfsck repair` with the same --from to take them. To stay at the older state, leave --from out.";
    COPY_DAMAGED = "copy-damaged", Warning, Source, Operator, "The copy given with --from is damaged",
        "It fails its checksum, or its own log contradicts its rows. It is left out, and says nothing against this member.",
        "Use another backup or member.";
    COPY_UNRELATED = "copy-unrelated", Warning, Source, Operator, "The copy given with --from verifies nothing",
        "It shares no revision with this member, or comes from another history.", "Use a backup or a member of this cluster.";
    LEASE_MISSING = "lease-missing", Warning, Content, Operator, "A key names a lease that does not exist",
        "etcd logs this at start and serves the key, which then never expires.",
        "Put the key again with a live lease, or delete it.";
    ALARM_ACTIVE = "alarm-active", Warning, Content, Operator, "An alarm is raised",
        "Alarms are stored, and outlast restarts and restores. etcd starts, but refuses puts under NOSPACE and all \
         writes under CORRUPT.",
        "For NOSPACE, stop a sole member and run `etcdfsck shrink`; in a cluster, run etcdctl's compact, defrag and alarm disarm. For CORRUPT run `etcdfsck compare` on the members before you disarm it.";
    AUTH_INCONSISTENT = "auth-inconsistent", Warning, Content, Operator, "Users and roles do not fit together",
        "A user has a role that does not exist, or authentication is on without a `root` user who could manage it.",
        "Correct the user with etcdctl, or restore from a backup.";
    BACKUP_CHECKSUM = "backup-checksum", Error, Seal, Operator, "A backup fails its SHA-256",
        "`snapshot save` ends the file with the SHA-256 of what it sent. The file has changed since, and a restore \
         refuses it. `etcdutl snapshot status` does not test this.", "Use another backup, or fetch this one again.";
    BACKUP_TRUNCATED = "backup-truncated", Error, Seal, Operator, "A backup is cut short",
        "The file ends before its last page or inside its SHA-256: an upload, download or save was interrupted. A restore \
         only says that the hash is missing, and `--skip-hash-check` does not make it whole.",
        "Use another backup, or fetch this one again.";
    BACKUP_NO_CHECKSUM = "backup-no-checksum", Warning, Seal, Operator, "A backup has no SHA-256",
        "It is a plain copy of `db`. Nothing vouches for its values, it lacks what was only in the log, and a restore \
         needs `--skip-hash-check`.", "Take backups with `etcdctl snapshot save` or `etcdfsck backup`.";
}
