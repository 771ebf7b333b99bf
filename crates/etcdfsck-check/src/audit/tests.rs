use std::io::{self, Read};
use std::num::NonZero;
use std::sync::Mutex;

use etcdfsck_source::progress;
use etcdfsck_source::store::{Listing, Object, Store};
use jiff::Timestamp;

use super::{Cache, Options, audit};

/// Three files of 100 bytes. It notes the progress whenever one is opened.
#[derive(Default)]
struct Watched(Mutex<Vec<(u64, u64)>>);

impl Store for Watched {
    fn list(&self) -> io::Result<Listing> {
        let object = |key: &str| Object {
            key: key.to_owned(),
            size: 100,
            modified: Timestamp::UNIX_EPOCH,
            version: String::new(),
            path: None,
        };
        Ok(Listing { objects: ["a.db", "b.db", "c.db"].map(object).into(), ..Listing::default() })
    }

    fn read(&self, _: &Object) -> io::Result<Box<dyn Read + '_>> {
        self.0.lock().unwrap().push(progress::current());
        Ok(Box::new(io::repeat(b'x').take(100)))
    }

    fn locate(&self, key: &str) -> String {
        key.to_owned()
    }
}

#[test]
fn the_total_is_known_before_the_first_file_is_read() {
    let (store, jobs) = (Watched::default(), NonZero::<usize>::MIN);
    let options = Options { now: Timestamp::now(), max_age: None, allow_idle: false, shard: None, jobs, keyring: None };
    audit(&store, &options, &mut Cache::default()).unwrap();
    let mut seen = store.0.into_inner().unwrap();
    seen.dedup();
    assert_eq!(seen, [(0, 300), (100, 300), (200, 300)]);
}
