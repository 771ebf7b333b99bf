//! The borrowing readers against `prost`, on what it writes and on damaged copies of that.

use etcdfsck_format::Message;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::proto::{Fields, Malformed};
use etcdfsck_format::raft::{Entry, HardState};
use etcdfsck_format::request::{Envelope, Request, Topic};
use etcdfsck_format::wal::Record;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::{config, reference};

/// One or two messages end to end, where later fields win, with up to two bytes changed and perhaps cut short.
fn damaged(message: impl Strategy<Value = impl Message>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<Index>(), any::<u8>()), 0..3);
    (vec(message, 1..3), edits, proptest::option::weighted(0.2, any::<Index>())).prop_map(|(messages, edits, cut)| {
        let mut bytes: Vec<u8> = messages.iter().flat_map(Message::encode_to_vec).collect();
        for (place, byte) in edits {
            // The structure is at the start.
            let place = place.index(bytes.len().clamp(1, 40));
            bytes.get_mut(place).into_iter().for_each(|old| *old = byte);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len() + 1)));
        bytes
    })
}

/// Both read the same or both refuse, but for two things that etcd never writes: `prost` skips groups, and it refuses
/// the surplus bits of a ten-byte varint, which we drop as etcd does.
fn agree<M: Message + Default + PartialEq>(bytes: &[u8], ours: Result<M, Malformed>) -> Result<(), TestCaseError> {
    match (M::decode(bytes), ours) {
        (Ok(theirs), Ok(ours)) => prop_assert!(theirs == ours, "they read {bytes:?} differently"),
        (Ok(_), Err(error)) => prop_assert!(error == Malformed::Tag && has_group(bytes), "only we refuse: {error}"),
        (Err(error), Ok(_)) => prop_assert!(has_surplus_bits(bytes), "only prost refuses: {error}"),
        (Err(_), Err(_)) => {}
    }
    Ok(())
}

fn has_group(bytes: &[u8]) -> bool {
    let (mut fields, mut rest) = (Fields::new(bytes), bytes);
    while let Some(Ok(_)) = fields.next() {
        rest = fields.rest();
    }
    rest.first().is_some_and(|tag| tag & 7 == 3)
}

fn has_surplus_bits(bytes: &[u8]) -> bool {
    bytes.windows(10).any(|varint| varint[..9].iter().all(|byte| *byte >= 0x80) && (2..0x80).contains(&varint[9]))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4 * config().cases, ..config() })]

    #[test]
    fn on_records(bytes in damaged(reference::Record::any())) {
        let owned = |Record { kind, crc, data }| reference::Record { kind, crc, data: data.to_vec() };
        agree(&bytes, Record::decode(&bytes).map(owned))?;
    }

    #[test]
    fn on_entries(bytes in damaged(reference::Entry::any().prop_map(|entry| reference::Entry { kind: entry.kind % 3, ..entry }))) {
        let owned = |Entry { kind, term, index, data }| reference::Entry { kind: kind as u64, term, index, data: data.to_vec() };
        let is_unknown_type = |field: (u32, etcdfsck_format::proto::Value)| field.0 == 1 && field.1.uint().is_ok_and(|kind| kind > 2);
        if Fields::new(&bytes).flatten().any(is_unknown_type) {
            prop_assert!(Entry::decode(&bytes).is_err());
        } else {
            agree(&bytes, Entry::decode(&bytes).map(owned))?;
        }
    }

    #[test]
    fn on_hard_states(bytes in damaged(reference::HardState::any())) {
        let owned = |HardState { term, vote, commit }| reference::HardState { term, vote, commit };
        if Fields::new(&bytes).flatten().any(|(number, _)| number > 3) {
            prop_assert!(HardState::decode(&bytes).is_err());
        } else {
            agree(&bytes, HardState::decode(&bytes).map(owned))?;
        }
    }

    #[test]
    fn on_rows(bytes in damaged(reference::KeyValue::any())) {
        let row = Row::decode(Revision::default(), false, &bytes);
        let owned = |Row { key, value, create_revision, mod_revision, version, lease, .. }| {
            reference::KeyValue { key: key.to_vec(), value: value.to_vec(), create_revision, mod_revision, version, lease }
        };
        agree(&bytes, row.map(owned))?;
        if let Ok(row) = row {
            let mut stored = Vec::new();
            row.encode_value(&mut stored);
            prop_assert_eq!(stored, owned(row).encode_to_vec());
        }
    }

    #[test]
    fn on_requests(message in reference::Envelope::any()) {
        let data = message.encode_to_vec();
        let envelope = Envelope::decode(&data)?;
        prop_assert_eq!(&envelope, &message.meaning());
        let writes_rows =
            matches!(envelope.request, Request::Put(_) | Request::Delete(_) | Request::Txn(_) | Request::LeaseRevoke(_));
        prop_assert_eq!(Topic::of(&Entry { data: &data, ..Entry::default() }).may_write_rows(), writes_rows);
    }
}
