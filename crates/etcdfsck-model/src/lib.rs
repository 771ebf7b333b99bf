//! What an etcd member holds, and how its log changes that.
