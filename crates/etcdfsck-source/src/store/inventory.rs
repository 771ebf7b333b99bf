//! Grouping a store's files into the things that might be backups.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Name, Object, split_key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    File,
    /// A copy of a data directory.
    DataDir,
}

/// One file, or all the files of one copied data directory.
#[derive(Clone, Debug)]
pub struct Item {
    pub key: String,
    pub shape: Shape,
    pub name: Name,
    /// Never empty.
    pub objects: Vec<Object>,
}

impl Item {
    pub fn size(&self) -> u64 {
        self.objects.iter().fold(0, |size, object| size.saturating_add(object.size))
    }

    pub fn modified(&self) -> Timestamp {
        self.objects.iter().map(|object| object.modified).max().unwrap_or(Timestamp::UNIX_EPOCH)
    }

    pub fn taken(&self) -> Timestamp {
        self.name.taken(self.modified())
    }
}

/// The items that `objects` make up, ordered by key.
pub fn inventory(mut objects: Vec<Object>) -> Vec<Item> {
    objects.sort_by(|a, b| a.key.cmp(&b.key));
    let mut members: BTreeMap<String, Vec<Object>> =
        objects.iter().filter_map(|object| member_of(&object.key)).map(|key| (key.to_owned(), Vec::new())).collect();
    let mut items = Vec::new();
    for object in objects {
        // Strays further down, such as OpenShift 3's backups, are not the member's own files.
        let (directory, _) = split_key(&object.key);
        let (above, name) = split_key(directory);
        match members.get_mut(above).filter(|_| matches!(name, "wal" | "snap")) {
            Some(files) => files.push(object),
            None => items.push(item(object.key.clone(), Shape::File, vec![object])),
        }
    }
    for (member, files) in members {
        let (above, name) = split_key(&member);
        items.push(item(if name == "member" { above } else { &member }.to_owned(), Shape::DataDir, files));
    }
    items.sort_by(|a, b| a.key.cmp(&b.key));
    items
}

fn item(key: String, shape: Shape, objects: Vec<Object>) -> Item {
    Item { name: Name::of(&key), key, shape, objects }
}

/// The directory that holds `wal` and `snap`, if `key` is one of the files that etcd keeps in those.
fn member_of(key: &str) -> Option<&str> {
    let (directory, file) = split_key(key);
    let (member, name) = split_key(directory);
    let is_numbered = |suffix| file.strip_suffix(suffix).is_some_and(|stem| stem.len() == 33);
    match name {
        "wal" if is_numbered(".wal") => Some(member),
        "snap" if file == "db" || is_numbered(".snap") => Some(member),
        _ => None,
    }
}
