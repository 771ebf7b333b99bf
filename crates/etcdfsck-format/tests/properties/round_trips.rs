//! Each encoder against its decoder.

use std::collections::BTreeMap;
use std::io::Cursor;

use etcdfsck_format::bolt::{BucketValue, Builder, Geometry, Meta, Metas, Page, PageKind};
use etcdfsck_format::crc;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::raft::{ConfState, Entry, EntryType, HardState, Identity, SnapshotMark};
use etcdfsck_format::snap::{self, Snapshot};
use etcdfsck_format::wal::{Encoder, Frame, FrameError, LENGTH_WORD, Payload, Record};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{bytes, config, number, signed};

fn conf_state() -> impl Strategy<Value = ConfState> {
    (vec(number(), 0..4), vec(number(), 0..2), any::<bool>()).prop_map(|(voters, learners, auto_leave)| ConfState {
        voters,
        learners,
        auto_leave,
    })
}

fn geometry() -> impl Strategy<Value = Geometry> {
    (0..7_u32, any::<bool>()).prop_map(|(shift, big_endian)| Geometry { page_size: 1024 << shift, big_endian })
}

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

/// The elements under `page` in the order of the tree, each branch key being its child's first.
fn leaves<'a>(geometry: Geometry, file: &'a [u8], page: Page<'a>) -> Vec<(&'a [u8], &'a [u8])> {
    let below = |position| match page.kind {
        PageKind::Leaf => page.leaf_element(position).map(|element| vec![(element.key, element.value)]).unwrap(),
        _ => {
            let (key, child) = page.branch_element(position).unwrap();
            let rows = leaves(geometry, file, Page::at(geometry, file, child).unwrap());
            assert_eq!(rows[0].0, key);
            rows
        }
    };
    (0..page.count()).flat_map(below).collect()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_log_is_read_back_with_its_checksums(
        (member_id, cluster_id, padded) in (number(), number(), any::<bool>()),
        records in vec((0..5, number(), number(), number(), bytes(), proptest::option::of(conf_state())), 0..12),
    ) {
        let identity = Identity { member_id, cluster_id };
        let mut encoder = Encoder::begin(Vec::new(), identity, padded)?;
        let mut written = vec![Payload::Crc, Payload::Metadata(identity)];
        for &(kind, term, index, vote, ref data, ref conf_state) in &records {
            let kinds = [EntryType::Normal, EntryType::ConfChange, EntryType::ConfChangeV2];
            written.push(match kind {
                0..3 => {
                    let entry = Entry { kind: kinds[kind as usize], term, index, data };
                    encoder.entry(&entry).map(|()| Payload::Entry(entry))?
                }
                3 => {
                    let state = HardState { term, vote, commit: index };
                    encoder.state(state).map(|()| Payload::State(state))?
                }
                _ => {
                    let mark = SnapshotMark { index, term, conf_state: conf_state.clone() };
                    encoder.snapshot(&mark).map(|()| Payload::Snapshot(mark))?
                }
            });
        }
        let segment = encoder.into_inner();
        let (mut rest, mut running) = (&segment[..], 0);
        for payload in written {
            let Frame { record, length, size } = Frame::decode(rest).unwrap();
            running = crc::update(running, record.data);
            prop_assert_eq!((record.payload()?, record.crc), (payload, running));
            prop_assert_eq!(Record::decode_unframed(&rest[LENGTH_WORD..]), Some((record, length.record as usize)));
            let is_framed_as_asked = if padded { size % 8 == 0 } else { length.padding == 0 };
            prop_assert!(is_framed_as_asked);
            prop_assert_eq!(Frame::decode(&rest[..size - 1]).err(), Some(FrameError::Cut(Some(length))));
            rest = &rest[size..];
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn a_snap_file_is_read_back_even_after_a_flip(
        (index, term, conf_state, store) in (number(), number(), conf_state(), bytes()),
        bit in any::<Index>(),
    ) {
        let snapshot = Snapshot { index, term, conf_state, store: &store };
        let mut file = snapshot.encode();
        prop_assert_eq!(&Snapshot::decode(&file)?, &snapshot);
        prop_assert_eq!(snap::parse_name(&snapshot.file_name()), Some((term, index)));
        let bit = bit.index(8 * file.len());
        file[bit / 8] ^= 1 << (bit % 8);
        let mended = if Snapshot::decode(&file).is_ok() { file } else { snap::correct_flip(&file).unwrap() };
        prop_assert_eq!(Snapshot::decode(&mended)?, snapshot);
    }

    #[test]
    fn a_row_is_read_back(
        (main, sub, tombstone, key, value) in (number(), number(), any::<bool>(), bytes(), bytes()),
        [create_revision, mod_revision, version, lease] in proptest::array::uniform4(signed()),
    ) {
        let revision = Revision { main: (main >> 1).cast_signed(), sub: (sub >> 1).cast_signed() };
        let row = Row { revision, tombstone, key: &key, value: &value, create_revision, mod_revision, version, lease };
        let (mut row_key, mut stored) = (Vec::new(), Vec::new());
        row.encode_key(&mut row_key);
        row.encode_value(&mut stored);
        prop_assert_eq!(Revision::decode(&row_key), Some((revision, tombstone)));
        prop_assert_eq!((Row::decode(revision, tombstone, &stored)?, stored.len()), (row, row.encoded_len()));
    }

    #[test]
    fn a_meta_page_is_read_back(
        (geometry, root, high_water, transaction) in (geometry(), number(), number(), number()),
        freelist in proptest::option::of(0..u64::MAX),
    ) {
        let meta = Meta { geometry, root, freelist, high_water, transaction };
        let second_only = [vec![0; geometry.page_size], meta.encode(1)].concat();
        prop_assert_eq!((Meta::decode(&meta.encode(0))?, Metas::decode(&second_only).current()), (meta, Some(meta)));
    }

    #[test]
    fn a_built_backend_is_read_back(
        geometry in geometry(),
        buckets in btree_map(vec(any::<u8>(), 1..4), btree_map(vec(any::<u8>(), 1..4), bytes(), 0..40), 0..4),
        key_padding in select(&[0, 0, 700][..]),
    ) {
        // Long keys make deep trees.
        let lengthen = |(key, value): (Vec<u8>, _)| ([key, vec![0; key_padding]].concat(), value);
        let buckets: Vec<(Vec<u8>, Rows)> =
            buckets.into_iter().map(|(name, rows)| (name, rows.into_iter().map(lengthen).collect())).collect();
        let mut builder = Builder::new(Cursor::new(Vec::new()), geometry)?;
        for (name, rows) in &buckets {
            rows.iter().try_for_each(|(key, value)| builder.put(key, value))?;
            builder.finish_bucket(name)?;
        }
        let file = builder.finish()?.into_inner();

        let meta = Metas::decode(&file).current().unwrap();
        prop_assert_eq!((meta.geometry, geometry.offset(meta.high_water)), (geometry, file.len() as u64));
        let listed = leaves(geometry, &file, Page::at(geometry, &file, meta.root)?);
        prop_assert_eq!(listed.len(), buckets.len());
        for ((name, value), (expected_name, rows)) in listed.into_iter().zip(&buckets) {
            let root = match BucketValue::decode(geometry, value)? {
                BucketValue::Root(id) => Page::at(geometry, &file, id)?,
                BucketValue::Inline(page) => page,
            };
            let expected: Vec<_> = rows.iter().map(|(key, value)| (&key[..], &value[..])).collect();
            prop_assert_eq!((name, leaves(geometry, &file, root)), (&expected_name[..], expected));
        }
    }
}
