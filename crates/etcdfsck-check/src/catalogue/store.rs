//! Findings about containers, and about a set of backups as a whole.

const ANOTHER: &str = "Use another backup, or fetch this one again.";

codes! { "Archives and backup stores":
    CONTAINER_TRUNCATED = "container-truncated", Error, Files, Operator, "A compressed file or archive is cut short",
        "It ends before its own end marker: an upload, a download or the job that wrote it was interrupted. What came \
         before the cut was unpacked and checked.", ANOTHER;
    CONTAINER_CORRUPT = "container-corrupt", Error, Files, Operator, "A compressed file or archive is corrupt",
        "It does not decompress, or fails its own checksum. What could be unpacked was checked, but may be wrong in \
         ways that no check can see.", ANOTHER;
    CONTAINER_SKIPPED = "container-entry-skipped", Note, Files, Operator, "Entries of an archive were not unpacked",
        "Only plain files and directories are unpacked. Symbolic links, devices and names with `..` are left out, so \
         that nothing can be written outside the scratch directory.",
        "If the log or the backend was behind such a link, make the archive again with `tar --dereference`.";
    CONTAINER_HOLDS_MORE = "container-holds-more", Note, Files, Operator, "An archive holds backups beside its data directory",
        "Only the data directory was read.", "To check the backups, unpack the archive and run `etcdfsck audit`.";
    UNRECOGNISABLE = "backup-unrecognisable", Error, Store, Operator, "A file is named as a backup but holds none",
        "Its name is a distribution's name for a backup, follows the pattern of the backups beside it, or ends in \
         `.db`, yet it is empty or holds something else, such as an error message.",
        "Read the log of the job that wrote it.";
    UNREADABLE = "backup-unreadable", Error, Store, Operator, "A backup could not be read",
        "Permissions, the network or a limit on unpacking kept it from being checked. It may be sound, but nothing \
         shows that. This is only a warning for a file whose name does not suggest a backup.",
        "Remove the cause and run the audit again.";
    MISSING = "backup-missing", Error, Store, Operator, "A backup is gone, but the file that describes it is there",
        "etcd-manager lists a backup by its meta file, and OpenShift 4 saves static pod resources beside each \
         snapshot. The backup then seems to exist until the day it is needed.",
        "Fetch the backup again, or remove what is left of it.";
    UNFINISHED = "backup-unfinished", Warning, Store, Operator, "An upload was not finished",
        "It is a `.part` or `.tmp` file, a chunk of a Gardener snapshot, or etcd-manager data without the meta file \
         that follows it. Unless the job is running now, it was interrupted, and nothing will clean this up.",
        "If it is still there at the next audit, read the job's log and remove it.";
    COMPANION = "backup-companion", Warning, Store, Operator, "A file that the distribution's own restore needs is missing or damaged",
        "The snapshot itself is not affected. OpenShift 4's restore script also needs the static pod resources, and \
         etcd-manager reads the meta file first.", "Take a new backup. `etcdfsck restore` does not need the file.";
    POSSIBLY_DIRTY = "backup-possibly-dirty", Note, Store, Operator, "OpenShift took this backup with --force",
        "The control plane was changing at the time, so the snapshot and the static pod resources may not match.",
        "Prefer a backup without this mark.";
    EMPTY = "backup-empty", Warning, Store, Operator, "A backup holds no keys",
        "It is well formed, and restoring it gives an empty cluster. The job has reached a member that was newly \
         created, or the cluster has lost its data. It does not count as usable.",
        "Check the cluster now, and keep the older backups from expiring.";
    COLLAPSED = "backup-keys-collapsed", Warning, Store, Operator, "A backup holds less than half the keys of those before it",
        "Keys with a lease are not counted, since they come and go. A mass delete, or a cluster that was set up afresh, \
         looks like this. It is chosen as the best backup only when there is no other.",
        "If the drop was not intended, keep the older backups from expiring, and compare with `etcdfsck diff`.";
    OTHER_CLUSTER = "backup-other-cluster", Warning, Store, Operator, "A backup belongs to another cluster",
        "It has no member in common with most backups in its directory, and was not restored from one. Restoring it would replace the cluster's data \
         with someone else's, so it does not count as usable.",
        "Check which endpoint the job saves, and give each cluster its own directory.";
    PARTIAL_COPY = "backup-partial-copy", Warning, Store, Operator, "A backup is of a cluster that was copied only in part",
        "Its cluster began as a key-by-key copy, which ended before the last key of every earlier backup that it can \
         have been made from. It does not count as usable for as long as it has fewer keys than that backup.",
        "Keep the older backups from expiring. `etcdfsck diff` with the best one lists the missing keys.";
    CLUSTER_REPLACED = "backup-cluster-replaced", Warning, Store, Operator, "The cluster was restored or replaced before this backup",
        "All its members are new, or its log has begun again. A restore or a rebuild does that, and so does pointing \
         the job at another cluster. The backups from here on are preferred to the earlier ones.",
        "If the cluster was not restored or rebuilt at that time, check which endpoint the job saves.";
    STUCK = "backup-stuck", Warning, Store, Operator, "A backup has the same content as the one before",
        "The job copies an old file, or saves a member that is cut off from its cluster. Kubernetes writes every few \
         seconds, so its backups always differ. A copy does not make the store any fresher.",
        "Check the job. If the cluster really goes unwritten between backups, pass --allow-idle.";
    BACKWARDS = "backup-revision-backwards", Warning, Store, Operator, "A backup has a lower revision than the one before",
        "The job saved a member that lags, or an old file was uploaded again. It is chosen as \
         the best backup only when there is no other.",
        "Find out which it was before the older backups expire: they hold writes that this one lacks.";
    GAP = "backup-gap", Warning, Store, Operator, "Scheduled backups are missing",
        "The time between two backups of one job is well above the usual, both before and after. Retention that thins \
         out older backups is not taken for a gap.", "Read the job's log for that time.";
    STALE = "backup-stale", Error, Store, Operator, "The newest usable backup is too old",
        "It is older than --max-age. Copies of an earlier backup do not count as newer.",
        "Take a backup now, then find out why the job has stopped.";
    NONE_USABLE = "no-usable-backup", Error, Store, Operator, "There is no backup to restore",
        "The store, or one cluster's directory in it, holds no backup that is sound, has keys and is that cluster's own.",
        "Take a backup now.";
    DELTA_CORRUPT = "delta-corrupt", Error, Files, Operator, "A Gardener delta is damaged",
        "It fails its SHA-256, does not decode, or does not hold the revisions that its name says. No later delta can be \
         replayed until the next full snapshot.", "Take a full snapshot now.";
    CHAIN_BROKEN = "delta-chain-broken", Error, Store, Operator, "Gardener deltas do not follow on from a full snapshot",
        "Revisions between the last sound snapshot and this delta are missing, so neither it nor those after it can be \
         replayed. Once a later full snapshot is sound this is only a warning.",
        "Take a full snapshot now. `etcdfsck restore --rev` reaches the last revision before the break.";
    RESTORE_DANGLING = "restore-command-dangling", Error, Store, Operator, "etcd-manager is told to restore a backup that is not usable",
        "etcd-manager retires the live data before it opens the backup, so the command will leave an empty cluster.",
        "Remove it with `etcd-manager-ctl delete-command` before etcd-manager next starts.";
    RESTORE_PENDING = "restore-command-pending", Warning, Store, Operator, "etcd-manager is told to restore a backup",
        "It will replace the cluster's data with the backup the next time it reads its commands. A command that stays \
         may also be a restore that keeps failing.", "Unless you want that, remove it with `etcd-manager-ctl delete-command`.";
    CONTROL_FILE = "manager-control-file", Warning, Store, Operator, "One of etcd-manager's control files is missing or damaged",
        "Without `control/etcd-cluster-created`, etcd-manager replaces the running cluster with an empty one. A control \
         file that it cannot parse stops it.", "Put the file back before etcd-manager next starts.";
}
