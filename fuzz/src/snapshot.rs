//! Edits to a `.snap` file, after which its checksum is right again.

use etcdfsck_format::snap::Snapshot;

use crate::Input;

pub fn edit(file: &mut Vec<u8>, input: &mut Input) {
    let Ok(mut snapshot) = Snapshot::decode(file) else { return };
    let mut store = snapshot.store.to_vec();
    match input.byte() % 8 {
        0 => snapshot.index = input.number(snapshot.index),
        1 => snapshot.term = input.number(snapshot.term),
        2 => input.shuffle(&mut snapshot.conf_state.voters),
        3 => snapshot.conf_state.voters.push(input.number(0)),
        4 => snapshot.conf_state.learners.push(input.number(snapshot.conf_state.voters.first().map_or(0, |id| *id))),
        _ => input.splice(&mut store),
    }
    *file = Snapshot { store: &store, ..snapshot }.encode();
}
