use super::NOTHING;

const KEEP_OLD: &str =
    "Keep OLD. `etcdfsck get OLD KEY` prints a value, and `etcdfsck restore` builds a complete member from OLD.";

codes! { "Migrations":
    MISSING = "diff-missing", Error, Loss, Operator, "Keys are missing from NEW",
        "OLD has these keys, NEW does not, and no later write in NEW deleted them. The copy stopped before the end, or \
         the restore used an older backup.", KEEP_OLD;
    CHANGED = "diff-changed", Error, Loss, Operator, "Keys have a different value",
        "No later write in NEW explains the difference.", KEEP_OLD;
    EXTRA = "diff-extra", Error, Move, Operator, "NEW has keys that OLD does not",
        "These keys were not written after the migration. Deleted keys come back like this when an older backup is \
         restored.",
        "Delete the keys, or repeat the migration from the final state of OLD.";
    RENUMBERED = "diff-renumbered", Error, Loss, Operator, "Keys have different revisions or a different lease",
        "A migration that keeps the history must not change revisions or leases. The two sides have received different \
         writes.", KEEP_OLD;
    UNDECIDED = "diff-undecided", Error, Move, Operator,
        "Keys are missing or were created again, and NEW's history no longer shows why",
        "NEW has compacted the revisions that would show whether the keys were lost or were deleted later. For keys \
         that had a lease, and so expire by themselves, this is a note.",
        "Compare OLD with a backup of NEW that was taken soon after the migration.";
    LEASE_LOST = "diff-lease-lost", Error, Move, Operator, "Keys have lost their lease",
        "These keys will never expire. Key-by-key copies drop all leases. Kubernetes then keeps dead API servers in \
         its endpoints, and old events are never deleted.",
        "For Kubernetes, stop NEW and run `etcdfsck repair NEW --reattach-leases`. Otherwise delete these keys.";
    LEASES = "diff-leases", Note, Move, Nothing, "Leases differ",
        "If a lease is missing and none of its keys are left, it has most likely expired, which creates no revision. \
         If the TTL of a lease has changed, this is a warning.", NOTHING;
    REVISION = "diff-revision-back", Error, Move, Operator, "The revision went backwards",
        "Clients that watch from a revision that they saw before miss every change until the store reaches that \
         revision. They then mistake new writes for writes that they have already seen.",
        "Restart all clients, or run `etcdfsck repair --bump-revision` on NEW.";
    AUTH = "diff-auth", Error, Loss, Operator, "Users, roles or the auth on/off setting differ",
        "With auth off, anyone who can reach the port can do everything. Added users and roles are only notes. So are \
         changes that NEW is known to have made later.",
        "Recreate what is missing with `etcdctl user`, `role` and `auth`.";
    ALARM = "diff-alarm", Error, Content, Operator, "NEW has an alarm",
        "While the alarm is active, the cluster refuses puts (NOSPACE) or all writes (CORRUPT). If OLD had the alarm \
         too, this is a warning, because restores keep alarms.",
        "Remove the cause, then run `etcdctl alarm disarm`.";
    V2 = "diff-v2", Error, Loss, Operator, "v2 keys are missing from NEW",
        "Snapshots, restores and key-by-key copies hold only v3 data, and etcd 3.6 has no v2 store. etcdfsck does not \
         read v2 keys from a live cluster, so in that case this is a warning.", KEEP_OLD;
    IDENTITY = "diff-identity", Note, Move, Nothing, "The cluster ID or the members differ",
        "That is expected after a restore or a copy. If both sides have the same history, different members are a \
         warning.", NOTHING;
    LATER = "diff-later-writes", Note, Move, Nothing, "NEW has received later writes",
        "Writes to NEW after the migration do not count as differences.", NOTHING;
    DAMAGED = "diff-damaged", Error, Move, Operator, "One side is damaged",
        "What could not be read was not compared, and may show as missing or extra keys.",
        "Run `etcdfsck check` on that side.";
    NO_LEASE = "kube-no-lease", Warning, Content, Operator, "Kubernetes keys that should expire have no lease",
        "The API server puts leases on its `masterleases` and events. After a key-by-key copy, these keys never \
         expire: the `kubernetes` service keeps sending traffic to dead API servers, and events fill the db.",
        "Stop etcd and run `etcdfsck repair DIR --reattach-leases`, or delete these keys with etcdctl.";
    STALE_CACHES = "kube-revision-back", Warning, Content, Operator, "Kubernetes has seen a later revision than the store has",
        "The data was copied into a new store. Controllers that watch from a revision they remember miss changes.",
        "Restart every Kubernetes component, or run `etcdfsck repair --bump-revision`.";
    DOWNGRADE_ENABLED = "downgrade-enabled", Error, Version, Operator, "A downgrade to another version is in progress",
        "Until the downgrade is finished or cancelled, etcd 3.5 starts only if 3.5 is the target version.",
        "Start the target version, or run `etcdctl downgrade cancel` on the newer one.";
    VERSION_SKIPPED = "version-skipped", Warning, Version, Operator, "The upgrade skips a minor version",
        "etcd opens the directory, but supports a mixed cluster only if the members are at most one minor version \
         apart. A member on 3.6 or later makes members on 3.4 or older panic, which stops the cluster; in that case \
         this is an error.",
        "Upgrade one minor version at a time.";
    NO_LEADER = "endpoint-no-leader", Error, Cluster, Operator, "The running member has no leader",
        "The member cannot reach a majority of the voting members, so it accepts no writes and its data may be stale.",
        "Start the other members. If they are permanently lost, stop this member and run `etcdfsck member list`.";
    MANAGER_STATE = "manager-state", Error, Files, Run(Repair), "etcd-manager's `state` names no usable data directory",
        "The manager uses only this file to find the data. If the file names no cluster, the manager does not start \
         etcd, even if there is data on the volume.",
        "Run `etcdfsck repair` on the volume. It writes the file again, for the directory that has the data.";
    MANAGER_DISAGREES = "manager-disagrees", Warning, Move, Operator, "etcd-manager's `state` disagrees with the data or with other volumes",
        "Names, peer URLs, TLS and the version are stored both in `state` and by etcd. Volumes that are checked \
         together must also have the same token, cluster ID and history. The manager never compares these three; if \
         they differ, this is an error.",
        "Find out which is right before the manager next restarts this member.";
    MANAGER_LEGACY = "manager-legacy", Note, Store, Operator, "The volume is from before etcd-manager",
        "Up to v3.0.20260227, the manager adopts such a directory. From v3.0.20260512, it creates an empty cluster \
         next to it. With `--from STORE`, which checks what the manager will do at its next start, this is an error.",
        "Before etcd-manager first starts, run `etcdfsck check VOLUME --from STORE`.";
    MANAGER_SPEC = "manager-spec", Warning, Store, Operator, "etcd-manager will change the cluster",
        "The manager's store asks for a different version of etcd, or for fewer members. An upgrade to the same or the \
         next minor version is made in place, and is a note. For any other change of version, the manager copies each \
         key into a new cluster.",
        "Unless you want that, correct the cluster spec before the manager next starts.";
    MANAGER_UNFINISHED = "manager-unfinished", Warning, Move, Operator, "etcd-manager has not finished an operation",
        "A quarantined cluster serves on another port, so the API server cannot reach it. That is normal during a \
         restore or an upgrade. If the restore or upgrade failed, the cluster stays quarantined.",
        "Look at `etcd-manager-ctl list-commands` and at the manager's log.";
    MANAGER_V2 = "manager-v2", Error, Move, Operator, "The data is in the v2 store, which etcd-manager ignores",
        "The manager turns the v2 API off and backs up only v3 keys. So the cluster looks empty, and its backups are \
         empty.",
        "Copy the directory, and move the keys to v3 with `etcdctl migrate` of 3.4 or older.";
    MANAGER_LEFTOVER = "manager-leftover", Note, Move, Operator, "The volume holds an old data directory",
        "`data-trashcan` is never emptied automatically, and it may hold the only good copy. An unused directory in \
         `data`, or a legacy directory next to a `state` file, shows that a migration or a rollback failed; this is a \
         warning.",
        "Run `etcdfsck prune` on the volume. It removes the old directory once the live directory has all of its data.";
    MANAGER_LOSS = "manager-loss", Error, Loss, Operator,
        "The live directory is missing data that the previous directory has",
        "etcd-manager takes the old directory out of service before it copies the data, and never checks the result. \
         If the copy stopped before the end, or never began, this is an error. Data lost by a complete restore of an \
         older backup is a warning. So are lost leases and a lower revision.",
        "Run `etcdfsck diff` on the two directories to list the keys. After a failed copy, run `etcdfsck repair` on \
         the volume to go back to the old directory.";
}
