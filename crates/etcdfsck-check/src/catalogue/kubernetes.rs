//! Findings about what a Kubernetes API server has stored.

codes! { "Kubernetes":
    OBJECT_UNDECODABLE = "kube-object-undecodable", Warning, Content, Operator, "A stored Kubernetes object does not decode",
        "etcd serves the value, but the API server cannot read it. One such object makes every list request for its \
         resource fail, which blocks the controllers that watch that resource. If the WAL holds the same bytes, a \
         client wrote the bad value. Otherwise other findings show what damaged it.",
        "Run `etcdfsck history --decode` on the key to see whether an intact version is left. Put that version back, \
         or delete the key. Use etcdctl on a running cluster, or `etcdfsck edit` on a stopped one.";
    OBJECT_UNREADABLE = "kube-object-unreadable", Error, Content, Operator, "The API server cannot decrypt stored objects",
        "Each object was tried with the providers that the `--encryption-config` file lists for its resource. An \
         encryption key was removed or changed before all objects were rewritten, or the file is from a different time \
         or cluster than the data. Every list request for that resource fails. If Secrets are unreadable, the API \
         server does not become ready.",
        "Add the old key, or the identity provider, to that resource in the configuration. Change nothing in etcd.";
}
