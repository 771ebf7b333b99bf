use super::NOTHING;

codes! { "The directory, membership and versions":
    UNREADABLE = "unreadable", Error, Files, Operator, "Part of a file cannot be read from the disk",
        "Reading these bytes fails with an I/O error. etcdfsck treats them as lost, never as zeros.",
        "Repair onto another disk with `etcdfsck repair --out`.";
    WRITE_UNFINISHED = "write-unfinished", Error, Files, Run(Repair), "A write by etcdfsck was interrupted",
        "The files may be a mixture of old and new. So etcdfsck has left a start blocker, a directory among the WAL \
         files, and etcd cannot start until the write is finished. Nothing is lost. Do not remove that directory by \
         hand.",
        "Run the interrupted command again, or run `etcdfsck repair --apply`. Either one finishes the write.";
    DIR_EMPTY = "dir-empty", Error, Files, Operator, "The data directory holds no data",
        "etcd would create a new, empty cluster here, possibly with the old IDs. That is correct for a first start, \
         but very harmful if the volume is just not mounted.",
        "Mount the volume. For a first start, pass --allow-empty.";
    DIR_PROXY = "dir-proxy", Note, Identity, Operator, "The directory belongs to a v2 proxy",
        "A proxy stores only the addresses of the cluster. etcd 3.6 has no proxy mode, and no release starts with both \
         `proxy` and `member` in one directory. Both cases are errors.",
        "If this directory is for a member, move `proxy` out of it.";
    DIR_OWNER = "dir-owner", Warning, Setup, Operator, "Files have different owners, or their owner cannot write them",
        "etcd must read and write all of its files. If a tool has left a file owned by root, an etcd that runs as \
         another user cannot start.",
        "Give everything to the user that etcd runs as, with `chown -R` and `chmod -R u+rwX`.";
    DIR_MODE = "dir-mode", Note, Setup, Operator, "The data directory's mode may let other users in",
        "The directory holds every secret of the cluster. etcd warns about any mode other than 0700. Releases 3.3.23, \
         3.3.24 and 3.4.10 to 3.4.12 refuse to start; for them this is an error.",
        "Run `chmod 700` on the data directory.";
    STRAY_FILE = "stray-file", Warning, Setup, Run(Prune), "The data directory has a leftover that etcd does not use",
        "Copies and leftovers use space, and make etcd log warnings that look like the cause of a failure. They do not \
         stop etcd. A leftover may also be the last good copy of the data.",
        "Run `etcdfsck prune` to see what can be removed.";
    MEMBER_UNKNOWN = "member-unknown", Error, Identity, Offer(Solo), "This member is not in its own cluster",
        "The member ID in the WAL is missing from the membership, or is listed as removed. etcd hangs or stops \
         immediately. `etcdctl backup` makes its copies like this on purpose.",
        "To rejoin the cluster, empty the directory and add the member again. To run it alone, use `etcdfsck member \
         solo`.";
    MEMBERSHIP_DIFFERS = "membership-differs", Warning, Membership, Run(Reconcile), "The copies of the membership disagree",
        "Up to 3.5, etcd reads the membership from the `.snap` file and the WAL. From 3.6, it reads it from the db. \
         Restores by 3.4 and older, and releases 3.5.1 to 3.5.19, leave outdated member records in the db. These do no \
         harm before the upgrade to 3.6; for that upgrade they are an error.",
        "Run `etcdfsck member reconcile` on every member.";
    VERSION_TOO_OLD = "version-too-old", Error, Version, Operator, "This etcd is older than the data",
        "etcd refuses a directory whose cluster version or storage version is newer than itself.",
        "Run the newer etcd, or downgrade with `etcdctl downgrade` while it runs.";
    V2_CONTENT = "v2-content", Error, Version, Run(Upgrade), "v2 data stops etcd 3.6 and later",
        "3.6 refuses v2 keys in its snapshot, and v2 requests in the WAL after that snapshot. 3.7 cannot decode any v2 \
         request, not even the one that 3.5 writes to the WAL at every start.",
        "Run `etcdfsck repair --upgrade-to` with the new version.";
    V2_UNKNOWN = "v2-unknown", Warning, Version, Operator, "A snapshot does not show whether v2 data stops etcd 3.6",
        "A backup, or a snapshot from a running member, holds only the db. v2 keys and requests are only in the \
         `.snap` files and the WAL. A member that is restored from the backup has no v2 data, and starts.",
        "Stop one member, and run `etcdfsck check --etcd-version` on its data directory.";
    RELEASE_DEFECT = "release-defect", Error, Fit, Operator,
        "This etcd release has a bug that affects these healthy files",
        "Some releases cannot start on data that etcd itself wrote: a record of 10 MiB, a purged WAL, a db from the \
         leader, or changes to a member that was later removed. Other releases start, but lose the revision, \
         permissions, a lease or a voting member. The finding names the first release without the bug.",
        "Run the release that the finding names. If the finding offers it, `etcdfsck repair` can instead rewrite the \
         files for this release, without loss.";
    DB_BYTE_ORDER = "db-byte-order", Error, Fit, Offer(Repair), "The db is from a machine with a different byte order",
        "bbolt stores its pages in the byte order of the machine. A db from a big-endian machine, such as s390x, does \
         not open on x86 or ARM, and the reverse is also true. The same applies to a backup of that db. The data is \
         intact.",
        "To run etcd on a machine like this one, convert a data directory with `etcdfsck repair`, or a backup with \
         `etcdfsck restore`.";
    NO_VOTER = "no-voter", Error, Log, Operator, "The first start was interrupted before it stored the members",
        "etcd creates its WAL, and then writes the members into it. Once it has a WAL, etcd never reads \
         `--initial-cluster` again, so it waits forever for a leader. A member with peers can still get everything \
         from them; for such a member this is a warning.",
        "The member holds no data: move `member` out of the directory and start etcd again. If it had data before, \
         restore a backup instead.";
    START_FAILS = "start-fails", Error, Log, Run(Repair), "Each file is intact, but etcd would not start",
        "No single file is damaged, but together they fail one of etcd's checks at start. For example, the WAL has no \
         hard state, or no record of its snapshot. The finding shows the message that etcd would log.", super::REPAIR;
    PATCH_RELEASE = "patch-release", Note, Setup, Nothing, "An older patch release would behave differently",
        "The directory does not record which patch release runs it, so the verdict assumes the newest patch release of \
         that minor version.", NOTHING;
}
