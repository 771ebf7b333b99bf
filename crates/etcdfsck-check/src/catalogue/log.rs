use super::{NOTHING, REPAIR};

codes! { "The log and its snapshots":
    WAL_CHECKSUM = "wal-checksum", Error, Log, Run(Repair), "A log record fails its checksum",
        "Every record of the write-ahead log carries a running CRC-32C. This one does not match, so its bytes changed \
         after they were written. etcd either refuses to start, or takes the record for a torn write and drops it with \
         everything after it. Cutting the log by hand has the same effect: etcd then skips new writes until the log has \
         caught up with the backend.", REPAIR;
    WAL_UNREADABLE = "wal-unreadable", Error, Log, Run(Repair), "Part of the log cannot be read as records",
        "Zeros, garbage or a wrong length word stand where a record should begin, and this is no torn write: sound \
         records follow, or the entries were committed. etcd never looks behind such a place. At a zero length word it \
         silently erases all that follows.", REPAIR;
    WAL_TORN_TAIL = "wal-torn-tail", Warning, Log, Nothing, "The last write to the log was cut short",
        "Power loss or a full disk interrupted a write. Nothing shows that the record was ever acknowledged, so dropping \
         it loses nothing. etcd does that itself at start and keeps a copy of the segment as `.broken`.", NOTHING;
    WAL_MISSING = "wal-missing", Error, Log, Run(Repair), "There is no log",
        "The directory holds data but no WAL segment. etcd takes that for a first start: it founds a new cluster beside \
         the old backend and silently drops new writes, or its peers turn it away. The usual cause is a `--wal-dir` \
         that is wrong or not mounted.",
        "If the log lives elsewhere, mount it and pass --wal-dir. Only if it is really gone, run `etcdfsck repair`.";
    WAL_SEGMENT_MISSING = "wal-segment-missing", Error, Log, Run(Repair), "A log segment is missing or does not belong",
        "Segments are numbered without gaps, and each continues the checksum of the one before. A segment was deleted, \
         copied, or comes from another member.", REPAIR;
    WAL_SEGMENT_EMPTY = "wal-segment-empty", Warning, Log, Run(Repair), "A log segment is empty",
        "etcd writes a segment's first records before it gives the file its name, so an empty one was emptied or created \
         afterwards. If it held applied entries, another finding reports their loss; unapplied ones leave no trace.", REPAIR;
    WAL_IDENTITY = "wal-identity", Error, Log, Run(Repair), "The log does not say whose it is",
        "Each segment begins with the member and cluster IDs, and no other file records them. They are absent, or \
         differ between segments.", REPAIR;
    WAL_RAFT_RULE = "wal-raft-rule", Error, Log, Run(Repair), "The log breaks a rule of raft",
        "The records are intact but cannot have been written in this order: indexes skip, a term or the commit index \
         falls, or a committed entry is replaced. The log was edited, or pieced together from different histories.", REPAIR;
    WAL_ENTRIES_LOST = "wal-entries-lost", Error, Log, Run(Repair), "Committed entries are missing from the log",
        "The commit index, a snapshot or the backend shows that the log once reached further. A sole voter then reuses \
         those indexes, and the backend skips the new writes as already applied. One of several voters has forgotten \
         entries that it acknowledged: it panics under its old leader, and can help to elect one that lacks them. \
         Some releases leave a sound follower like this if it is killed while it catches up; there it is a warning.", REPAIR;
    WAL_ENTRY_UNDECODABLE = "wal-entry-undecodable", Error, Log, Run(Repair), "A log entry holds no request that etcd knows",
        "The record passes its checksum, but its content is not a request of etcd 2.3 to 3.7. It was damaged in memory \
         before it was written, or a newer etcd wrote it. etcd panics when it comes to apply it.",
        "Check the machine's memory. `etcdfsck repair` can drop the entry from the log of a sole voter.";
    WAL_ENTRIES_CUT = "wal-entries-cut", Error, Log, Run(Repair), "etcd has cut applied entries from its log",
        "At a start etcd took a damaged record for a torn write, cut the log there and used those indexes again. The \
         backend still has the writes, so the data is right, but the log no longer leads to it.", REPAIR;
    TWO_HISTORIES = "two-histories", Error, Rows, Run(Repair), "The log and the backend are two histories",
        "The backend holds a run of well-formed rows that no entry of this log wrote. etcd was started without its log and \
         began a new one, or the backend or the log came from elsewhere. etcd skips every entry up to the backend's index, \
         so those writes time out. Neither of the two can correct the other.",
        "Run `etcdfsck repair`: its plan keeps the backend, and names the keys that only the log wrote.";
    WAL_BEFORE_RESTORE = "wal-before-restore", Error, Rows, Offer(Repair), "The log is from before the backend was restored",
        "A restore writes a backend and a log that belong together. Here the old log is still in use, usually because the \
         restore had no `--wal-dir` and etcd has one. etcd would apply it to the restored data, and so repeat whatever the \
         restore was meant to take back.",
        "Do not start etcd like this. Choose between the restore and the old log; `etcdfsck repair` shows both ways.";
    SNAP_DAMAGED = "snap-damaged", Warning, Snapshots, Run(Repair), "A .snap file does not load",
        "A `.snap` file holds the membership and the v2 keys at one raft index, and no v3 keys. etcd renames a bad one to \
         `.broken` and starts from an older one, which works while the log reaches back that far.", REPAIR;
    SNAP_MISSING = "snap-missing", Warning, Snapshots, Run(Repair), "A snapshot that the log records has no usable file",
        "Up to 3.6 etcd starts from the newest `.snap` file that the log confirms and replays the log from there. With \
         none that the log reaches back to, it does not start, although the backend may hold every v3 key.", REPAIR;
    SNAP_UNCONFIRMED = "snap-unconfirmed", Warning, Snapshots, Nothing, "A .snap file is not confirmed by the log",
        "etcd writes the file first and its log record second, so a crash can leave one without the other. Releases \
         from 3.3.21 and 3.4.8 skip such a file; older ones start from it.", NOTHING;
}
