//! The records of the WAL, and the requests in them.

use etcdfsck_format::proto::{Fields, Value};
use etcdfsck_format::raft::{Entry, EntryType};
use etcdfsck_format::wal::Record;

use super::message::Content::{self, Member, Message, Plain, Url, V2Method, V2Path, V2Value, Version};
use super::message::Schema;
use super::{Outline, Piece, Role, is_member_id};

const KEY: Content = Plain(Role::Key);
const VALUE: Content = Plain(Role::Value);
const SECRET: Content = Plain(Role::Secret);
const HASH: Content = Plain(Role::Base64PasswordHash);

pub(super) static EMPTY: Schema = Schema { numbers: &[], others: &[] };
/// A hard state, the metadata, a configuration, a lease, an alarm or a compaction.
pub(super) static NUMBERS: Schema = Schema { numbers: &[1, 2, 3, 4, 5], others: &[] };
static SNAPSHOT: Schema = Schema { numbers: &[1, 2], others: &[(3, Message(&NUMBERS))] };
static ENTRY_HEAD: Schema = Schema { numbers: &[1, 2, 3], others: &[] };
static CONF_CHANGE: Schema = Schema { numbers: &[1, 2, 3], others: &[(4, Member)] };
static CONF_CHANGE_V2: Schema = Schema { numbers: &[1], others: &[(2, Message(&NUMBERS)), (3, Member)] };

pub(super) static REQUEST: Schema = Schema {
    numbers: &[1],
    others: &[
        (2, Message(&V2_REQUEST)),
        (3, Message(&RANGE)),
        (4, Message(&PUT)),
        (5, Message(&RANGE)),
        (6, Message(&TXN)),
        (7, Message(&NUMBERS)),
        (8, Message(&NUMBERS)),
        (9, Message(&NUMBERS)),
        (10, Message(&NUMBERS)),
        (11, Message(&CHECKPOINTS)),
        (100, Message(&HEADER)),
        (1012, Message(&LOGIN)),
        (1100, Message(&ADD_USER)),
        (1101, Message(&NAMES)),
        (1102, Message(&NAMES)),
        (1103, Message(&CHANGE_PASSWORD)),
        (1104, Message(&NAMES)),
        (1105, Message(&NAMES)),
        (1200, Message(&NAMES)),
        (1201, Message(&NAMES)),
        (1202, Message(&NAMES)),
        (1203, Message(&ROLE)),
        (1204, Message(&NAMES)),
        (1300, Message(&VERSION)),
        (1301, Message(&PUBLISH)),
        (1302, Message(&DOWNGRADE)),
        (9900, Message(&VERSION)),
    ],
};
static HEADER: Schema = Schema { numbers: &[1, 3], others: &[(2, KEY)] };
static V2_REQUEST: Schema = Schema {
    numbers: &[1, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17],
    others: &[(2, V2Method), (3, V2Path), (4, V2Value), (6, V2Value)],
};
/// A get or a delete.
static RANGE: Schema = Schema { numbers: &[3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13], others: &[(1, KEY), (2, KEY)] };
static PUT: Schema = Schema { numbers: &[3, 4, 5, 6], others: &[(1, KEY), (2, VALUE)] };
static TXN: Schema =
    Schema { numbers: &[], others: &[(1, Message(&COMPARE)), (2, Message(&OPERATION)), (3, Message(&OPERATION))] };
static COMPARE: Schema = Schema { numbers: &[1, 2, 4, 5, 6, 8], others: &[(3, KEY), (7, VALUE), (64, KEY)] };
static OPERATION: Schema = Schema {
    numbers: &[],
    others: &[(1, Message(&RANGE)), (2, Message(&PUT)), (3, Message(&RANGE)), (4, Message(&TXN))],
};
static CHECKPOINTS: Schema = Schema { numbers: &[], others: &[(1, Message(&NUMBERS))] };
static LOGIN: Schema = Schema { numbers: &[], others: &[(1, KEY), (2, SECRET), (3, SECRET)] };
static ADD_USER: Schema = Schema { numbers: &[], others: &[(1, KEY), (2, SECRET), (3, Message(&NUMBERS)), (4, HASH)] };
static CHANGE_PASSWORD: Schema = Schema { numbers: &[], others: &[(1, KEY), (2, SECRET), (3, HASH)] };
/// Users, roles and keys only.
static NAMES: Schema = Schema { numbers: &[], others: &[(1, KEY), (2, KEY), (3, KEY)] };
/// A grant, and a role as it is stored.
pub(super) static ROLE: Schema = Schema { numbers: &[], others: &[(1, KEY), (2, Message(&PERMISSION))] };
static PERMISSION: Schema = Schema { numbers: &[1], others: &[(2, KEY), (3, KEY)] };
static VERSION: Schema = Schema { numbers: &[], others: &[(1, Version)] };
static PUBLISH: Schema = Schema { numbers: &[1], others: &[(2, Message(&ATTRIBUTES))] };
static ATTRIBUTES: Schema = Schema { numbers: &[], others: &[(1, Plain(Role::Host)), (2, Url)] };
static DOWNGRADE: Schema = Schema { numbers: &[1], others: &[(2, Version)] };

/// The pieces of a record's data.
pub fn of_record(record: &Record<'_>) -> Vec<Piece> {
    let mut outline = Outline::new(record.data);
    match record.kind {
        _ if record.payload().is_err() => {}
        Record::ENTRY => outline.entry(record.data),
        Record::SNAPSHOT => outline.message(record.data, &SNAPSHOT),
        _ => outline.message(record.data, &NUMBERS),
    }
    outline.pieces
}

pub fn of_v2_path(path: &[u8]) -> Vec<Piece> {
    let mut outline = Outline::new(path);
    outline.v2_path(path);
    outline.pieces
}

pub fn of_v2_value(path: &[u8], value: &[u8]) -> Vec<Piece> {
    let mut outline = Outline::new(value);
    outline.v2_value(path, value);
    outline.pieces
}

pub fn of_url(url: &[u8]) -> Vec<Piece> {
    let mut outline = Outline::new(url);
    outline.url(url);
    outline.pieces
}

impl<'a> Outline<'a> {
    fn entry(&mut self, bytes: &'a [u8]) {
        let Ok(entry) = Entry::decode(bytes) else { return };
        let schema = match entry.kind {
            EntryType::Normal if is_bare_v2_request(entry.data) => &V2_REQUEST,
            EntryType::Normal => &REQUEST,
            EntryType::ConfChange => &CONF_CHANGE,
            EntryType::ConfChangeV2 => &CONF_CHANGE_V2,
        };
        let mut fields = Fields::new(bytes);
        while let Some((Ok((number, value)), field)) = fields.next_with_bytes() {
            if let (4, Value::Bytes(data)) = (number, value) {
                self.add(&field[..field.len() - data.len()], Role::Structure);
                self.message(data, schema);
            } else {
                self.message(field, &ENTRY_HEAD);
            }
        }
    }

    /// `/0` is the membership, `/1` has the clients' keys, and `/2` the users and roles.
    pub(super) fn v2_path(&mut self, path: &'a [u8]) {
        let is_own_word = |word: &[u8]| {
            matches!(word, b"" | b"members" | b"removed_members" | b"attributes" | b"raftAttributes" | b"version")
                || is_member_id(word)
        };
        match path.split_at_checked(2) {
            Some((b"/0", rest)) if rest.split(|byte| *byte == b'/').all(is_own_word) => self.add(path, Role::Structure),
            Some((top @ (b"/1" | b"/2"), rest)) => {
                self.add(top, Role::Structure);
                self.add(rest, Role::Key);
            }
            _ => self.add(path, Role::Key),
        }
    }

    pub(super) fn v2_value(&mut self, path: &[u8], value: &'a [u8]) {
        match (path, value) {
            (b"/0/version", _) => self.version(value),
            (b"/2/enabled", b"true" | b"false") => self.add(value, Role::Structure),
            _ if path.starts_with(b"/0/members/") => self.json(value),
            _ => self.add(value, Role::Value),
        }
    }
}

/// It has its method where a v3 request wraps a whole v2 request.
fn is_bare_v2_request(data: &[u8]) -> bool {
    let second = Fields::new(data).map_while(Result::ok).find(|(number, _)| *number == 2);
    matches!(second, Some((_, Value::Bytes(method))) if method.iter().all(u8::is_ascii_uppercase))
}
