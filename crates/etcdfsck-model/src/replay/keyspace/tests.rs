use std::collections::BTreeMap;

use etcdfsck_format::mvcc::Revision;
use fastrand::Rng;

use super::*;
use crate::backend::Arena;

const KEYS: [&[u8]; 6] = [b"a", b"b", b"c", b"d", b"e", b"f"];
const LEASES: i64 = 3;

fn put(main: i64, key: &[u8], lease: i64) -> Row<'_> {
    let revision = Revision { main, sub: 0 };
    Row { revision, key, create_revision: main, mod_revision: main, version: 1, lease, ..Row::default() }
}

fn any_row(main: i64, rng: &mut Rng) -> Row<'static> {
    let key = KEYS[rng.usize(..KEYS.len())];
    if rng.u8(..3) == 0 { Row::deletion(Revision { main, sub: 0 }, key) } else { put(main, key, rng.i64(0..LEASES)) }
}

/// The last of the rows that count, for each key that has a value.
fn current<'a>(mut rows: Vec<Row<'a>>) -> Vec<Row<'a>> {
    rows.sort_by_key(|row| row.revision);
    let newest: BTreeMap<_, _> = rows.into_iter().map(|row| (row.key, row)).collect();
    newest.into_values().filter(|row| !row.tombstone).collect()
}

#[test]
fn no_short_cut_changes_what_is_read() {
    let mut with_live_keys = 0;
    for seed in 0..300 {
        let (mut rng, arena) = (Rng::with_seed(seed), Arena::default());
        let stored = Vec::from_iter((2..60).filter_map(|main| Some(any_row(main, &mut rng)).filter(|_| rng.bool())));
        let history = History::new(stored.iter().filter_map(|row| arena.store(row)).collect());
        let (mut keys, mut written, mut rejected) = (Keyspace::new(&history, 1, 0), Vec::new(), BTreeSet::new());
        for main in 2..70 {
            if rng.bool() {
                written.push(any_row(main, &mut rng));
                keys.add(written[written.len() - 1], 0);
            }
            keys.adopt_up_to(main);
            match rng.u8(..8) {
                0 => {
                    let position = rng.usize(..stored.len());
                    rejected.insert(position);
                    keys.reject(position);
                }
                1 => {
                    let key = KEYS[rng.usize(..KEYS.len())];
                    written.retain(|row| row.key != key);
                    keys.unwrite(key);
                }
                2..5 => keys.tidy_lease(rng.i64(1..LEASES)),
                _ => {}
            }
            keys.speed_up_ranges();

            for revision in [main, rng.i64(1..=main)] {
                let counting = stored.iter().enumerate().filter(|(at, _)| !rejected.contains(at)).map(|(_, row)| row);
                let rows = counting.chain(&written).filter(|row| row.revision.main <= revision);
                let expected = current(rows.copied().collect());
                assert_eq!(Vec::from_iter(keys.range_at(KeyRange::ALL, revision)), expected, "seed {seed}");
                assert_eq!(Vec::from_iter(KEYS.iter().filter_map(|key| keys.get_at(key, revision))), expected);
                for lease in (1..LEASES).filter(|_| revision == main) {
                    let leased = expected.iter().filter(|row| row.lease == lease).map(|row| row.key);
                    assert_eq!(keys.keys_of_lease(lease), Vec::from_iter(leased), "seed {seed}");
                }
            }
            // Reads of an empty store waste steps, so that the later revisions are read from the set of live keys.
            (0..seed % 4).for_each(|_| assert_eq!(keys.range_at(KeyRange::ALL, 1).count(), 0));
        }
        with_live_keys += usize::from(keys.live_keys.set.is_some());
    }
    assert!(with_live_keys > 100, "{with_live_keys}");
}

#[test]
fn a_queue_and_a_reused_lease_do_not_walk_over_their_past() {
    let (arena, names) = (Arena::default(), Vec::from_iter((0..2000).map(|number| format!("{number:04}"))));
    let mut rows = Vec::new();
    for (name, main) in names.iter().zip((2..).step_by(2)) {
        let deletion = Row::deletion(Revision { main: main + 1, sub: 0 }, name.as_bytes());
        rows.extend([put(main, name.as_bytes(), 7), deletion].map(|row| arena.store(&row).unwrap()));
    }
    let history = History::new(rows);
    let mut keys = Keyspace::new(&history, 1, 0);
    for (round, name) in names.iter().enumerate() {
        keys.adopt_up_to(keys.revision() + 1);
        assert_eq!(Vec::from_iter(keys.range(KeyRange::ALL).map(|row| row.key)), [name.as_bytes()]);
        assert_eq!(keys.stored_with_lease(7).len() + keys.noted_with_lease(7).count(), 1);
        keys.adopt_up_to(keys.revision() + 1);
        keys.tidy_lease(7);
        keys.speed_up_ranges();
        assert!(round < 20 || keys.live_keys.set == Some(BTreeSet::new()));
    }
}
