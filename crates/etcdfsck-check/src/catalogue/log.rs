use super::{NOTHING, REPAIR};

codes! { "The WAL and its snapshots":
    WAL_CHECKSUM = "wal-checksum", Error, Log, Run(Repair), "A WAL record fails its checksum",
        "Every WAL record has a running CRC-32C checksum. This one does not match, so the record changed after it was \
         written. etcd either refuses to start, or treats the record as an incomplete write and drops it and \
         everything after it. Truncating the WAL by hand has the same effect: etcd then skips new writes until the WAL \
         has caught up with the db.", REPAIR;
    WAL_UNREADABLE = "wal-unreadable", Error, Log, Run(Repair), "Part of the WAL cannot be read as records",
        "There are zeros, garbage or a wrong length field where a record should begin. This is not just an incomplete \
         last write: intact records follow, or the entries were committed. etcd never reads past such a place. If the \
         length field is zero, etcd silently erases everything after it.", REPAIR;
    WAL_TORN_TAIL = "wal-torn-tail", Warning, Log, Nothing, "The last write to the WAL is incomplete",
        "Power loss or a full disk interrupted a write. There is no sign that the record was ever acknowledged, so \
         dropping it loses nothing. etcd drops it at start, and keeps a copy of the WAL file as `.broken`.", NOTHING;
    WAL_MISSING = "wal-missing", Error, Log, Run(Repair), "There is no WAL",
        "The directory holds data but no WAL file. etcd treats this as a first start: it creates a new cluster with \
         the old db and silently drops new writes, or its peers reject it. The usual cause is a `--wal-dir` that is \
         wrong or not mounted.",
        "If the WAL is somewhere else, mount it and pass --wal-dir. Run `etcdfsck repair` only if the WAL is really \
         lost.";
    WAL_SEGMENT_MISSING = "wal-segment-missing", Error, Log, Run(Repair),
        "A WAL file is missing or does not belong to this WAL",
        "WAL files are numbered without gaps, and each continues the checksum of the previous one. A WAL file was \
         deleted, was copied, or comes from another member.", REPAIR;
    WAL_SEGMENT_EMPTY = "wal-segment-empty", Warning, Log, Run(Repair), "A WAL file is empty",
        "etcd writes the first records of a WAL file before it gives the file its name. So an empty file was emptied \
         later, or was not created by etcd. If it held applied entries, another finding reports their loss. The loss \
         of entries that were not yet applied cannot be detected.", REPAIR;
    WAL_IDENTITY = "wal-identity", Error, Log, Run(Repair), "The WAL does not show which member it belongs to",
        "Each WAL file begins with the member ID and the cluster ID, and no other file records them. These IDs are \
         missing, or differ between WAL files.", REPAIR;
    WAL_RAFT_RULE = "wal-raft-rule", Error, Log, Run(Repair), "The WAL breaks a rule of raft",
        "The records are intact, but etcd cannot have written them in this order: indexes are skipped, a term or the \
         commit index goes down, or a committed entry is replaced. The WAL was edited, or was put together from \
         different histories.", REPAIR;
    WAL_ENTRIES_LOST = "wal-entries-lost", Error, Log, Run(Repair), "Committed entries are missing from the WAL",
        "The commit index, a snapshot or the db shows that the WAL had more entries before. If this is the only voting \
         member, it reuses those indexes, and the db skips the new writes as already applied. If there are several \
         voting members, this one has lost entries that it acknowledged: it panics under its old leader, and can help \
         to elect a leader that does not have them. Some releases leave a healthy follower in this state if it is \
         killed while it catches up; in that case this is a warning.", REPAIR;
    WAL_ENTRY_UNDECODABLE = "wal-entry-undecodable", Error, Log, Run(Repair),
        "A WAL entry is not a request that etcd knows",
        "The record passes its checksum, but its content is not a request of etcd 2.3 to 3.7. It was damaged in memory \
         before it was written, or a newer etcd wrote it. etcd panics when it applies the entry.",
        "Check the machine's memory. If this is the only voting member, `etcdfsck repair` can drop the entry from the \
         WAL.";
    WAL_ENTRIES_CUT = "wal-entries-cut", Error, Log, Run(Repair), "etcd has removed applied entries from its WAL",
        "At an earlier start, etcd treated a damaged record as an incomplete write, truncated the WAL there, and \
         reused those indexes. The db still has the writes, so the data is correct, but the WAL no longer matches the \
         db.", REPAIR;
    TWO_HISTORIES = "two-histories", Error, Rows, Run(Repair), "The WAL and the db have different histories",
        "The db holds a series of valid key versions that no entry of this WAL wrote. etcd was started without its WAL \
         and began a new one, or the db or the WAL came from somewhere else. etcd skips every entry up to the db's \
         consistent index, so those writes time out. The WAL cannot be used to correct the db, nor the db to correct \
         the WAL.",
        "Run `etcdfsck repair`. Its plan keeps the db, and lists the keys that were written only in the WAL.";
    WAL_BEFORE_RESTORE = "wal-before-restore", Error, Rows, Offer(Repair), "The WAL is from before the db was restored",
        "A restore writes a db and a WAL that belong together. Here the old WAL is still in use, usually because etcd \
         runs with `--wal-dir` and the restore did not. etcd would apply the old WAL to the restored data, and so \
         repeat the changes that the restore was meant to undo.",
        "Do not start etcd yet. Choose between the restored data and the old WAL; `etcdfsck repair` shows both \
         options.";
    SNAP_DAMAGED = "snap-damaged", Warning, Snapshots, Run(Repair), "A .snap file does not load",
        "A `.snap` file holds the membership and the v2 keys at one raft index. It holds no v3 keys. etcd renames a \
         damaged file to `.broken` and starts from an older one. That works if the WAL goes back to the older \
         one.", REPAIR;
    SNAP_MISSING = "snap-missing", Warning, Snapshots, Run(Repair),
        "A snapshot that the WAL records has no usable file",
        "Up to 3.6, etcd starts from the newest `.snap` file that the WAL confirms, and replays the WAL from there. If \
         the WAL does not go back to any usable `.snap` file, etcd does not start, although the db may hold every v3 \
         key.", REPAIR;
    SNAP_UNCONFIRMED = "snap-unconfirmed", Warning, Snapshots, Nothing, "A .snap file is not confirmed by the WAL",
        "etcd writes the file first and its WAL record second, so a crash can leave the file without the record. \
         Releases from 3.3.21 and 3.4.8 skip such a file; older ones start from it.", NOTHING;
}
