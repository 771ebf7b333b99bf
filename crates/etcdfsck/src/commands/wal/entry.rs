//! Turns entries into lines. The walk through the log is serial, so it hands them over in batches to all cores.

use std::io::{self, Write};

use etcdfsck_check::json::named;
use etcdfsck_check::moment::{Period, When};
use etcdfsck_check::words::{count, defuse, escape, quote};
use etcdfsck_format::request::{Envelope, Operation};
use etcdfsck_kube::{Keyring, Prefixes};
use etcdfsck_model::log::Logged;
use etcdfsck_model::past::{Certainty, Standing, Step, Timeline, V2Change};
use etcdfsck_model::replay::Effect;
use etcdfsck_model::warm::warm_ends;
use foldhash::HashMap;
use rayon::prelude::*;

use super::Args;
use super::record::{Branch, Listed, Outcome, Record, Written};
use crate::look::fields::Change;
use crate::look::listing::{Lines, Listing};
use crate::look::request::{Description, Kind};
use crate::look::times::TimeColumn;
use crate::look::values::field_manager;

/// A batch ends at so many entries and rows together, or so many bytes of values.
const BATCH: usize = 4096;
const BATCH_BYTES: usize = 16 << 20;
const ENTRIES_PER_TASK: usize = 32;

/// What tells when an entry was logged, and whether it is wanted.
pub struct Background<'b> {
    pub args: &'b Args,
    pub timeline: &'b Timeline,
    pub period: &'b Period,
    pub prefixes: Prefixes,
}

pub struct Entries<'b, 'a> {
    background: Background<'b>,
    /// The last logged value of each key so far.
    values: HashMap<&'a [u8], &'a [u8]>,
    pending: Vec<Pending<'a>>,
    pending_rows: usize,
    pending_bytes: usize,
    /// How many have been listed.
    pub count: u64,
}

/// A [`Step`] that has outlasted its visit.
struct Pending<'a> {
    logged: Logged<'a>,
    standing: Standing,
    envelope: Envelope<'a>,
    effect: Effect<'a>,
    certainty: Certainty,
    v2_changes: Vec<V2Change>,
    was_ignored: bool,
    /// What its first put replaced.
    previous: Option<&'a [u8]>,
}

impl<'b, 'a> Entries<'b, 'a> {
    pub fn new(background: Background<'b>) -> Self {
        Self {
            background,
            values: HashMap::default(),
            pending: Vec::new(),
            pending_rows: 0,
            pending_bytes: 0,
            count: 0,
        }
    }

    pub fn add(&mut self, step: &Step<'_, 'a>, listing: &mut Listing<'_>) -> io::Result<()> {
        let Step { logged, standing, envelope, effect, certainty, v2_changes, was_ignored } = *step;
        if self.background.args.index.contains(&logged.index) {
            let first_put = effect.rows.iter().find(|row| !row.tombstone);
            let previous = first_put.and_then(|row| self.values.get(row.key).copied());
            let (envelope, effect, v2_changes) = (envelope.clone(), effect.clone(), v2_changes.to_vec());
            self.pending_rows += effect.rows.len();
            envelope.request.for_each_operation(|operation| {
                if let Operation::Put(put) = operation {
                    self.pending_bytes += put.value.len();
                }
            });
            self.pending.push(Pending {
                logged,
                standing,
                envelope,
                effect,
                certainty,
                v2_changes,
                was_ignored,
                previous,
            });
        }
        if !self.background.timeline.is_empty() && certainty != Certainty::Unknown {
            self.values.extend(effect.rows.iter().map(|row| (row.key, row.value)));
        }
        let is_full = self.pending.len() + self.pending_rows >= BATCH || self.pending_bytes >= BATCH_BYTES;
        if is_full { self.flush(listing) } else { Ok(()) }
    }

    pub fn flush(&mut self, listing: &mut Listing<'_>) -> io::Result<()> {
        let (background, format) = (&self.background, listing.out.format);
        let render_all = |column: &mut TimeColumn, entries: &[Pending<'_>]| {
            let values =
                entries.iter().flat_map(|entry| [entry.previous, entry.effect.rows.first().map(|row| row.value)]);
            warm_ends(values.flatten());
            let mut lines = Lines::new(format);
            entries.iter().try_for_each(|entry| render(background, entry, column, &mut lines)).map(|()| lines)
        };
        let tasks = self.pending.par_chunks(ENTRIES_PER_TASK);
        let rendered: Vec<_> = tasks.map_init(|| TimeColumn::of(background.timeline), render_all).collect();
        for lines in rendered {
            let lines = lines?;
            self.count += lines.len();
            listing.append(&lines)?;
        }
        self.pending.clear();
        (self.pending_rows, self.pending_bytes) = (0, 0);
        Ok(())
    }
}

impl<'a> Pending<'a> {
    fn step(&self) -> Step<'_, 'a> {
        let Self { logged, standing, ref envelope, ref effect, certainty, ref v2_changes, was_ignored, .. } = *self;
        Step { logged, standing, envelope, effect, certainty, v2_changes, was_ignored }
    }

    fn manager(&self) -> Option<String> {
        let row = self.effect.rows.iter().find(|row| !row.tombstone)?;
        field_manager(row.key, row.value, self.previous, &Keyring::default())
    }
}

/// Adds the entry to `lines`, if it passes the filters.
fn render(
    background: &Background<'_>,
    pending: &Pending<'_>,
    column: &TimeColumn,
    lines: &mut Lines,
) -> io::Result<()> {
    let (args, step) = (background.args, &pending.step());
    let (logged, user) = (&step.logged, step.envelope.user);
    if args.user.as_ref().is_some_and(|wanted| wanted.as_encoded_bytes() != user) {
        return Ok(());
    }
    let span = background.timeline.span_of_entry(logged.index);
    let is_in = |name: &String| {
        let mut objects = step.effect.rows.iter().filter_map(|row| background.prefixes.parse(row.key));
        objects.any(|object| object.belongs_to(name))
    };
    if !background.period.may_hold(span) || !args.namespace.as_ref().is_none_or(is_in) {
        return Ok(());
    }
    let request = Description::of(logged, &step.envelope.request, args.values);
    let effect = (step.standing != Standing::Overwritten).then(|| outcome(step));
    let touches = |prefix: &[u8]| {
        request.touches(prefix)
            || effect.iter().flat_map(|effect| &effect.writes).any(|write| write.key.0.starts_with(prefix))
    };
    let is_of_kind = args.kind.is_empty() || args.kind.iter().any(|kind| request.has_kind(*kind));
    if !is_of_kind || !args.prefix.as_ref().is_none_or(|prefix| touches(prefix.as_encoded_bytes())) {
        return Ok(());
    }
    let listed = Listed {
        record: "entry",
        index: logged.index,
        term: logged.term,
        file: logged.scan.segment.blob.name(),
        offset: logged.offset,
        standing: step.standing,
        time: When::of(span),
        manager: if background.timeline.is_empty() { None } else { pending.manager() },
        user: (!user.is_empty()).then_some(named::Requester(user)),
        kind: request.kind,
        request: &request,
        effect,
    };
    lines.push(&Record::Entry(&listed), |out| write_text(out, &listed, step, column))
}

fn outcome<'s>(step: &Step<'s, '_>) -> Outcome<'s> {
    let written =
        |key, is_put| Written { operation: if is_put { Change::Put } else { Change::Delete }, key: named::Key(key) };
    let rows = step.effect.rows.iter().map(|row| written(row.key, !row.tombstone));
    let nodes = step.v2_changes.iter().map(|(key, node)| written(key.as_bytes(), node.is_some()));
    let ignored = step.was_ignored.then_some("its condition is not met".into());
    Outcome {
        certainty: step.certainty,
        refused: step.effect.refusal.map(|refusal| refusal.to_string().into()).or(ignored),
        branch: step
            .effect
            .succeeded
            .filter(|_| step.effect.refusal.is_none())
            .map(|succeeded| if succeeded { Branch::Then } else { Branch::Else }),
        revision: step.revision(),
        writes: rows.chain(nodes).collect(),
    }
}

fn write_text(out: &mut Vec<u8>, listed: &Listed<'_>, step: &Step<'_, '_>, column: &TimeColumn) -> io::Result<()> {
    write!(out, "{:>9} {:>4}  {}{}", listed.index, listed.term, column.cell(listed.time), listed.request)?;
    if let Some(manager) = &listed.manager {
        write!(out, " (manager {})", defuse(manager))?;
    }
    if let Some(named::Requester(user)) = listed.user {
        write!(out, " (by {})", escape(user))?;
    }
    let mut parts = Vec::new();
    match step.standing {
        Standing::Committed => {}
        Standing::Uncommitted => parts.push("UNCOMMITTED".to_owned()),
        Standing::Overwritten => parts.push("OVERWRITTEN".to_owned()),
    }
    if let Some(effect) = &listed.effect {
        parts.extend(effect.refused.as_ref().map(|why| format!("REFUSED: {why}")));
        parts.extend(effect.branch.map(|branch| format!("{branch} branch")));
        parts.extend(effect.revision.map(|revision| format!("revision {revision}")));
        let deleted = || effect.writes.iter().filter(|write| write.operation == Change::Delete);
        match (deleted().next(), deleted().count()) {
            (Some(only), 1) if listed.kind == Kind::Lease => parts.push(format!("deleted {}", quote(only.key.0))),
            (None, _) if listed.kind != Kind::Delete || effect.refused.is_some() => {}
            (None, _) if step.certainty != Certainty::Exact => parts.push("deleted any matching keys".into()),
            (_, keys) => parts.push(format!("deleted {}", count(keys, "key"))),
        }
        match step.certainty {
            Certainty::Inferred if !parts.is_empty() => parts.push("inferred".into()),
            Certainty::Unknown if listed.kind != Kind::Member => parts.push("outcome unknown".into()),
            _ => {}
        }
    }
    writeln!(out, "{}{}", if parts.is_empty() { "" } else { "  -> " }, parts.join(", "))
}
