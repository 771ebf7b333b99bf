//! Findings about what a Kubernetes API server has stored.

codes! { "Kubernetes":
    OBJECT_UNDECODABLE = "kube-object-undecodable", Warning, Content, Operator, "A stored Kubernetes object does not decode",
        "etcd serves the value, but the API server cannot read it. One such object makes every list of its resource \
         fail, which stalls the controllers that watch it. If the log holds the same bytes, a client wrote them so; \
         otherwise other findings say what happened to them.",
        "`etcdfsck history --decode` on the key shows whether a sound version survives. Put that back, or delete the \
         key, with etcdctl on the running cluster or with `etcdfsck edit` on a stopped one.";
    OBJECT_UNREADABLE = "kube-object-unreadable", Error, Content, Operator, "The API server cannot decrypt stored objects",
        "They were tried with the file given as `--encryption-config`, each with the providers of its own resource. A key \
         was dropped or changed before all objects were rewritten, or the file is of another time or cluster than the \
         data. Every list of that resource fails, and with unreadable Secrets the API server does not become ready.",
        "Add the old key, or the identity provider, to that resource in the configuration. Change nothing in etcd.";
}
