use super::NOTHING;

codes! { "The directory, membership and versions":
    UNREADABLE = "unreadable", Error, Files, Operator, "The disk cannot deliver part of a file",
        "Reading these bytes fails with an I/O error. They count as lost, never as zeros.",
        "Repair onto another disk with `etcdfsck repair --out`.";
    WRITE_UNFINISHED = "write-unfinished", Error, Files, Run(Repair), "A write by etcdfsck was interrupted",
        "The files may be a mixture of old and new, so a directory among the log segments keeps etcd from starting. \
         Nothing is lost. Do not remove that directory by hand.",
        "Run the interrupted command again, or `etcdfsck repair --apply`: either finishes the write.";
    DIR_EMPTY = "dir-empty", Error, Files, Operator, "The data directory holds no data",
        "etcd would found a new, empty cluster here, possibly under the old IDs. That is right for a first start, and a \
         disaster if the volume is not mounted.", "Mount the volume. For a first start, pass --allow-empty.";
    DIR_PROXY = "dir-proxy", Note, Identity, Operator, "The directory belongs to a v2 proxy",
        "A proxy stores only the addresses of the cluster. etcd 3.6 has dropped proxy mode, and no release starts with \
         both `proxy` and `member` in one directory; either is an error.", "Move `proxy` away if this is to be a member.";
    DIR_OWNER = "dir-owner", Warning, Setup, Operator, "Files have different owners, or their owner cannot write them",
        "etcd must read and write all of its files. One that a tool left to root stops an etcd that runs as another user.",
        "Give everything to the user that etcd runs as, with `chown -R` and `chmod -R u+rwX`.";
    DIR_MODE = "dir-mode", Note, Setup, Operator, "Others may enter the data directory",
        "It holds every secret of the cluster. etcd warns about any mode but 0700; 3.3.23, 3.3.24 and 3.4.10 to 3.4.12 \
         refuse to start, which is an error.", "Run `chmod 700` on the data directory.";
    STRAY_FILE = "stray-file", Warning, Setup, Run(Prune), "Something lies in the data directory that etcd does not use",
        "Copies and leftovers take room and make etcd log warnings that look like the cause of a failure. They do not \
         stop it. A leftover may also be the last good copy.", "Run `etcdfsck prune` to see what can go.";
    MEMBER_UNKNOWN = "member-unknown", Error, Identity, Offer(Solo), "This member is not in its own cluster",
        "The ID in the log is missing from the membership, or is listed as removed. etcd hangs or stops at once. Copies \
         made by `etcdctl backup` are like this on purpose.",
        "To rejoin, empty the directory and add the member anew. To run it alone, use `etcdfsck member solo`.";
    MEMBERSHIP_DIFFERS = "membership-differs", Warning, Membership, Run(Reconcile), "The copies of the membership disagree",
        "Up to 3.5 etcd trusts the `.snap` file and the log, from 3.6 the backend. Restores by 3.4 and older, and \
         releases 3.5.1 to 3.5.19, leave stale rows in the backend. They do no harm until the upgrade, where they are an error.",
        "Run `etcdfsck member reconcile` on every member.";
    VERSION_TOO_OLD = "version-too-old", Error, Version, Operator, "This etcd is older than the data",
        "etcd refuses a directory whose cluster version or storage version is newer than itself.",
        "Run the newer etcd, or downgrade with `etcdctl downgrade` while it runs.";
    V2_CONTENT = "v2-content", Error, Version, Run(Upgrade), "v2 data stops etcd 3.6 and later",
        "3.6 refuses v2 keys in its snapshot and v2 requests in the log after it. 3.7 cannot decode any v2 request, even \
         the one that every start of 3.5 logs.", "Run `etcdfsck repair --upgrade-to` with the new version.";
    V2_UNKNOWN = "v2-unknown", Warning, Version, Operator, "A snapshot cannot tell whether v2 data stops etcd 3.6",
        "A backup, and what a running member sends, holds the backend alone. v2 keys and requests are only in the `.snap` \
         files and the log. A member that is restored from the backup has none, and starts.",
        "Stop one member, and run `etcdfsck check --etcd-version` on its data directory.";
    RELEASE_DEFECT = "release-defect", Error, Fit, Operator, "A defect of this release stops it on sound files",
        "Some releases cannot start on what etcd itself wrote: a record of 10 MiB, a purged log, a backend from the leader, \
         or changes to a member that has since been removed. Others start and lose the revision, permissions, a lease or a voter. \
         The finding names the first release without the defect.",
        "Run that release. Where the finding says so, `etcdfsck repair` writes files that suit this one, and loses nothing.";
    DB_BYTE_ORDER = "db-byte-order", Error, Fit, Offer(Repair), "The backend is from a machine of the other byte order",
        "bbolt stores its pages as they lie in memory. A backend from a big-endian machine, such as s390x, does not open on \
         x86 or ARM, nor the other way round, and neither does a backup of it. The data is whole.",
        "If etcd is to run on a machine like this one, `etcdfsck repair` converts a data directory, and `etcdfsck restore` a backup.";
    NO_VOTER = "no-voter", Error, Log, Operator, "The first start was interrupted before it stored the members",
        "etcd creates its log, and then writes the members into it. With a log it never looks at `--initial-cluster` again, \
         so it waits for ever for a leader. A member with peers can still learn all from them; there this is a warning.",
        "It holds no data: move `member` away and start etcd again. If it once had data, restore a backup instead.";
    START_FAILS = "start-fails", Error, Log, Run(Repair), "Each file is sound, yet etcd would not start on them",
        "No single file is damaged, but together they fail one of etcd's tests at start, such as a log without a hard \
         state or without a record of its snapshot. The message is the one that etcd would log.", super::REPAIR;
    PATCH_RELEASE = "patch-release", Note, Setup, Nothing, "An older patch release would behave differently",
        "The directory does not record which patch release runs it, so the verdict assumes the newest of the series.", NOTHING;
}
