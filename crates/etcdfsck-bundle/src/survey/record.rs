//! One element of a leaf: a row or a record. A freed page does not say which bucket it was of, so each is known by
//! its own form, which has to be exactly what etcd writes.

use etcdfsck_format::Message;
use etcdfsck_format::mvcc::Revision;
use etcdfsck_format::schema::{Alarm, Lease, Role as AuthRole, User, name};
use etcdfsck_model::backend::StoredRow;

use super::entry::{NUMBERS, ROLE};
use super::message::{Content, Schema};
use super::{Outline, Piece, Role, is_member_id, is_small, is_version, json};

/// A role with ten thousand permissions is smaller.
const LONGEST_RECORD: usize = 1 << 20;
/// How far from its start and its end a flipped bit is looked for. Between those lies the value.
const MENDED_HEAD: usize = 400;
const MENDED_TAIL: usize = 12;

static ROW: Schema =
    Schema { numbers: &[2, 3, 4, 6], others: &[(1, Content::Plain(Role::Key)), (5, Content::Plain(Role::Value))] };
static USER: Schema = Schema {
    numbers: &[],
    others: &[
        (1, Content::Plain(Role::Key)),
        (2, Content::Plain(Role::PasswordHash)),
        (3, Content::Plain(Role::Key)),
        (4, Content::Message(&NUMBERS)),
    ],
};

/// `element` is a key of `key_length` bytes, and its value.
pub(super) fn outline(element: &[u8], key_length: usize) -> Option<Vec<Piece>> {
    let (key, value) = element.split_at_checked(key_length)?;
    let mut outline = Outline::new(element);
    if StoredRow::new(key, value).is_ok() {
        outline.add(key, Role::Structure);
        outline.message(value, &ROW);
    } else if element.len() > LONGEST_RECORD {
        return None;
    } else if is_all_structure(key, value) {
        outline.add(element, Role::Structure);
    } else if (matches!(key, name::CONF_STATE | name::DOWNGRADE) || is_member_id(key)) && json::is_own(value) {
        outline.add(key, Role::Structure);
        outline.json(value);
    } else if exactly::<AuthRole>(value).is_some_and(|role| role.name == key) {
        outline.add(key, Role::Key);
        outline.message(value, &ROLE);
    } else if exactly::<User>(value).is_some_and(|user| user.name == key) {
        outline.add(key, Role::Key);
        outline.message(value, &USER);
    } else {
        return None;
    }
    Some(outline.pieces)
}

/// The pieces that it had before one bit flipped. Copying them keeps the flip.
pub(super) fn outline_mended(element: &[u8], key_length: usize) -> Option<Vec<Piece>> {
    let head = 0..element.len().min(MENDED_HEAD);
    let tail = element.len().saturating_sub(MENDED_TAIL).max(head.end)..element.len();
    let mut copy = element.to_vec();
    for position in head.chain(tail) {
        for bit in 0..8 {
            copy[position] ^= 1 << bit;
            if let Some(pieces) = outline(&copy, key_length) {
                return Some(pieces);
            }
            copy[position] ^= 1 << bit;
        }
    }
    None
}

/// Whether these bytes have the form of a revision of moderate size, but for so many flipped bits.
pub(super) fn is_revision(key: &[u8], flipped_bits: u32) -> bool {
    let mark = match key.get(Revision::ENCODED..) {
        Some([]) => 0,
        Some([mark]) => mark ^ b't',
        _ => return false,
    };
    let zeros = [key[0], key[1], key[8] ^ b'_', key[9], key[10], key[11], key[12], key[13], mark];
    // Padding, and then the header of page 95, would pass for revision 0.
    (flipped_bits > 0 || key[..8] != [0; 8]) && zeros.into_iter().map(u8::count_ones).sum::<u32>() <= flipped_bits
}

fn is_all_structure(key: &[u8], value: &[u8]) -> bool {
    match key {
        name::CONSISTENT_INDEX | name::TERM | name::AUTH_REVISION => {
            value.try_into().is_ok_and(|number| is_small(u64::from_be_bytes(number)))
        }
        name::SCHEDULED_COMPACTION | name::FINISHED_COMPACTION => {
            is_revision(value, 0) || value == Revision::default().encode()
        }
        name::STORAGE_VERSION | name::CLUSTER_VERSION => is_version(value),
        name::AUTH_ENABLED => value.len() == 1,
        _ if value.is_empty() => exactly::<Alarm>(key).is_some_and(|alarm| (1..=2).contains(&alarm.kind)),
        _ if value == b"removed" => is_member_id(key),
        _ => key.len() == 8 && exactly::<Lease>(value).is_some_and(|lease| lease.id.to_be_bytes() == key),
    }
}

/// The message, if it has no unknown field and nothing twice.
fn exactly<T: Message + Default>(bytes: &[u8]) -> Option<T> {
    T::decode(bytes).ok().filter(|message| message.encoded_len() == bytes.len())
}
