//! What a request did, judged on a store of which some keys are not known.

use etcdfsck_format::Few;
use etcdfsck_format::mvcc::{Revision, Row};
use etcdfsck_format::request::{Compare, Envelope, Operand, Operation, Relation, Request, Txn};
use foldhash::{HashMap, HashSet};

use super::evidence::{Evidence, Fate};
use super::requests::Citation;
use crate::replay::{Doubt, Effect, State};

/// What is known of each key in the course of one run of entries.
pub(super) struct Knowledge<'s> {
    evidence: &'s Evidence<'s>,
    /// The revision at which the run began.
    pub start: i64,
    /// The last revision before the run that may have changed a key without leaving a row. 0 if there is none.
    pub blind_until: i64,
    /// The keys that the run has set right, or thrown into doubt.
    pub is_known: HashMap<&'s [u8], bool>,
    /// The keys whose version and creation revision are estimates.
    pub recounted: HashSet<&'s [u8]>,
    /// What the last guard that held has cited, by key.
    last_cited: HashMap<&'s [u8], i64>,
    /// The revision after which the count may have drifted from etcd's, if it may have.
    pub drifts_after: Option<i64>,
    /// The last revision at which a guard agreed with it.
    pub settled: i64,
    /// The keys that were written while it had.
    pub misnumbered: HashSet<&'s [u8]>,
}

/// What an entry probably did.
pub(super) struct Outcome<'s> {
    pub effect: Effect<'s>,
    /// Whether it took a revision. It may have done so for keys that are not known, and then has no rows.
    pub writes: bool,
    pub is_certain: bool,
    /// The rows if a transaction went the other way.
    pub otherwise: Vec<Row<'s>>,
    /// Whether it may have been refused, or have written either of two branches.
    pub has_third_way: bool,
}

impl<'s> Outcome<'s> {
    /// Whether it hangs on users, alarms or leases as they were at a time of which no record is left.
    pub fn may_be_refused(&self, request: &Request<'_>) -> bool {
        self.effect.doubt == Doubt::Unknown && !matches!(request, Request::LeaseRevoke(_))
    }

    /// The keys that depend on which way the entry went.
    pub fn keys_at_stake(&self, state: &State<'s>, request: &Request<'s>) -> Vec<&'s [u8]> {
        let mut keys: Vec<_> = self.effect.rows.iter().chain(&self.otherwise).map(|row| row.key).collect();
        let is_open = is_nested(request) || self.may_be_refused(request);
        request.for_each_operation(|operation| match operation {
            Operation::Put(put) => keys.push(put.key),
            Operation::Delete(delete) if is_open => keys.extend(state.keys.range(delete.range).map(|row| row.key)),
            _ => {}
        });
        // Whether or not a plain delete found its keys, they are gone.
        if matches!(request, Request::Delete(_)) && !is_open && self.effect.refusal.is_none() {
            keys.clear();
        }
        keys
    }
}

#[derive(Clone, Copy)]
struct Verdict {
    holds: bool,
    is_certain: bool,
}

impl Verdict {
    fn certain(holds: bool) -> Self {
        Self { holds, is_certain: true }
    }

    fn likely(holds: bool) -> Self {
        Self { holds, is_certain: false }
    }
}

impl<'s> Knowledge<'s> {
    pub fn new(evidence: &'s Evidence<'s>, start: i64, blind_until: i64, recounted: HashSet<&'s [u8]>) -> Self {
        let (is_known, last_cited, misnumbered) = Default::default();
        Self {
            evidence,
            start,
            blind_until,
            is_known,
            recounted,
            last_cited,
            drifts_after: None,
            settled: 0,
            misnumbered,
        }
    }

    /// Whether the state has this key as etcd had it.
    pub fn knows(&self, state: &State<'s>, key: &[u8]) -> bool {
        if let Some(is_known) = self.is_known.get(key) {
            return *is_known;
        }
        let Evidence { history, facts, compacted, .. } = self.evidence;
        let Some(row) = state.keys.get(key) else {
            return self.blind_until == 0 || self.last_tombstone(state, key) > self.blind_until;
        };
        let Some(facts) = history.position_of(row.revision).map(|position| facts[position]) else {
            return row.revision.main > self.blind_until;
        };
        let is_current = row.revision.main > *compacted || facts.current_at >= *compacted;
        facts.fate == Fate::Kept
            && (facts.current_at >= self.start || (is_current && row.revision.main > self.blind_until))
    }

    fn last_tombstone(&self, state: &State<'s>, key: &[u8]) -> i64 {
        let history = &self.evidence.history;
        let newest = history.newest_before(key, state.keys.cursor()).map(|position| history.rows()[position]);
        newest.filter(|row| row.is_tombstone()).map_or(0, |row| row.main())
    }

    pub fn judge(&self, state: &State<'s>, envelope: &Envelope<'s>) -> Outcome<'s> {
        let Request::Txn(txn) = &envelope.request else { return self.run(state, envelope) };
        let verdicts: Few<_> = txn.compares.iter().map(|compare| self.verdict(state, compare)).collect();
        let holds = verdicts.iter().all(|verdict| verdict.holds);
        let is_certain = verdicts.iter().all(|verdict| verdict.is_certain)
            || verdicts.iter().any(|verdict| verdict.is_certain && !verdict.holds);
        let branch = |holds: bool| {
            let success = if holds { txn.success.clone() } else { txn.failure.clone() };
            let request = Request::Txn(Txn { success, ..Txn::default() });
            let mut outcome = self.run(state, &Envelope { request, ..*envelope });
            if holds {
                self.believe_guards(state, txn, &mut outcome.effect.rows);
            }
            outcome.effect.succeeded = Some(holds);
            outcome
        };
        let mut outcome = branch(holds);
        outcome.is_certain &= is_certain;
        outcome.otherwise = branch(!holds).effect.rows;
        // Permissions and quota are checked for both branches and the guards.
        if state.auth.enabled || !state.alarms.is_empty() {
            let whole = state.evaluate(envelope);
            if whole.refusal.is_some_and(crate::replay::Refusal::is_at_the_door) {
                let is_certain = whole.doubt != Doubt::Unknown;
                return Outcome {
                    effect: whole,
                    writes: false,
                    is_certain,
                    otherwise: outcome.effect.rows,
                    has_third_way: !outcome.otherwise.is_empty(),
                };
            }
        }
        outcome
    }

    /// Runs a request that has no guard of its own.
    fn run(&self, state: &State<'s>, envelope: &Envelope<'s>) -> Outcome<'s> {
        let mut effect = state.evaluate(envelope);
        let mut is_certain = effect.doubt != Doubt::Unknown;
        let (mut may_delete_unseen, mut unseen) = (false, Vec::new());
        envelope.request.for_each_operation(|operation| match operation {
            Operation::Delete(delete) if !delete.range.end.is_empty() => may_delete_unseen |= self.blind_until > 0,
            Operation::Delete(delete) if !self.knows(state, delete.range.key) => unseen.push(delete.range.key),
            Operation::Put(put) if put.ignore_value || put.ignore_lease => is_certain &= self.knows(state, put.key),
            _ => {}
        });
        let is_nested = is_nested(&envelope.request);
        is_certain &= !is_nested || self.blind_until == 0;
        // Clients delete what is there.
        for key in unseen {
            if effect.refusal.is_none() && !is_nested && effect.rows.iter().all(|row| row.key != key) {
                let revision =
                    Revision { main: state.keys.revision().saturating_add(1), sub: effect.rows.len() as i64 };
                effect.rows.push(Row::deletion(revision, key));
            }
        }
        let is_revoke = matches!(envelope.request, Request::LeaseRevoke(_)) && effect.refusal.is_none();
        may_delete_unseen |= is_revoke && self.blind_until > 0;
        let has_sure_row = effect.rows.iter().any(|row| !row.tombstone || self.knows(state, row.key));
        is_certain &= has_sure_row || (effect.rows.is_empty() && !may_delete_unseen);
        let writes = !effect.rows.is_empty() || (is_revoke && may_delete_unseen);
        Outcome { effect, writes, is_certain, otherwise: Vec::new(), has_third_way: false }
    }

    fn verdict(&self, state: &State<'s>, compare: &Compare<'s>) -> Verdict {
        if let Some(citation) = Citation::of(compare) {
            return self.verdict_on_citation(state, citation);
        }
        let (key, plain) = (compare.range.key, state.holds(compare));
        if !compare.range.end.is_empty() {
            return Verdict { holds: plain, is_certain: self.blind_until == 0 };
        }
        let (row, is_equality) = (state.keys.get(key), compare.relation == Relation::Equal);
        let is_about_counters = matches!(compare.operand, Operand::Version(1..) | Operand::CreateRevision(1..));
        if self.knows(state, key) && !(is_about_counters && self.recounted.contains(key)) {
            return Verdict::certain(plain);
        }
        match (compare.operand, row) {
            _ if plain || !is_equality => Verdict::likely(plain),
            // Unless a client still cites it, the row is a leftover of a key that was deleted.
            (_, Some(row)) if expects_absence(compare) => {
                Verdict::likely(!self.evidence.requests.cites(key, row.mod_revision))
            }
            (Operand::Version(version), Some(row)) => Verdict::likely(version > row.version),
            _ => Verdict::likely(true),
        }
    }

    /// Clients cite what they have read, and are seldom out of date.
    fn verdict_on_citation(&self, state: &State<'s>, Citation { key, revision: cited }: Citation<'s>) -> Verdict {
        let Evidence { history, requests, .. } = self.evidence;
        let current = state.keys.get(key).map_or(0, |row| row.mod_revision);
        if self.knows(state, key) {
            let is_newer = self.last_cited.get(key).is_none_or(|last| cited > *last);
            let is_misnumbered = self.misnumbered.contains(key);
            let may_have_drifted =
                is_misnumbered || self.drifts_after.is_some_and(|sure| current > sure && cited > sure);
            if cited == current || !may_have_drifted || !is_newer || requests.will_cite(key, current, state.index) {
                return Verdict::certain(cited == current);
            }
            return Verdict::likely(is_misnumbered || current > self.settled || cited > current);
        }
        let mut rows_there = history.positions_of(cited).peekable();
        let is_another_keys = rows_there.peek().is_some() && rows_there.all(|at| history.rows()[at].key() != key);
        if cited < current.max(self.last_tombstone(state, key)) {
            Verdict::certain(false)
        } else if is_another_keys || requests.cites_any(key, cited.saturating_add(1)..=self.start) {
            Verdict::likely(false)
        } else if cited == current {
            Verdict::certain(true)
        } else {
            Verdict::likely(cited <= self.start || self.drifts_after.is_some_and(|sure| sure < self.start))
        }
    }

    /// Whether a guard that is taken to have held cites another revision than this run gave its key.
    pub fn shows_drift(&self, state: &State<'s>, request: &Request<'s>) -> bool {
        let Request::Txn(txn) = request else { return false };
        let is_ours =
            |compare: &Compare<'_>| state.keys.get(compare.range.key).is_some_and(|row| row.mod_revision > self.start);
        txn.compares.iter().any(|compare| Citation::of(compare).is_some() && is_ours(compare) && !state.holds(compare))
    }

    /// A guard that held says more about its key than a state that lacks rows.
    fn believe_guards(&self, state: &State<'s>, txn: &Txn<'s>, rows: &mut [Row<'s>]) {
        for compare in txn.compares.iter().filter(|compare| compare.relation == Relation::Equal) {
            let put = rows.iter_mut().find(|row| row.key == compare.range.key && !row.tombstone);
            let Some(row) = put.filter(|_| compare.range.end.is_empty() && !state.holds(compare)) else { continue };
            match compare.operand {
                _ if expects_absence(compare) => (row.create_revision, row.version) = (row.revision.main, 1),
                Operand::ModRevision(cited) if !self.knows(state, row.key) => {
                    (row.create_revision, row.version) =
                        (row.create_revision.min(cited), row.version.saturating_add(1));
                }
                Operand::Version(version @ 1..) => row.version = version.saturating_add(1),
                Operand::CreateRevision(created @ 1..) if created < row.revision.main => {
                    (row.create_revision, row.version) = (created, row.version.max(2));
                }
                _ => {}
            }
        }
    }

    /// Notes what a write that is about to happen shows of its keys.
    pub fn learn(&mut self, state: &State<'s>, request: &Request<'s>, rows: &[Row<'s>]) {
        let guards = if let Request::Txn(txn) = request { &txn.compares[..] } else { &[] };
        for row in rows {
            let mut own_guards = guards.iter().filter(|guard| guard.range.key == row.key);
            let is_created = row.version == 1 && own_guards.clone().any(expects_absence);
            if row.tombstone || is_created {
                self.recounted.remove(row.key);
            } else if !self.knows(state, row.key) && !own_guards.any(|it| Citation::of(it).is_some() && state.holds(it))
            {
                self.recounted.insert(row.key);
            }
            self.is_known.insert(row.key, true);
            self.misnumbered.remove(row.key);
        }
        for Citation { key, revision } in guards.iter().filter_map(Citation::of) {
            self.last_cited.insert(key, revision);
        }
    }
}

pub(super) fn is_nested(request: &Request<'_>) -> bool {
    let Request::Txn(txn) = request else { return false };
    txn.success.iter().chain(&txn.failure).any(|operation| matches!(operation, Operation::Txn(_)))
}

fn expects_absence(compare: &Compare<'_>) -> bool {
    compare.relation == Relation::Equal
        && matches!(compare.operand, Operand::ModRevision(0) | Operand::CreateRevision(0) | Operand::Version(0))
}
