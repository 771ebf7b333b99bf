//! The inferred effects of a stretch of entries, kept in a few bytes each so that they are worked out only once.

use std::ops::RangeInclusive;

use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::{Envelope, Operation, Request};

use super::Certainty;
use super::infer::Inference;
use super::number::Numbering;
use crate::Member;
use crate::log::{Log, Logged};
use crate::replay::{Effect, Refusal};

pub(super) struct Inferred<'a> {
    indexes: RangeInclusive<u64>,
    outcomes: Vec<Outcome>,
    revisions: Vec<Option<i64>>,
    /// The rows of the entries that did not simply write what they ask for.
    listed: Vec<Row<'a>>,
}

struct Outcome {
    refusal: Option<Refusal>,
    succeeded: Option<bool>,
    certainty: Certainty,
    /// How many of `listed` are its rows, if they are there.
    listed: Option<u32>,
}

impl<'a> Inferred<'a> {
    /// `final_revision` is the revision after the last of `indexes`, if that is known.
    pub fn of(member: &'a Member<'a>, indexes: RangeInclusive<u64>, final_revision: Option<i64>) -> Self {
        let mut inference = Inference::new(member, indexes.clone(), final_revision);
        let (mut numbering, mut outcomes, mut listed) = (Numbering::default(), Vec::new(), Vec::new());
        let mut asked = Vec::new();
        for logged in member.log.entries(indexes.clone()) {
            let envelope = logged.request();
            let (request, (effect, certainty)) = match &envelope {
                Ok(Envelope { request, .. }) => (request, inference.apply(&logged, request)),
                Err(_) => {
                    let effect = Effect { refusal: Some(Refusal::Undecodable), ..Effect::default() };
                    (&Request::Empty, (effect, Certainty::Unknown))
                }
            };
            numbering.add(logged.topic, request, &effect, certainty);
            let Effect { rows, refusal, succeeded, .. } = effect;
            list_asked_rows(request, &mut asked);
            let is_as_asked = rows.len() == asked.len() && rows.iter().zip(&asked).all(is_same);
            outcomes.push(Outcome {
                refusal,
                succeeded,
                certainty,
                listed: (!is_as_asked).then_some(rows.len() as u32),
            });
            if !is_as_asked {
                listed.extend(rows);
            }
        }
        Self { indexes, outcomes, revisions: numbering.finish(&member.backend.history, final_revision), listed }
    }

    /// Rows whose revision is not known have 0.
    pub fn visit(&self, log: &'a Log<'a>, mut visit: impl FnMut(&Logged<'a>, &Envelope<'a>, &Effect<'a>, Certainty)) {
        let (mut effect, mut listed) = (Effect::default(), self.listed.iter());
        for (logged, (outcome, revision)) in
            log.entries(self.indexes.clone()).zip(self.outcomes.iter().zip(&self.revisions))
        {
            let envelope = logged.request().unwrap_or_default();
            (effect.refusal, effect.succeeded) = (outcome.refusal, outcome.succeeded);
            match outcome.listed {
                Some(count) => {
                    effect.rows.clear();
                    effect.rows.extend(listed.by_ref().take(count as usize));
                }
                None => list_asked_rows(&envelope.request, &mut effect.rows),
            }
            if let Some(main) = revision.filter(|_| outcome.certainty != Certainty::Unknown) {
                for (row, sub) in effect.rows.iter_mut().zip(0..) {
                    row.revision = Revision { main, sub };
                    row.mod_revision = if row.tombstone { 0 } else { main };
                }
            }
            visit(&logged, &envelope, &effect, outcome.certainty);
        }
    }
}

/// Replaces `rows` with one for each put and delete, as they stand in the request.
#[inline]
fn list_asked_rows<'a>(request: &Request<'a>, rows: &mut Vec<Row<'a>>) {
    rows.clear();
    request.for_each_operation(|operation| match *operation {
        Operation::Put(put) => rows.push(Row { key: put.key, value: put.value, lease: put.lease, ..Row::default() }),
        Operation::Delete(delete) => rows.push(Row::deletion(Revision::default(), delete.range.key)),
        Operation::Get(_) | Operation::Txn(_) => {}
    });
}

/// By the places of the bytes, which need not be read then.
#[inline]
fn is_same((left, right): (&Row<'_>, &Row<'_>)) -> bool {
    (left.tombstone, left.lease) == (right.tombstone, right.lease)
        && std::ptr::eq(left.key, right.key)
        && (left.tombstone || std::ptr::eq(left.value, right.value))
}
