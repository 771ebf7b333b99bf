//! Every put that a log asks for, by key and by value. It is dear to make, and made only when a row is under suspicion.

use std::cell::OnceCell;

use etcdfsck_format::request::Put;
use foldhash::HashMap;
use rayon::prelude::*;

use super::weight::TELLING_VALUE;
use crate::hashed::hash;
use crate::log::Log;

#[derive(Clone, Copy, Debug)]
pub(super) struct LoggedPut<'a> {
    pub index: u64,
    pub put: Put<'a>,
}

pub(super) struct LoggedPuts<'a> {
    log: &'a Log<'a>,
    /// Each list is in the order of the log.
    by_key: OnceCell<HashMap<&'a [u8], Vec<LoggedPut<'a>>>>,
    by_value: OnceCell<ByValue<'a>>,
}

/// The puts of one value lie together, in the order of their keys, and then of the log.
struct ByValue<'a> {
    puts: Vec<LoggedPut<'a>>,
    /// Of each one's value, ascending.
    hashes: Vec<u64>,
}

impl<'a> LoggedPuts<'a> {
    pub fn new(log: &'a Log<'a>) -> Self {
        Self { log, by_key: OnceCell::new(), by_value: OnceCell::new() }
    }

    pub fn of_key(&self, key: &[u8]) -> &[LoggedPut<'a>] {
        self.by_key.get_or_init(|| self.sort_by_key()).get(key).map_or(&[], Vec::as_slice)
    }

    pub fn of_value(&self, value: &[u8]) -> &[LoggedPut<'a>] {
        let (ByValue { puts, hashes }, hash) = (self.by_value.get_or_init(|| self.sort_by_value()), hash(value));
        let puts = &puts[hashes.partition_point(|other| *other < hash)..hashes.partition_point(|other| *other <= hash)];
        &puts[puts.partition_point(|it| it.put.value < value)..puts.partition_point(|it| it.put.value <= value)]
    }

    pub fn of_both(&self, key: &[u8], value: &[u8]) -> &[LoggedPut<'a>] {
        let puts = self.of_value(value);
        &puts[puts.partition_point(|it| it.put.key < key)..puts.partition_point(|it| it.put.key <= key)]
    }

    /// Whether only one request has this value, and chance cannot account for it.
    pub fn is_unique(&self, value: &[u8]) -> bool {
        value.len() >= TELLING_VALUE && self.of_value(value).len() == 1
    }

    fn sort_by_key(&self) -> HashMap<&'a [u8], Vec<LoggedPut<'a>>> {
        let mut by_key: HashMap<_, Vec<_>> = HashMap::default();
        for logged in self.log.entries(1..=u64::MAX) {
            for put in logged.puts() {
                by_key.entry(put.key).or_default().push(LoggedPut { index: logged.index, put });
            }
        }
        by_key
    }

    fn sort_by_value(&self) -> ByValue<'a> {
        let mut all = Vec::from_iter(self.log.hashed_puts(1..=u64::MAX));
        all.par_sort_unstable_by_key(|it| (it.value(), it.put.key, it.index));
        let hashes = all.iter().map(|it| it.value().hash).collect();
        ByValue { puts: all.into_iter().map(|it| LoggedPut { index: it.index, put: it.put }).collect(), hashes }
    }
}
