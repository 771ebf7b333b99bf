//! The two standards that keys are held to: one for a move that keeps the history, and one for a copy.

use super::Options;
use super::order::{Copied, Ending, Order};
use super::prefixes::kubernetes_prefixes;
use super::side::{Entry, Fallible, Keys, Pair, Side, join};
use super::tally::{Fate, Tally};

pub(super) struct Comparison<'a> {
    pub old: &'a Side<'a>,
    pub new: &'a Side<'a>,
    pub options: Options,
}

/// How the keys that both sides have are numbered.
#[derive(Default)]
pub(super) struct Survey {
    /// Equal in value and in every number.
    pub identical: u64,
    /// Of those, the ones that had been overwritten, which no copy reproduces.
    pub identical_with_past: u64,
    /// Equal in value, but created anew.
    pub rewritten: u64,
    /// Created at the same revision, and written again by NEW.
    pub continued: u64,
    /// The last revision of the copy, going by when NEW created keys with OLD's values.
    pub last_copied: Option<i64>,
}

impl Comparison<'_> {
    /// The revision of NEW to set against the whole of OLD: the same one, or else the nearest that NEW has.
    pub fn counterpart(&self) -> i64 {
        self.old.revision.max(self.new.compacted).min(self.new.revision)
    }

    /// Holds NEW to OLD's revisions as well as its values.
    pub fn as_one_history(&self) -> Fallible<Tally> {
        let (end, counterpart) = (self.old.revision, self.counterpart());
        let mut tally = Tally::new(self.options.limit, kubernetes_prefixes(self.old, self.new)?);
        join((self.old.keys, end), (self.new.keys, counterpart), |pair| {
            let fate = match pair {
                Pair::OnlyNew(new) if new.create_revision > end => Fate::Later,
                // Compaction has taken what NEW held at `end`, but a key still tells when it was created.
                Pair::Both(old, new) if new.create_revision > end => unexplained(&old),
                Pair::Both(old, new) if new.mod_revision > end => {
                    let goes_on = new.create_revision == old.create_revision && new.version > old.version;
                    if goes_on || self.options.data_only { Fate::Later } else { Fate::Renumbered }
                }
                Pair::Both(old, new) => match self.content(&old, &new) {
                    Fate::Kept if !self.options.data_only && numbers(&old) != numbers(&new) => Fate::Renumbered,
                    fate => fate,
                },
                Pair::OnlyOld(old) if counterpart > end => unexplained(&old),
                Pair::OnlyOld(_) => Fate::Missing,
                Pair::OnlyNew(_) => Fate::Extra,
            };
            tally.add(pair, fate);
            Ok(())
        })?;
        Ok(tally)
    }

    /// Whether the sides were once equal in every respect, which proves a shared history.
    pub fn agree_at(&self, revision: i64) -> Fallible<bool> {
        let (mut any, mut all) = (false, true);
        join((self.old.keys, revision), (self.new.keys, revision), |pair| {
            any = true;
            all &= matches!(pair, Pair::Both(old, new) if old == new);
            Ok(())
        })?;
        Ok(any && all)
    }

    pub fn survey(&self, source: &dyn Keys) -> Fallible<Survey> {
        let mut survey = Survey::default();
        let (mut first_copied, mut keys) = (i64::MAX, 0);
        join((source, self.old.revision), (self.new.keys, self.new.revision), |pair| {
            keys += i64::from(!matches!(pair, Pair::OnlyNew(_)));
            let Pair::Both(old, new) = pair else { return Ok(()) };
            survey.continued += u64::from(old.create_revision == new.create_revision && old.version < new.version);
            if old.value == new.value {
                let is_identical = numbers(&old) == numbers(&new);
                survey.identical += u64::from(is_identical);
                survey.identical_with_past += u64::from(is_identical && old.version > 1);
                survey.rewritten += u64::from(!is_identical && new.version == 1);
                if new.version == 1 {
                    first_copied = first_copied.min(new.mod_revision);
                    survey.last_copied = survey.last_copied.max(Some(new.mod_revision));
                }
            }
            Ok(())
        })?;
        // A copy takes at most a revision for each key; one created after that was deleted and put again.
        survey.last_copied = survey.last_copied.map(|last| last.min(first_copied.saturating_add(keys - 1)));
        Ok(survey)
    }

    /// Holds NEW to the values and leases in `source`. The copy is known to have run until `last_copied`, if at all.
    pub fn as_copy(&self, source: &dyn Keys, last_copied: Option<i64>) -> Fallible<Tally> {
        let mut tally = Tally::new(self.options.limit, kubernetes_prefixes(self.old, self.new)?);
        // Keys are copied in order, a revision each, so the end moves on as the last ones turn up in NEW's past.
        let mut end = last_copied.unwrap_or(i64::MAX);
        let order = if last_copied.is_some() { Order::of(source, self.old, self.new)? } else { None };
        let (mut position, mut ending) = (0, Ending::Whole);
        join((source, self.old.revision), (self.new.keys, self.new.revision), |pair| {
            let copied = order.as_ref().map_or(Copied::Unknown, |order| order.copied(position));
            let fate = match pair {
                Pair::OnlyNew(new) if new.create_revision > end => Fate::Later,
                Pair::OnlyNew(_) => Fate::Extra,
                Pair::Both(old, new)
                    if last_copied.is_none()
                        || (new.version == 1 && (new.mod_revision <= end || old.value == new.value))
                        // A copy that was run again has written its first keys twice.
                        || (new.mod_revision <= end && old.value == new.value) =>
                {
                    self.content(&old, &new)
                }
                Pair::OnlyOld(_) if end >= self.new.revision => Fate::Missing,
                Pair::Both(old, new) => match self.arrival(&old, Some(new.create_revision), copied, &mut end)? {
                    // A lease that was lost on the way no longer matters once the key has been written again.
                    Arrival::Seen => Fate::Later,
                    Arrival::Compacted if new.create_revision > end => unexplained(&old),
                    Arrival::Compacted => Fate::Later,
                    Arrival::Never => self.content(&old, &new),
                },
                Pair::OnlyOld(old) => match self.arrival(&old, None, copied, &mut end)? {
                    Arrival::Seen => Fate::Later,
                    Arrival::Compacted => unexplained(&old),
                    Arrival::Never => Fate::Missing,
                },
            };
            ending = ending.max(match (&order, fate) {
                (Some(order), Fate::Missing | Fate::Changed) => order.ending_if_lost(position),
                (Some(order), Fate::Undecided) => order.ending_if_undecided(position),
                _ => Ending::Whole,
            });
            position += 1;
            tally.add(pair, fate);
            Ok(())
        })?;
        tally.ending = order.map(|_| ending);
        Ok(tally)
    }

    /// Looks in NEW's past for OLD's value: where the present key was created, at the copy's end, and just after it.
    /// Where that past is compacted, `copied` has the say.
    fn arrival(&self, old: &Entry<'_>, created: Option<i64>, copied: Copied, end: &mut i64) -> Fallible<Arrival> {
        let next = end.saturating_add(1);
        for revision in created.into_iter().chain([*end, next]).filter(|&revision| self.new.retains(revision)) {
            let found = self.new.keys.get(old.key, revision)?;
            if found.is_some_and(|value| old.value == super::Value::Bytes(&value)) {
                *end = if revision == next { next } else { *end };
                return Ok(Arrival::Seen);
            }
        }
        Ok(match copied {
            _ if self.new.retains(*end) => Arrival::Never,
            Copied::Yes => Arrival::Seen,
            Copied::No => Arrival::Never,
            Copied::Unknown => Arrival::Compacted,
        })
    }

    fn content(&self, old: &Entry<'_>, new: &Entry<'_>) -> Fate {
        let expires =
            |entry: &Entry<'_>, side: &Side<'_>| entry.lease != 0 && !side.dangling_leases.contains(&entry.lease);
        if old.value != new.value {
            Fate::Changed
        } else if !self.options.data_only && expires(old, self.old) && !expires(new, self.new) {
            Fate::LeaseLost
        } else {
            Fate::Kept
        }
    }
}

enum Arrival {
    Seen,
    Never,
    Compacted,
}

fn numbers(entry: &Entry<'_>) -> [i64; 4] {
    [entry.create_revision, entry.mod_revision, entry.version, entry.lease]
}

fn unexplained(old: &Entry<'_>) -> Fate {
    if old.lease == 0 { Fate::Undecided } else { Fate::Expired }
}
