//! Findings about containers, and about a set of backups as a whole.

const ANOTHER: &str = "Use another backup, or fetch this one again.";

codes! { "Archives and backup stores":
    CONTAINER_TRUNCATED = "container-truncated", Error, Files, Operator, "A compressed file or archive is truncated",
        "The file ends before its end marker: an upload, a download or the job that wrote it was interrupted. The part \
         that exists was unpacked and checked.", ANOTHER;
    CONTAINER_CORRUPT = "container-corrupt", Error, Files, Operator, "A compressed file or archive is corrupt",
        "It does not decompress, or fails its own checksum. What could be unpacked was checked, but may be wrong in \
         ways that no check can see.", ANOTHER;
    CONTAINER_SKIPPED = "container-entry-skipped", Note, Files, Operator, "Entries of an archive were not unpacked",
        "Only plain files and directories are unpacked. Symbolic links, devices and names with `..` are left out, so \
         that nothing can be written outside the scratch directory.",
        "If the WAL or the db was the target of such a link, create the archive again with `tar --dereference`.";
    CONTAINER_HOLDS_MORE = "container-holds-more", Note, Files, Operator,
        "An archive holds backups as well as a data directory",
        "Only the data directory was read.", "To check the backups, unpack the archive and run `etcdfsck audit`.";
    UNRECOGNISABLE = "backup-unrecognisable", Error, Store, Operator,
        "A file has the name of a backup but is not a backup",
        "The file is empty or holds something else, such as an error message. But its name is one that a distribution \
         uses for backups, follows the pattern of the backups next to it, or ends in `.db`.",
        "Read the output of the job that wrote the file.";
    UNREADABLE = "backup-unreadable", Error, Store, Operator, "A backup could not be read",
        "The file could not be checked because of permissions, the network or a limit on unpacking. It may or may not \
         be healthy. If its name does not look like the name of a backup, this is only a warning.",
        "Remove the cause and run the audit again.";
    MISSING = "backup-missing", Error, Store, Operator, "A backup is missing, but the file that describes it exists",
        "etcd-manager lists a backup by its meta file, and OpenShift 4 saves static pod resources next to each \
         snapshot. So the backup seems to exist until someone tries to restore it.",
        "Fetch the backup again, or remove what is left of it.";
    UNFINISHED = "backup-unfinished", Warning, Store, Operator, "An upload was not finished",
        "The file is a `.part` or `.tmp` file, a chunk of a Gardener snapshot, or etcd-manager data without the meta \
         file that is written after it. Unless the job is running now, it was interrupted, and the file will not be \
         removed automatically.",
        "If the file is still there at the next audit, read the job's log and remove the file.";
    COMPANION = "backup-companion", Warning, Store, Operator, "A file that the distribution's own restore needs is missing or damaged",
        "The snapshot itself is not affected. OpenShift 4's restore script also needs the static pod resources, and \
         etcd-manager reads the meta file first.", "Take a new backup. `etcdfsck restore` does not need the file.";
    POSSIBLY_DIRTY = "backup-possibly-dirty", Note, Store, Operator, "OpenShift took this backup with --force",
        "The control plane was changing at the time, so the snapshot and the static pod resources may not match.",
        "Prefer a backup without this mark.";
    EMPTY = "backup-empty", Warning, Store, Operator, "A backup holds no keys",
        "The backup is valid, but restoring it gives an empty cluster. The job has saved a newly created member, or \
         the cluster has lost its data. The backup does not count as usable.",
        "Check the cluster now, and keep the older backups from expiring.";
    COLLAPSED = "backup-keys-collapsed", Warning, Store, Operator,
        "A backup holds less than half as many keys as earlier backups",
        "Keys with a lease are not counted, because they are temporary. The cause can be a mass delete, or a cluster \
         that was set up again from scratch. This backup is chosen as the best one only when there is no other.",
        "If the drop was not intended, keep the older backups from expiring, and compare with `etcdfsck diff`.";
    OTHER_CLUSTER = "backup-other-cluster", Warning, Store, Operator, "A backup belongs to another cluster",
        "It has no member in common with most backups in its directory, and its cluster was not restored from one of \
         them. Restoring it would replace the cluster's data with another cluster's data, so it does not count as \
         usable.",
        "Check which endpoint the job saves, and give each cluster its own directory.";
    PARTIAL_COPY = "backup-partial-copy", Warning, Store, Operator,
        "A backup is from a cluster that was only partly copied",
        "The cluster began as a key-by-key copy of an earlier backup. The copy ended before the last key of every \
         backup that could be its source. This backup does not count as usable while it has fewer keys than that \
         source.",
        "Keep the older backups from expiring. Run `etcdfsck diff` with the best backup to list the missing keys.";
    CLUSTER_REPLACED = "backup-cluster-replaced", Warning, Store, Operator, "The cluster was restored or replaced before this backup",
        "All its members are new, or its raft index has started again. The cause is a restore, a rebuild, or a job \
         that now saves another cluster. This backup and later ones are preferred to the earlier ones.",
        "If the cluster was not restored or rebuilt at that time, check which endpoint the job saves.";
    STUCK = "backup-stuck", Warning, Store, Operator, "A backup has the same content as the one before",
        "The job copies an old file, or saves a member that is cut off from its cluster. Kubernetes writes every few \
         seconds, so its backups always differ. A copy does not count as a newer backup.",
        "Check the job. If the cluster really has no writes between backups, pass --allow-idle.";
    BACKWARDS = "backup-revision-backwards", Warning, Store, Operator, "A backup has a lower revision than the one before",
        "The job saved a member that lags, or an old file was uploaded again. This backup is chosen as the best one \
         only when there is no other.",
        "Find the cause before the older backups expire: they hold writes that this backup does not have.";
    GAP = "backup-gap", Warning, Store, Operator, "Scheduled backups are missing",
        "The time between two backups of one job is much longer than the usual time before and after them. Older \
         backups that a retention policy has removed do not count as a gap.",
        "Read the job's log for that time.";
    STALE = "backup-stale", Error, Store, Operator, "The newest usable backup is too old",
        "It is older than --max-age. Copies of an earlier backup do not count as newer.",
        "Take a backup now, then find out why the job has stopped.";
    NONE_USABLE = "no-usable-backup", Error, Store, Operator, "There is no backup to restore",
        "The store, or one cluster's directory in it, holds no backup that is healthy, has keys and belongs to that \
         cluster.",
        "Take a backup now.";
    DELTA_CORRUPT = "delta-corrupt", Error, Files, Operator, "A Gardener delta is damaged",
        "It fails its SHA-256, does not decode, or does not hold the revisions that its name says. No later delta can be \
         replayed until the next full snapshot.", "Take a full snapshot now.";
    CHAIN_BROKEN = "delta-chain-broken", Error, Store, Operator, "Gardener deltas do not continue from a full snapshot",
        "Revisions between the last healthy snapshot and this delta are missing, so this delta and the later ones \
         cannot be replayed. If there is a later healthy full snapshot, this is only a warning.",
        "Take a full snapshot now. `etcdfsck restore --rev` can restore up to the last revision before the gap.";
    RESTORE_DANGLING = "restore-command-dangling", Error, Store, Operator, "etcd-manager is told to restore a backup that is not usable",
        "etcd-manager takes the live data out of service before it opens the backup, so the command will leave an \
         empty cluster.",
        "Remove the command with `etcd-manager-ctl delete-command` before etcd-manager next starts.";
    RESTORE_PENDING = "restore-command-pending", Warning, Store, Operator, "etcd-manager is told to restore a backup",
        "etcd-manager will replace the cluster's data with the backup the next time it reads its commands. If the \
         command stays in the store, the restore may be failing repeatedly.",
        "Unless you want this restore, remove the command with `etcd-manager-ctl delete-command`.";
    CONTROL_FILE = "manager-control-file", Warning, Store, Operator, "One of etcd-manager's control files is missing or damaged",
        "Without `control/etcd-cluster-created`, etcd-manager replaces the running cluster with an empty one. If it \
         cannot parse a control file, it stops.",
        "Put the file back before etcd-manager next starts.";
}
