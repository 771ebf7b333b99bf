use super::NOTHING;

codes! { "Members side by side":
    CLUSTER_DIFFERS = "cluster-differs", Error, Cluster, Operator, "The members belong to different clusters",
        "Their logs carry different cluster IDs, so they refuse each other's traffic with `cluster ID mismatch`. One was \
         restored, made solo, edited, or started on an empty directory as a new cluster. Their indexes and revisions say nothing \
         about each other.",
        "If one has missed an `etcdfsck edit`, apply that plan on it. Otherwise run `etcdfsck diff` to see whose data you \
         want. Empty the other and add it as a new member.";
    HISTORY_FORKED = "history-forked", Error, Cluster, Operator, "Members of one cluster ID are two histories",
        "Their entries, terms or rows cannot be of one history, so they have run as two clusters: one was restored with the \
         old flags, or started with `--force-new-cluster` while the others went on. Each side may have acknowledged \
         writes that the other lacks, and nothing can merge them.",
        "Do not start them together. Run `etcdfsck diff`, keep one side, and add the others to it as new members.";
    MEMBER_DIVERGED = "member-diverged", Error, Cluster, Run(Repair), "Members that applied the same log hold different data",
        "This is not lag, and raft will never notice or heal it: clients get different answers from different members. \
         The causes are damaged pages and crashes of 3.5.0 to 3.5.5. A leader's snapshot copies its whole backend, so a \
         majority can be wrong too; the log is the better witness.",
        "Run `etcdfsck repair --from` on the member that is wrong, with the directories of the others.";
    MEMBER_LAGS = "member-lags", Note, Cluster, Nothing, "A member is behind the others",
        "Its log ends before the best one, and what it has agrees. A leader sends it the rest.", NOTHING;
    MEMBER_REPEATED = "member-repeated", Warning, Cluster, Operator, "Two directories are the same member",
        "They carry one member ID, so one is a copy. They count as one vote, and must never run at the same time.",
        "Compare the directories of different hosts.";
    MEMBER_UNCOMPARED = "member-uncompared", Warning, Cluster, Operator, "A member's data could be compared only in part",
        "Its backend is damaged, or no log given leads from its state to that of the others. What was not compared is \
         unverified.", "Run `etcdfsck check` on it. A member that is only far behind gets a snapshot from the leader.";
    MEMBER_UNREACHABLE = "member-unreachable", Error, Cluster, Operator, "A member of a running cluster could not be read",
        "It is down, cannot be reached from here, refused the credentials, or broke off. This says nothing about its \
         data: no part of that was checked.",
        "If it is down, run `etcdfsck check` on its host. Otherwise name an endpoint of it that can be reached from here.";
    QUOTA_NEAR = "quota-near", Warning, Content, Operator, "A running member's backend is near its quota",
        "It has four fifths of the quota or more. At the quota etcd raises NOSPACE, and the whole cluster refuses puts. \
         Free pages count too, until the member is defragmented.",
        "`etcdfsck space` on its endpoint shows what takes the room. Compact and defragment, or raise --quota-backend-bytes.";
    MEMBERS_DISAGREE = "members-disagree", Warning, Cluster, Operator, "Members disagree on who is in the cluster, or where",
        "No log entry accounts for the difference, so an offline edit has reached some of them only.",
        "Run `etcdfsck member list` on each, and make the same edit on the rest.";
    WRITES_MAY_BE_MISSING = "writes-may-be-missing", Warning, Cluster, Operator, "Acknowledged writes could be missing from these members",
        "A write is acknowledged once a majority of the voters has logged it. It is certain to be here only if the intact \
         logs given overlap every majority: 1 of 2, 2 of 3, 3 of 5. A learner's log proves nothing.",
        "Add the directory of another voter, even a damaged one, before you rebuild the cluster from these.";
    ENTRIES_FORGOTTEN = "entries-forgotten", Warning, Cluster, Operator, "A committed entry is on too few voters",
        "A majority must have logged it, but so many of the voters given lack it that they could elect a leader without \
         it. Unless the directories were copied at different times, one was rolled back or its disk dropped synced \
         writes.", "Start the member with the best log together with one other, and the rest after a write has succeeded.";
}
