use super::NOTHING;

const KEEP_OLD: &str =
    "Keep OLD. `etcdfsck get OLD KEY` prints a value, and `etcdfsck restore` makes a whole member of it.";

codes! { "Migrations":
    MISSING = "diff-missing", Error, Loss, Operator, "Keys did not arrive",
        "OLD has them, NEW does not, and no later write in NEW removed them. The copy stopped half way, or the restore \
         used an older backup.", KEEP_OLD;
    CHANGED = "diff-changed", Error, Loss, Operator, "Keys have another value",
        "No later write in NEW accounts for the difference.", KEEP_OLD;
    EXTRA = "diff-extra", Error, Move, Operator, "NEW has keys that OLD does not",
        "They were not written after the move. Deleted keys come back like this when an older backup is restored.",
        "Delete them, or make the move again from the final state of OLD.";
    RENUMBERED = "diff-renumbered", Error, Loss, Operator, "Keys have other revisions or another lease",
        "In a move that keeps the history, these must not change. The two sides have taken different writes.", KEEP_OLD;
    UNDECIDED = "diff-undecided", Error, Move, Operator, "Keys are gone or were created anew, and NEW's history no longer says why",
        "NEW has compacted the revisions that would tell a later delete from a loss. For keys that had a lease, which \
         expire by themselves, this is a note.", "Compare OLD with a backup of NEW that was taken soon after the move.";
    LEASE_LOST = "diff-lease-lost", Error, Move, Operator, "Keys have lost their lease",
        "They will never expire. Key-by-key copies drop all leases; Kubernetes then keeps dead API servers in its \
         endpoints, and events pile up.",
        "Delete the keys, or for Kubernetes run `etcdfsck repair --reattach-leases` on NEW.";
    LEASES = "diff-leases", Note, Move, Nothing, "Leases differ",
        "A lease that is missing without leaving keys behind has most likely expired, which takes no revision. One whose \
         TTL has changed is a warning.", NOTHING;
    REVISION = "diff-revision-back", Error, Move, Operator, "The revision went backwards",
        "Clients that watch from a revision they have seen miss every change until the store catches up, and then take \
         new writes for ones they know.", "Restart all clients, or run `etcdfsck repair --bump-revision` on NEW.";
    AUTH = "diff-auth", Error, Loss, Operator, "Users, roles or the auth switch differ",
        "With auth switched off, everyone who reaches the port may do everything. Additions are notes, and so are \
         changes that NEW is known to have made later.", "Recreate what is missing with `etcdctl user`, `role` and `auth`.";
    ALARM = "diff-alarm", Error, Content, Operator, "NEW has an alarm",
        "While it is active the cluster takes no writes. One that OLD had too is a warning: restores carry alarms over.",
        "Remove the cause, then run `etcdctl alarm disarm`.";
    V2 = "diff-v2", Error, Loss, Operator, "v2 keys did not arrive",
        "Snapshots, restores and key-by-key copies hold v3 data only, and etcd 3.6 has no v2 store. A live cluster's v2 \
         keys are not read, so there this is a warning.", KEEP_OLD;
    IDENTITY = "diff-identity", Note, Move, Nothing, "The cluster ID or the members differ",
        "That is expected after a restore or a copy. Within one history, other members are a warning.", NOTHING;
    LATER = "diff-later-writes", Note, Move, Nothing, "NEW has gone on taking writes",
        "What it wrote after the move does not count as a difference.", NOTHING;
    DAMAGED = "diff-damaged", Error, Move, Operator, "One side is damaged",
        "What could not be read was not compared, and may show as missing or extra keys.",
        "Run `etcdfsck check` on that side.";
    NO_LEASE = "kube-no-lease", Warning, Content, Operator, "Kubernetes keys that should expire have no lease",
        "The API server leases its `masterleases` and events. After a key-by-key copy they stay for ever: the \
         `kubernetes` service keeps sending traffic to dead API servers, and events fill the backend.",
        "Delete the keys with etcdctl, or run `etcdfsck repair --reattach-leases`.";
    STALE_CACHES = "kube-revision-back", Warning, Content, Operator, "Kubernetes has seen a later revision than the store has",
        "The data was copied into a new store. Controllers that watch from a revision they remember miss changes.",
        "Restart every Kubernetes component, or run `etcdfsck repair --bump-revision`.";
    DOWNGRADE_ENABLED = "downgrade-enabled", Error, Version, Operator, "A downgrade to another version is under way",
        "Until it is finished or cancelled, etcd 3.5 starts only if it is the target.",
        "Start the target version, or run `etcdctl downgrade cancel` on the newer one.";
    VERSION_SKIPPED = "version-skipped", Warning, Version, Operator, "The upgrade skips a series",
        "etcd opens the directory, but supports a mix only of neighbouring series. A member of 3.6 or later makes those \
         of 3.4 or older panic, which takes the cluster down; there this is an error.",
        "Upgrade one series at a time.";
    NO_LEADER = "endpoint-no-leader", Error, Cluster, Operator, "The running member has no leader",
        "It cannot reach a majority of the voters, so it takes no writes and its data may be stale.",
        "Start the other members. If they are gone for good, stop this one and run `etcdfsck member list`.";
    MANAGER_STATE = "manager-state", Error, Files, Run(Repair), "etcd-manager's `state` names no usable data directory",
        "The manager goes by this file alone. Without a cluster in it, it starts no etcd, whatever data lies on the \
         volume.", "Run `etcdfsck repair` on the volume. It writes the file again, for the directory that has the data.";
    MANAGER_DISAGREES = "manager-disagrees", Warning, Move, Operator, "etcd-manager's `state` disagrees with the data or with other volumes",
        "Names, peer URLs, TLS and the version are kept both in `state` and by etcd. Volumes that are checked together \
         must also have one token, one cluster ID and one history, which the manager never compares; where they do \
         not, this is an error.", "Find out which is right before the manager next restarts this member.";
    MANAGER_LEGACY = "manager-legacy", Note, Store, Operator, "The volume is from before etcd-manager",
        "Up to v3.0.20260227 the manager adopts such a directory. From v3.0.20260512 on it founds an empty cluster \
         beside it. With `--from STORE`, which asks about the manager's next start, this is an error.",
        "Before etcd-manager first starts, run `etcdfsck check VOLUME --from STORE`.";
    MANAGER_SPEC = "manager-spec", Warning, Store, Operator, "etcd-manager will change the cluster",
        "Its store asks for another version of etcd, or for fewer members. An upgrade to the same or the next series \
         is made in place, and is a note. Any other change of version copies each key into a new cluster.",
        "Unless you want that, correct the cluster spec before the manager next starts.";
    MANAGER_UNFINISHED = "manager-unfinished", Warning, Move, Operator, "etcd-manager is in the middle of something",
        "A quarantined cluster serves on another port, so the API server cannot reach it. That is normal during a \
         restore or an upgrade, and permanent if one of these failed.",
        "Look at `etcd-manager-ctl list-commands` and at the manager's log.";
    MANAGER_V2 = "manager-v2", Error, Move, Operator, "The data is in the v2 store, which etcd-manager ignores",
        "It switches the v2 API off and backs up v3 keys only, so the cluster looks empty and so are its backups.",
        "Copy the directory, and move the keys to v3 with `etcdctl migrate` of 3.4 or older.";
    MANAGER_LEFTOVER = "manager-leftover", Note, Move, Operator, "The volume holds a retired data directory",
        "Nothing empties `data-trashcan`, and it may hold the only good copy. A directory left in `data`, or the legacy \
         one beside a `state`, shows that a move or a rollback went wrong, and is a warning.",
        "`etcdfsck prune` on the volume takes it away once the live directory has everything.";
    MANAGER_LOSS = "manager-loss", Error, Loss, Operator, "The live directory lacks data that its predecessor has",
        "etcd-manager retires the old directory before it copies, and never compares the result. A copy that stopped \
         half way, or never began, is an error. What a complete restore of an older backup gave up is a warning, and \
         so are lost leases and a lower revision.",
        "`etcdfsck diff` on the two directories lists the keys. After a failed copy, `etcdfsck repair` on the volume goes \
         back to the old one.";
}
