//! The copy of a `.snap` file. It is written anew, which leaves out the v2 store's history of old values.

use std::collections::BTreeMap;

use etcdfsck_format::raft::ConfState;
use etcdfsck_format::snap::{SnapError, Snapshot, correct_flip};
use etcdfsck_format::v2::{NodeJson, StoreJson};

use crate::replace::{Replacer, SeenNames, blot};
use crate::survey::{Role, entry};

/// The checksum and the length of what it covers lie within this many bytes.
const ENVELOPE: usize = 16;

pub struct Snap<'a> {
    file: &'a [u8],
    /// The file as it was written, if one bit has flipped since.
    mended: Option<Vec<u8>>,
}

impl<'a> Snap<'a> {
    pub fn survey(file: &'a [u8]) -> Self {
        Self { file, mended: Snapshot::decode(file).err().and_then(|_| correct_flip(file)) }
    }

    /// Notes the names, and counts the values.
    pub fn note_names(&self, seen: &mut SeenNames) -> usize {
        let store = self.snapshot().ok().and_then(|snapshot| serde_json::from_slice::<StoreJson>(snapshot.store).ok());
        let (mut pending, mut values) = (Vec::from_iter(store.map(|store| store.root)), 0);
        while let Some(NodeJson { path, value, children, .. }) = pending.pop() {
            let pieces = entry::of_v2_value(path.as_bytes(), value.as_bytes());
            values += pieces.iter().filter(|piece| piece.role == Role::Value).count();
            seen.note(value.as_bytes(), &pieces);
            seen.note(path.as_bytes(), &entry::of_v2_path(path.as_bytes()));
            pending.extend(children.into_iter().flat_map(BTreeMap::into_values));
        }
        values
    }

    pub fn copy(&self, replacer: &Replacer<'_>) -> Vec<u8> {
        let mut copy = match self.snapshot() {
            Ok(snapshot) => {
                let store = copy_store(snapshot.store, replacer).unwrap_or_else(|| blotted(snapshot.store));
                Snapshot { store: &store, ..snapshot }.encode()
            }
            Err(SnapError::Empty) => Vec::new(),
            Err(SnapError::Malformed(_)) => blotted(self.file),
            Err(SnapError::Checksum) => {
                let store = [b'?'; 4 * ENVELOPE];
                let mut copy = Snapshot { index: 0, term: 0, conf_state: ConfState::default(), store: &store }.encode();
                copy[2 * ENVELOPE..3 * ENVELOPE].fill(b'!');
                copy
            }
        };
        if let Some(mended) = &self.mended
            && let Some(position) = mended.iter().zip(self.file).position(|(was, is)| was != is)
        {
            let place = if position < ENVELOPE { position } else { copy.len() / 2 };
            copy.get_mut(place).into_iter().for_each(|byte| *byte ^= mended[position] ^ self.file[position]);
        }
        copy
    }

    fn snapshot(&self) -> Result<Snapshot<'_>, SnapError> {
        Snapshot::decode(self.mended.as_deref().unwrap_or(self.file))
    }
}

fn blotted(unknown: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    blot(unknown, &mut copy);
    copy
}

fn copy_store(json: &[u8], replacer: &Replacer<'_>) -> Option<Vec<u8>> {
    let store: StoreJson = serde_json::from_slice(json).ok()?;
    serde_json::to_vec(&StoreJson { root: copy_node(&store.root, replacer), ..store }).ok()
}

/// The JSON parser has bounded the depth.
fn copy_node(node: &NodeJson, replacer: &Replacer<'_>) -> NodeJson {
    let (path, value) = (node.path.as_bytes(), node.value.as_bytes());
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let copy_child = |child: &NodeJson| {
        let child = copy_node(child, replacer);
        (child.path.rsplit('/').next().unwrap_or_default().to_owned(), child)
    };
    let is_time = |time: &String| time.parse::<jiff::Timestamp>().is_ok();
    NodeJson {
        path: text(replacer.copy(path, &entry::of_v2_path(path))),
        value: text(replacer.copy(value, &entry::of_v2_value(path, value))),
        children: node.children.as_ref().map(|children| children.values().map(copy_child).collect()),
        expire_time: node.expire_time.clone().filter(is_time),
        created_index: node.created_index,
        modified_index: node.modified_index,
    }
}
