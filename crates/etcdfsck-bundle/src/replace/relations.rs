//! Where `check` or etcd asks more of two values than whether they are equal.

use std::collections::BTreeMap;

use etcdfsck_check::Report;
use etcdfsck_check::catalogue::backend::DB_ROW_DIFFERS;
use etcdfsck_format::crc::differ_by_one_bit;
use etcdfsck_format::mvcc::Row;
use etcdfsck_format::request::{Compare, Operand, Operation, Relation, Request, Topic};
use etcdfsck_model::Member;
use etcdfsck_model::past::{Item, Journal, Standing};
use foldhash::HashMap;

#[derive(Default)]
pub struct Relations<'a> {
    /// Each value of the backend that is one bit away from the value in its entry, and that value.
    pub flipped: HashMap<&'a [u8], &'a [u8]>,
    /// Stand-ins have no order. So the operand of "greater than" or "less than" becomes the lowest or the highest of all
    /// values, whichever gives the old outcome. This has the byte to fill it with, by its address in the mapped log.
    pub operands: HashMap<usize, u8>,
}

impl<'a> Relations<'a> {
    pub fn of(member: &'a Member<'a>, report: &Report) -> Self {
        Self { flipped: flipped_values(member, report), operands: ordered_operands(member) }
    }
}

fn flipped_values<'a>(member: &'a Member<'a>, report: &Report) -> HashMap<&'a [u8], &'a [u8]> {
    let (history, mut flipped) = (&member.backend.history, HashMap::default());
    for finding in report.findings.iter().filter(|finding| finding.code == &DB_ROW_DIFFERS) {
        let (Some(index), Some(revision)) = (finding.evidence.raft_index, finding.evidence.revision) else { continue };
        let puts = member.log.entry(index).map(|entry| entry.puts()).unwrap_or_default();
        for row in history.positions_of(revision).map(|position| history.row(position)) {
            let twin = puts.iter().find(|put| put.key == row.key && differ_by_one_bit(put.value, row.value));
            flipped.extend(twin.map(|put| (row.value, put.value)));
        }
    }
    flipped
}

fn ordered_operands(member: &Member<'_>) -> HashMap<usize, u8> {
    let mut operands = HashMap::default();
    let mut entries = member.log.runs().into_iter().flat_map(|run| member.log.entries(run));
    // Kubernetes has no such compare, so most members need no second replay.
    if !entries
        .any(|entry| entry.topic == Topic::Keys && !ordered(&entry.request().unwrap_or_default().request).is_empty())
    {
        return operands;
    }
    let (journal, history) = (Journal::of(member), &member.backend.history);
    let mut revision = journal.anchor().map_or(0, |(_, revision)| revision);
    let mut written: BTreeMap<&[u8], Row<'_>> = BTreeMap::new();
    journal.walk(&mut |item| {
        let Item::Entry(step) = item else { return };
        if step.standing == Standing::Overwritten {
            return;
        }
        let own_revision = step.effect.rows.first().map(|row| row.revision.main).filter(|revision| *revision > 0);
        let earlier_rows = history.end_of(own_revision.map_or(revision, |own| own - 1));
        for (compare, operand) in ordered(&step.envelope.request) {
            let range = compare.range;
            let logged = written.range(range.key..).take_while(|(key, _)| range.contains(key)).map(|(_, row)| *row);
            let untouched = history.keys(range).filter(|(key, _)| !written.contains_key(key));
            let stored = untouched.filter_map(|(key, _)| Some(history.row(history.newest_before(key, earlier_rows)?)));
            let mut live = logged.chain(stored).filter(|row| !row.tombstone);
            let holds = live.all(|row| compare.relation.admits(row.value.cmp(operand)));
            let is_lowest = holds == (compare.relation == Relation::Greater);
            operands.insert(operand.as_ptr().addr(), if is_lowest { 0 } else { u8::MAX });
        }
        revision = own_revision.unwrap_or(revision);
        written.extend(step.effect.rows.iter().map(|row| (row.key, *row)));
    });
    operands
}

/// The compares that ask whether a value is greater or less, each with its operand.
fn ordered<'a>(request: &Request<'a>) -> Vec<(Compare<'a>, &'a [u8])> {
    let Request::Txn(outermost) = request else { return Vec::new() };
    let (mut found, mut pending) = (Vec::new(), vec![outermost]);
    while let Some(txn) = pending.pop() {
        for compare in txn.compares.iter().filter(|it| matches!(it.relation, Relation::Greater | Relation::Less)) {
            if let Operand::Value(operand @ [_, ..]) = compare.operand {
                found.push((*compare, operand));
            }
        }
        for operation in txn.success.iter().chain(&txn.failure) {
            if let Operation::Txn(nested) = operation {
                pending.push(nested);
            }
        }
    }
    found
}
