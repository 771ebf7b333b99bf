//! Every put that a log asks for, by key and by value. It is dear to make, and made only when a row is under suspicion.

use std::cell::OnceCell;

use etcdfsck_format::request::Put;
use foldhash::HashMap;

use super::weight::TELLING_VALUE;
use crate::log::Log;

#[derive(Clone, Copy, Debug)]
pub(super) struct LoggedPut<'a> {
    pub index: u64,
    pub put: Put<'a>,
}

pub(super) struct LoggedPuts<'a> {
    log: &'a Log<'a>,
    tables: OnceCell<Tables<'a>>,
}

#[derive(Default)]
struct Tables<'a> {
    /// Each list is in the order of the log.
    by_key: HashMap<&'a [u8], Vec<LoggedPut<'a>>>,
    /// Each list is in the order of the keys, and then of the log.
    by_value: HashMap<&'a [u8], Vec<LoggedPut<'a>>>,
}

impl<'a> LoggedPuts<'a> {
    pub fn new(log: &'a Log<'a>) -> Self {
        Self { log, tables: OnceCell::new() }
    }

    pub fn of_key(&self, key: &[u8]) -> &[LoggedPut<'a>] {
        self.tables().by_key.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn of_value(&self, value: &[u8]) -> &[LoggedPut<'a>] {
        self.tables().by_value.get(value).map_or(&[], Vec::as_slice)
    }

    pub fn of_both(&self, key: &[u8], value: &[u8]) -> &[LoggedPut<'a>] {
        let puts = self.of_value(value);
        &puts[puts.partition_point(|it| it.put.key < key)..puts.partition_point(|it| it.put.key <= key)]
    }

    /// Whether only one request has this value, and chance cannot account for it.
    pub fn is_unique(&self, value: &[u8]) -> bool {
        value.len() >= TELLING_VALUE && self.of_value(value).len() == 1
    }

    fn tables(&self) -> &Tables<'a> {
        self.tables.get_or_init(|| {
            let mut tables = Tables::default();
            for logged in self.log.entries(1..=u64::MAX) {
                for put in logged.puts() {
                    let put = LoggedPut { index: logged.index, put };
                    tables.by_key.entry(put.put.key).or_default().push(put);
                    tables.by_value.entry(put.put.value).or_default().push(put);
                }
            }
            for puts in tables.by_value.values_mut() {
                puts.sort_by_key(|it| it.put.key);
            }
            tables
        })
    }
}
