//! Makes the seeds that are parts of a member: `seed CORPUS`. The script `fuzz/seed` runs it.

use std::collections::BTreeSet;
use std::fs;
use std::io::Cursor;
use std::path::PathBuf;

use etcdfsck_format::bolt::Builder;
use etcdfsck_format::snap::Snapshot;
use etcdfsck_format::wal::{Frame, Record};
use etcdfsck_fuzz::templates;
use etcdfsck_model::backend::Backend;
// It is instrumented like the targets, and so needs the fuzzer's hooks.
use libfuzzer_sys as _;

fn main() {
    let corpus = PathBuf::from(std::env::args_os().nth(1).expect("usage: seed CORPUS"));
    // The fuzzer runs every seed at each start, so one of each size will do.
    let mut seen = BTreeSet::new();
    let mut add = |target: &'static str, class: usize, bytes: &[u8]| {
        if seen.insert((target, class)) {
            fs::write(corpus.join(target).join(format!("seed-{class}")), bytes).unwrap();
        }
    };
    for (number, image) in templates().iter().enumerate() {
        for target in ["check", "repair", "bundle"] {
            add(target, number, &[number as u8]);
        }
        // Their first byte says what to do with the member.
        for choice in 0..8 {
            add("sources", 8 * number + choice, &[choice as u8, number as u8]);
            add("edits", 8 * number + choice, &[choice as u8, number as u8]);
        }
        for (path, bytes) in &image.0 {
            if let Ok(snapshot) = Snapshot::decode(bytes) {
                add("snap", 2 * number, bytes);
                add("snap", 2 * number + 1, snapshot.store);
            } else if path.ends_with("db") {
                let backend = Backend::read(bytes);
                add("bolt", number, &abridged(&backend));
                for row in backend.history.rows() {
                    add("messages", row.stored().len().min(300), row.stored());
                    if etcdfsck_kube::ObjectKey::parse(row.key()).is_some() {
                        add("kube", row.row().value.len() / 8, row.row().value);
                    }
                }
            } else {
                add("wal", number, &bytes[..bytes.len().min(4096)]);
                let mut rest = &bytes[..];
                while let Ok(Frame { record, size, .. }) = Frame::decode(rest) {
                    if let (Record::ENTRY, Ok(entry)) = (record.kind, etcdfsck_format::raft::Entry::decode(record.data))
                    {
                        add("messages", 1000 + entry.data.len().min(400), entry.data);
                    }
                    rest = &rest[size..];
                }
            }
        }
    }
}

/// The backend with its first rows only, on small pages, so that it has a branch and is still short.
fn abridged(backend: &Backend) -> Vec<u8> {
    let geometry = etcdfsck_format::bolt::Geometry { page_size: 1024, big_endian: false };
    let (mut builder, mut key) = (Builder::new(Cursor::new(Vec::new()), geometry).unwrap(), Vec::new());
    for (name, records) in &backend.buckets {
        if *name == etcdfsck_format::schema::bucket::KEY {
            for row in backend.history.rows().iter().filter(|row| row.stored().len() < 300).take(24) {
                row.row().encode_key(&mut key);
                builder.put(&key, row.stored()).unwrap();
            }
        } else {
            records.iter().take(8).for_each(|(key, value)| builder.put(key, value).unwrap());
        }
        builder.finish_bucket(name).unwrap();
    }
    builder.finish().unwrap().into_inner()
}
