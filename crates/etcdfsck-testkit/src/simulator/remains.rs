//! Finds values in the raw bytes of files, with no regard for their structure.

use std::collections::HashMap;

use memchr::memmem;

use super::value::{HEAD, Value};

/// A row or a request has its key first, and at most this many bytes of numbers between that and the value.
const KEY_TO_VALUE: usize = 40;

#[derive(Debug, Default)]
pub struct Remains {
    files: Vec<Vec<u8>>,
    beginnings: HashMap<Value, Vec<Place>>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    file: usize,
    offset: usize,
}

impl Remains {
    pub fn add(&mut self, bytes: Vec<u8>) {
        for offset in memmem::find_iter(&bytes, HEAD) {
            if let Some(value) = Value::announced_by(&bytes[offset..]) {
                self.beginnings.entry(value).or_default().push(Place { file: self.files.len(), offset });
            }
        }
        self.files.push(bytes);
    }

    /// Whether some file has all of `value` behind its key. Without the key nobody could put it back.
    pub fn holds(&self, key: &str, value: Value) -> bool {
        let Some(places) = self.beginnings.get(&value) else { return false };
        let bytes = value.bytes();
        places.iter().any(|place| {
            let (before, rest) = self.files[place.file].split_at(place.offset);
            let near = &before[before.len().saturating_sub(key.len() + KEY_TO_VALUE)..];
            rest.starts_with(&bytes) && memmem::find(near, key.as_bytes()).is_some()
        })
    }

    pub fn has_bytes(&self, bytes: &[u8]) -> bool {
        self.files.iter().any(|file| memmem::find(file, bytes).is_some())
    }

    /// The values of which at least the tag is there.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.beginnings.keys().copied()
    }
}
