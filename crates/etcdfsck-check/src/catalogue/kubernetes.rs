//! Findings about what a Kubernetes API server has stored.

codes! { "Kubernetes":
    OBJECT_UNDECODABLE = "kube-object-undecodable", Warning, Content, Operator, "A stored Kubernetes object does not decode",
        "etcd serves the value, but the API server cannot read it. One such object makes every list of its resource \
         fail, which stalls the controllers that watch it. If the log holds the same bytes, a client wrote them so; \
         otherwise other findings say what happened to them.",
        "`etcdfsck history --decode` on the key shows whether a sound version survives. Put that back, or delete the \
         key, with etcdctl on the running cluster or with `etcdfsck edit` on a stopped one.";
}
