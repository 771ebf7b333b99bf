use super::NOTHING;

codes! { "Members side by side":
    CLUSTER_DIFFERS = "cluster-differs", Error, Cluster, Operator, "The members belong to different clusters",
        "Their WALs have different cluster IDs, so they refuse each other's traffic with `cluster ID mismatch`. One \
         member was restored, made solo, edited, or started on an empty directory as a new cluster. Their indexes and \
         revisions cannot be compared.",
        "If one member has missed an `etcdfsck edit`, apply that plan on it. Otherwise run `etcdfsck diff` to see \
         which member has the data that you want. Empty the other member's directory and add it as a new member.";
    HISTORY_FORKED = "history-forked", Error, Cluster, Operator,
        "Members with the same cluster ID have different histories",
        "Their entries, terms or key versions contradict each other, so they have run as two clusters. One member was \
         restored with the old flags, or was started with `--force-new-cluster` while the others kept running. Each \
         side may have acknowledged writes that the other side does not have. The two sides cannot be merged.",
        "Do not start them together. Run `etcdfsck diff`, keep one side, and add the others to it as new members.";
    MEMBER_DIVERGED = "member-diverged", Error, Cluster, Run(Repair),
        "Members that applied the same WAL entries hold different data",
        "Clients get different answers from different members. This is not lag, and raft will never detect or fix it. \
         The causes are damaged pages and crashes of 3.5.0 to 3.5.5. A leader's snapshot copies its whole db to \
         another member, so a majority can be wrong too. The WAL is better evidence than a majority.",
        "Run `etcdfsck repair --from` on the member that is wrong, with the directories of the others.";
    MEMBER_LAGS = "member-lags", Note, Cluster, Nothing, "A member is behind the others",
        "Its WAL ends earlier than the best member's WAL, and its data agrees up to that point. A leader will send it \
         the rest.", NOTHING;
    MEMBER_REPEATED = "member-repeated", Warning, Cluster, Operator, "Two directories are the same member",
        "They have the same member ID, so one is a copy. They count as one vote, and must never run at the same time.",
        "Compare the directories of different hosts.";
    MEMBER_UNCOMPARED = "member-uncompared", Warning, Cluster, Operator, "A member's data could be compared only in part",
        "Its db is damaged, or the given WALs do not have the entries between its state and the state of the others. \
         Data that was not compared is unverified.",
        "Run `etcdfsck check` on it. A member that is only far behind gets a snapshot from the leader.";
    MEMBER_UNREACHABLE = "member-unreachable", Error, Cluster, Operator, "A member of a running cluster could not be read",
        "The member is down, cannot be reached from here, refused the credentials, or stopped sending. None of its \
         data was checked, so the data may or may not be healthy.",
        "If the member is down, run `etcdfsck check` on its host. Otherwise give one of its endpoints that can be \
         reached from here.";
    QUOTA_NEAR = "quota-near", Warning, Content, Operator, "A running member's db is near its quota",
        "The db uses 80% of the quota or more. At the quota, etcd raises NOSPACE and the whole cluster refuses puts. \
         Free pages count too, until the member is defragmented.",
        "Run `etcdfsck space` on its endpoint to see what uses the space. Compact and defragment, or raise \
         --quota-backend-bytes.";
    MEMBERS_DISAGREE = "members-disagree", Warning, Cluster, Operator,
        "Members disagree on the member list or on peer URLs",
        "No WAL entry explains the difference, so an offline edit was made on only some of the members.",
        "Run `etcdfsck member list` on each member, and make the same edit on those that do not have it.";
    WRITES_MAY_BE_MISSING = "writes-may-be-missing", Warning, Cluster, Operator, "Acknowledged writes could be missing from these members",
        "A write is acknowledged when a majority of the voting members has it in the WAL. So every write is sure to be \
         here only if the given intact WALs include one from every possible majority: 1 of 2, 2 of 3, 3 of 5. A \
         learner's WAL does not count.",
        "Before you rebuild the cluster from these members, add the directory of another voting member, even a damaged \
         one.";
    ENTRIES_FORGOTTEN = "entries-forgotten", Warning, Cluster, Operator,
        "Too few voting members have a committed entry",
        "A majority must have written the entry to the WAL. But it is missing from so many of the given voting members \
         that they could elect a leader without it. Unless the directories were copied at different times, one member \
         was rolled back or its disk dropped synced writes.",
        "Start the member with the best WAL and one other member. Start the rest after a write has succeeded.";
}
