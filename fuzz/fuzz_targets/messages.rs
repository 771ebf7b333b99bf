//! Rows and requests. A row that decodes must survive encoding, and a request is applied to an empty store.

#![no_main]

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::raft::Entry;
use etcdfsck_format::request::Envelope;
use etcdfsck_format::single_write::SingleWrite;
use etcdfsck_model::Version;
use etcdfsck_model::backend::Backend;
use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::replay::State;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let revision = Revision::decode(bytes).unwrap_or_default().0;
    if let Ok(row) = Row::decode(revision, false, bytes) {
        let mut stored = Vec::new();
        row.encode_value(&mut stored);
        assert_eq!((Row::decode(revision, false, &stored), row.encoded_len()), (Ok(row), stored.len()));
    }
    if let Ok(entry) = Entry::decode(bytes) {
        assert_eq!(Entry::decode(&entry.encode()), Ok(entry));
        Cluster::default().apply(&entry, &Default::default());
    }
    Cluster::default().apply(&Entry { data: bytes, ..Entry::default() }, &Default::default());
    if let Some(write) = SingleWrite::decode(bytes) {
        assert_eq!(Ok(write.envelope()), Envelope::decode(bytes));
    }
    if let Ok(envelope) = Envelope::decode(bytes) {
        let backend = Backend::empty(&[]);
        for minor in [2, 6] {
            let mut state = State::of(&backend, Version::newest_of(3, minor));
            state.apply_request(1, &envelope);
            state.apply_request(2, &envelope);
        }
    }
});
