//! Decoders and encoders for the bytes that etcd stores.
