//! What an edit does to the keys, the alarms and auth. It is the same on every member.

use std::collections::BTreeSet;

use etcdfsck_check::Key;
use etcdfsck_check::words::{count, quote, size};
use etcdfsck_format::mvcc::{KeyRange, Revision, Row};
use etcdfsck_format::schema::Alarm;
use etcdfsck_model::replay::{Keyspace, State};
use serde::{Deserialize, Serialize};

use crate::files::stored::in_base64;
use crate::refusal::Refusal;

/// What is asked for. Deletes come first, then puts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub delete: BTreeSet<Key>,
    pub delete_prefixes: BTreeSet<Key>,
    pub put: BTreeSet<Key>,
    pub disable_auth: bool,
    pub compact: bool,
}

impl Edit {
    pub(super) fn deletes(&self, key: &[u8]) -> bool {
        self.delete.iter().any(|named| named.0 == key) || self.delete_prefixes.iter().any(|it| key.starts_with(&it.0))
    }

    /// The live keys that it deletes.
    pub(super) fn doomed<'a>(&self, keys: &Keyspace<'a>) -> BTreeSet<&'a [u8]> {
        let mut doomed: BTreeSet<_> =
            self.delete.iter().filter_map(|key| keys.get(&key.0)).map(|row| row.key).collect();
        for prefix in &self.delete_prefixes {
            doomed.extend(keys_under(keys, &prefix.0));
        }
        doomed
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Put {
    pub key: Key,
    #[serde(with = "in_base64")]
    pub value: Vec<u8>,
    pub lease: i64,
}

/// An [`Edit`] with nothing left to decide.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Change {
    pub asked: Edit,
    /// Without those that would change nothing.
    pub puts: Vec<Put>,
    pub compacts: bool,
    /// The latest compaction point of any member, which all take.
    pub compacted: i64,
    /// The highest of any member, which all take. Up to 3.4 a change to users can be counted twice, and a member that
    /// has counted further refuses the writes that come through the others.
    pub auth_revision: u64,
    /// Empty if there is nothing to do.
    pub steps: Vec<String>,
    pub notes: Vec<String>,
}

impl Change {
    /// For `state`, which is at the end of the best log. `puts` are those that change something.
    pub fn new(asked: &Edit, puts: Vec<Put>, state: &State<'_>) -> Result<Self, Refusal> {
        let mut change = Self { asked: asked.clone(), puts, compacted: state.keys.compacted(), ..Self::default() };
        change.describe_deletes(&state.keys)?;
        change.describe_puts(&state.keys);
        if asked.disable_auth {
            change.describe_auth(state.auth.enabled);
        }
        change.decide_on_compaction(state);
        if state.alarms.iter().any(|alarm| alarm.kind == Alarm::CORRUPT) {
            change.note("The CORRUPT alarm stays, and etcd refuses writes until `etcdctl alarm disarm`.");
        }
        Ok(change)
    }

    pub fn apply<'a>(&'a self, state: &mut State<'a>) {
        let keys = &mut state.keys;
        keys.compact(self.compacted);

        let main = keys.revision().saturating_add(1);
        let doomed = (0..).zip(self.asked.doomed(keys));
        let tombstones: Vec<_> = doomed.map(|(sub, key)| Row::deletion(Revision { main, sub }, key)).collect();
        keys.write(&tombstones, state.index);

        for Put { key, value, lease } in &self.puts {
            let main = keys.revision().saturating_add(1);
            let old = keys.get(&key.0);
            let row = Row {
                revision: Revision { main, sub: 0 },
                tombstone: false,
                key: &key.0,
                value,
                create_revision: old.map_or(main, |old| old.create_revision),
                mod_revision: main,
                version: old.map_or(1, |old| old.version.saturating_add(1)),
                lease: *lease,
            };
            keys.write(&[row], state.index);
        }

        if self.compacts {
            // A watch may still begin at the compaction point, and would never hear of deletes that were dropped there.
            let revision = keys.revision().saturating_add(1);
            keys.write(&[Row::bump(revision)], state.index);
            keys.compact(revision);
            state.alarms.retain(|alarm| alarm.kind != Alarm::NOSPACE);
        }
        state.auth.revision = self.auth_revision;
        if self.asked.disable_auth && state.auth.enabled {
            state.auth.enabled = false;
            state.auth.revision = state.auth.revision.wrapping_add(1);
        }
    }

    fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }

    /// A name that matches nothing, and never did as far as the rows show, is more likely mistyped than done with.
    fn describe_deletes(&mut self, keys: &Keyspace<'_>) -> Result<(), Refusal> {
        let Self { asked, steps, notes, .. } = self;
        let not_found = |reason: String| {
            Refusal::unrepairable(reason).instead("`etcdfsck keys` lists the keys, and `etcdfsck space` the prefixes.")
        };
        for Key(key) in &asked.delete {
            if keys.get(key).is_some() {
                steps.push(format!("Delete the key {}.", quote(key)));
            } else if keys.versions(key).is_empty() {
                return Err(not_found(format!("There is no key {}.", quote(key))));
            } else {
                notes.push(format!("The key {} is deleted already.", quote(key)));
            }
        }
        for Key(prefix) in &asked.delete_prefixes {
            let matched = keys_under(keys, prefix);
            if !matched.is_empty() {
                steps.push(format!("Delete {} under the prefix {}.", count(matched.len(), "key"), quote(prefix)));
                notes.extend(warn_of_neighbours(prefix, &matched));
            } else if keys.rows().any(|row| row.key.starts_with(prefix)) {
                notes.push(format!("The keys under {} are deleted already.", quote(prefix)));
            } else {
                return Err(not_found(format!("No key begins with {}.", quote(prefix))));
            }
        }
        if !steps.is_empty() && keys.is_kubernetes() {
            self.note("Kubernetes runs no finalizer for what is deleted here, and a controller may create it again.");
        }
        Ok(())
    }

    fn describe_puts(&mut self, keys: &Keyspace<'_>) {
        for Put { key: Key(key), value, lease } in &self.puts {
            let (name, bytes) = (quote(key), size(value.len() as u64));
            let lease = if *lease == 0 { String::new() } else { format!(", with lease {lease:x}") };
            self.steps.push(match keys.get(key).filter(|_| !self.asked.deletes(key)) {
                Some(old) => {
                    format!("Put {bytes} into {name}{lease}, replacing its value from revision {}.", old.mod_revision)
                }
                None => format!("Create the key {name} with {bytes}{lease}."),
            });
        }
    }

    fn describe_auth(&mut self, is_enabled: bool) {
        if !is_enabled {
            return self.note("Authentication is off already.");
        }
        self.steps.push("Switch authentication off. Users, roles and passwords stay.".to_owned());
        self.note(
            "Until it is on again, anyone who can connect may read and write everything. When etcd runs:  \
             etcdctl user passwd root && etcdctl auth enable",
        );
    }

    /// A delete alone frees nothing, so under NOSPACE it would leave the cluster as it was.
    fn decide_on_compaction(&mut self, state: &State<'_>) {
        let has_nospace = state.alarms.iter().any(|alarm| alarm.kind == Alarm::NOSPACE);
        let asks_to_delete = !(self.asked.delete.is_empty() && self.asked.delete_prefixes.is_empty());
        let has_history = !self.steps.is_empty() || state.keys.revision() > state.keys.compacted();
        self.compacts =
            if has_nospace { self.asked.compact || asks_to_delete } else { self.asked.compact && has_history };
        if self.compacts {
            self.steps.push(
                "Compact all history, up to one revision after the edit. Clients that watch must list again."
                    .to_owned(),
            );
        }
        if self.compacts && has_nospace {
            self.steps.push("Clear the NOSPACE alarm.".to_owned());
        } else if has_nospace {
            self.note(
                "The NOSPACE alarm stays, and etcd refuses puts. --compact removes the history and clears the alarm.",
            );
        }
    }
}

fn keys_under<'a>(keys: &Keyspace<'a>, prefix: &[u8]) -> Vec<&'a [u8]> {
    let end = KeyRange::prefix_end(prefix);
    keys.range(KeyRange { key: prefix, end: &end }).map(|row| row.key).collect()
}

/// `/pods/shop` also takes `/pods/shop-2/`.
fn warn_of_neighbours(prefix: &[u8], matched: &[&[u8]]) -> Option<String> {
    let directory = [prefix, b"/"].concat();
    if prefix.ends_with(b"/") || !matched.iter().any(|key| key.starts_with(&directory)) {
        return None;
    }
    let neighbour = matched.iter().find(|key| !key.starts_with(&directory))?;
    Some(format!(
        "The prefix {} does not end in a slash, so it also matches keys outside {}, such as {}.",
        quote(prefix),
        quote(&directory),
        quote(neighbour)
    ))
}
