//! What one request does to a given state. The log stores requests and never results.

use etcdfsck_format::mvcc::{KeyRange, Revision, Row};
use etcdfsck_format::request::{Compare, Envelope, Operand, Operation, Put, Request, Txn};
use etcdfsck_format::schema::{Lease, Permission};

use super::{Barrier, State};

const MAX_LEASE_TTL: i64 = 9_000_000_000;

/// Whether etcd grants it, if its ID is free.
pub(super) fn is_valid(lease: &Lease) -> bool {
    lease.id != 0 && lease.ttl <= MAX_LEASE_TTL
}

#[derive(Clone, Debug, Default)]
pub struct Effect<'a> {
    /// All of one new revision, in order.
    pub rows: Vec<Row<'a>>,
    pub refusal: Option<Refusal>,
    /// For a transaction: whether its compares held.
    pub succeeded: Option<bool>,
    pub doubt: Doubt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    #[default]
    None,
    /// By the rules, but a patch release or a restart at that moment can change the outcome.
    Slight,
    /// It depends on state that is no longer on disk.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("a CORRUPT alarm was raised")]
    Corrupt,
    #[error("a NOSPACE alarm was raised")]
    NoSpace,
    #[error("permission denied")]
    Denied,
    #[error("no such lease")]
    UnknownLease,
    #[error("the lease exists already, or is invalid")]
    BadLease,
    #[error("no such key to take the value or lease from")]
    UnknownKey,
    #[error("the revision is compacted or in the future")]
    Revision,
    #[error("the user or role is missing, is protected, or already has that setting")]
    AuthChange,
    #[error("not a known request")]
    Undecodable,
    /// Only in a [`super::Replay`].
    #[error("the db shows no effect of it")]
    NoTrace,
}

impl Refusal {
    /// Whether etcd refuses before it looks at any key.
    pub(crate) fn is_at_the_door(self) -> bool {
        matches!(self, Self::Corrupt | Self::NoSpace | Self::Denied)
    }
}

impl Effect<'_> {
    pub(super) fn refused(refusal: Refusal, doubt: Doubt) -> Self {
        Self { refusal: Some(refusal), doubt, ..Self::default() }
    }
}

impl<'a> State<'a> {
    pub(crate) fn evaluate(&self, envelope: &Envelope<'a>) -> Effect<'a> {
        let is_awaited = self.has_proposed(envelope);
        let mut run = Run { state: self, envelope, is_awaited, effect: Effect::default(), has_deleted: false };
        match run.pass_alarms().and_then(|()| run.pass_auth()).and_then(|()| run.execute()) {
            Ok(()) => run.effect,
            // Up to 3.4 a restart applies refused entries again, by when the obstacle may be gone.
            Err(refusal) => Effect::refused(refusal, run.effect.doubt.max(Doubt::Slight)),
        }
    }

    pub(crate) fn holds(&self, compare: &Compare<'_>) -> bool {
        let test = |row: Row<'_>| {
            let order = match compare.operand {
                Operand::Version(version) => row.version.cmp(&version),
                Operand::CreateRevision(revision) => row.create_revision.cmp(&revision),
                Operand::ModRevision(revision) => row.mod_revision.cmp(&revision),
                Operand::Lease(lease) => row.lease.cmp(&lease),
                Operand::Value(value) => row.value.cmp(value),
                Operand::Unknown => std::cmp::Ordering::Equal,
            };
            compare.relation.admits(order)
        };
        let absent = || !matches!(compare.operand, Operand::Value(_)) && test(Row::default());
        if compare.range.end.is_empty() {
            return self.keys.get_for_write(compare.range.key, 0).map_or_else(absent, test);
        }
        let mut rows = self.keys.range(compare.range).peekable();
        if rows.peek().is_none() { absent() } else { rows.all(test) }
    }
}

struct Run<'r, 'a> {
    state: &'r State<'a>,
    envelope: &'r Envelope<'a>,
    is_awaited: bool,
    effect: Effect<'a>,
    has_deleted: bool,
}

fn refuse_if(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Err(refusal) } else { Ok(()) }
}

impl<'r, 'a> Run<'r, 'a> {
    fn doubt_if(&mut self, condition: bool, doubt: Doubt) {
        if condition {
            self.effect.doubt = self.effect.doubt.max(doubt);
        }
    }

    fn pass_alarms(&mut self) -> Result<(), Refusal> {
        let (state, request) = (self.state, &self.envelope.request);
        if !Barrier::concerns(request) {
            return Ok(());
        }
        self.doubt_if(!state.guessed.alarms.is_empty(), Doubt::Unknown);
        // What is in force depends on the release, and on when the member last started.
        self.doubt_if(!state.alarms.is_empty(), Doubt::Slight);
        state.barrier.refusal(&state.alarms, state.version, request).map_or(Ok(()), Err)
    }

    fn pass_auth(&mut self) -> Result<(), Refusal> {
        let (auth, envelope) = (&self.state.auth, self.envelope);
        let touches_keys = matches!(
            envelope.request,
            Request::Put(_) | Request::Delete(_) | Request::Txn(_) | Request::LeaseRevoke(_)
        );
        self.doubt_if(touches_keys && self.state.guessed.auth, Doubt::Unknown);
        self.doubt_if(
            touches_keys && !auth.enabled && self.state.guessed.other_users.may_have_auth_on(),
            Doubt::Slight,
        );
        if !auth.enabled || self.state.barrier.skips_permissions(self.state.version) {
            return Ok(());
        }
        self.doubt_if(touches_keys && !auth.is_root(envelope.user), Doubt::Slight);
        let is_allowed = match &envelope.request {
            Request::Put(put) => self.may_put(put, true),
            Request::Delete(delete) => {
                self.may(delete.range, Permission::WRITE)
                    && (!delete.prev_kv || self.may(delete.range, Permission::READ))
            }
            Request::Txn(txn) => self.may_run(txn),
            Request::LeaseRevoke(lease) => self.may_use(*lease),
            Request::Auth(_) => auth.is_root(envelope.user) || self.state.guessed.auth,
            _ => true,
        };
        refuse_if(!is_allowed, Refusal::Denied)
    }

    fn may(&self, range: KeyRange<'_>, access: i32) -> bool {
        let (auth, &Envelope { user, auth_revision, .. }) = (&self.state.auth, self.envelope);
        let is_current = auth_revision != 0 && (auth_revision >= auth.revision || self.state.guessed.auth);
        is_current && (auth.is_root(user) || auth.permits(user, range, access, self.state.version))
    }

    fn may_put(&self, put: &Put<'_>, with_options: bool) -> bool {
        let key = KeyRange::single(put.key);
        self.may(key, Permission::WRITE)
            && (!with_options || (self.may_use(put.lease) && (!put.prev_kv || self.may(key, Permission::READ))))
    }

    fn may_use(&self, lease: i64) -> bool {
        let is_free =
            lease == 0 || !self.state.version.authorises_leases() || self.state.auth.is_root(self.envelope.user);
        is_free
            || self.state.keys.keys_of_lease(lease).iter().all(|key| self.may(KeyRange::single(key), Permission::WRITE))
    }

    /// Both branches are checked, whichever is taken.
    fn may_run(&self, txn: &Txn<'_>) -> bool {
        let version = self.state.version;
        txn.compares.iter().all(|compare| self.may(compare.range, Permission::READ))
            && txn.success.iter().chain(&txn.failure).all(|operation| match operation {
                Operation::Get(get) => self.is_stripped() || self.may(get.range, Permission::READ),
                Operation::Put(put) => self.may_put(put, version.authorises_txn_put_options()),
                Operation::Delete(delete) => {
                    self.may(delete.range, Permission::WRITE)
                        && (!delete.prev_kv || self.may(delete.range, Permission::READ))
                }
                Operation::Txn(nested) => !version.authorises_nested_txns() || self.may_run(nested),
            })
    }

    fn is_stripped(&self) -> bool {
        !self.is_awaited && self.state.version.strips_unawaited_reads()
    }

    fn execute(&mut self) -> Result<(), Refusal> {
        let (keys, leases) = (&self.state.keys, &self.state.leases);
        match &self.envelope.request {
            Request::Put(put) => self.put(put),
            Request::Delete(delete) => {
                self.delete(delete.range);
                Ok(())
            }
            Request::Txn(txn) => {
                self.effect.rows.reserve(txn.success.len());
                self.effect.succeeded = Some(self.txn(txn, true)?);
                Ok(())
            }
            Request::LeaseRevoke(lease) => {
                self.require_lease(*lease)?;
                keys.keys_of_lease(*lease).into_iter().for_each(|key| self.tombstone(key));
                Ok(())
            }
            Request::LeaseGrant(lease) => {
                refuse_if(!is_valid(lease) || leases.contains_key(&lease.id), Refusal::BadLease)
            }
            Request::Compact(revision) => {
                refuse_if(*revision <= keys.compacted() || *revision > keys.revision(), Refusal::Revision)
            }
            _ => Ok(()),
        }
    }

    fn require_lease(&mut self, lease: i64) -> Result<(), Refusal> {
        self.doubt_if(self.state.guessed.leases.contains(&lease), Doubt::Unknown);
        refuse_if(!self.state.leases.contains_key(&lease), Refusal::UnknownLease)
    }

    /// Compares see the state before the outermost transaction; operations see the writes before them.
    fn txn(&mut self, txn: &Txn<'a>, is_outermost: bool) -> Result<bool, Refusal> {
        let succeeded = txn.compares.iter().all(|compare| self.state.holds(compare));
        for operation in if succeeded { &txn.success } else { &txn.failure } {
            match operation {
                Operation::Put(put) => self.put(put)?,
                Operation::Delete(delete) => self.delete(delete.range),
                Operation::Txn(nested) => drop(self.txn(nested, false)?),
                Operation::Get(get) if get.revision != 0 => {
                    // Members disagree here: one without a waiting client drops the read before it can fail.
                    self.doubt_if(true, Doubt::Slight);
                    // Before the first compaction, etcd has -1 for its point.
                    let oldest = Some(self.state.keys.compacted()).filter(|point| *point > 0).unwrap_or(-1);
                    let is_readable = (oldest..=self.state.keys.revision()).contains(&get.revision);
                    refuse_if(!(is_readable || is_outermost && self.is_stripped()), Refusal::Revision)?;
                }
                Operation::Get(_) => {}
            }
        }
        Ok(succeeded)
    }

    fn next_revision(&self) -> Revision {
        Revision { main: self.state.keys.revision().saturating_add(1), sub: self.effect.rows.len() as i64 }
    }

    #[inline]
    fn put(&mut self, put: &Put<'a>) -> Result<(), Refusal> {
        if put.lease != 0 {
            self.require_lease(put.lease)?;
        }
        let before = self.state.keys.get_for_write(put.key, self.effect.rows.len());
        // etcd refuses two puts of one key before it logs them, so only a delete can have come between.
        let is_deleted = self.has_deleted
            && self.effect.rows.iter().rfind(|row| row.key == put.key).is_some_and(|row| row.tombstone);
        let old = before.filter(|_| !is_deleted);
        refuse_if((put.ignore_value || put.ignore_lease) && old.is_none(), Refusal::UnknownKey)?;
        let revision = self.next_revision();
        let old = old.unwrap_or(Row { create_revision: revision.main, ..Row::default() });
        self.effect.rows.push(Row {
            revision,
            tombstone: false,
            key: put.key,
            value: if put.ignore_value { old.value } else { put.value },
            create_revision: old.create_revision,
            mod_revision: revision.main,
            version: old.version.saturating_add(1),
            lease: if put.ignore_lease { old.lease } else { put.lease },
        });
        Ok(())
    }

    fn delete(&mut self, range: KeyRange<'_>) {
        let mut keys: std::collections::BTreeSet<&'a [u8]> = self.state.keys.range(range).map(|row| row.key).collect();
        for row in self.effect.rows.iter().filter(|row| range.contains(row.key)) {
            if row.tombstone {
                keys.remove(row.key)
            } else {
                keys.insert(row.key)
            };
        }
        keys.into_iter().for_each(|key| self.tombstone(key));
    }

    fn tombstone(&mut self, key: &'a [u8]) {
        self.has_deleted = true;
        self.effect.rows.push(Row::deletion(self.next_revision(), key));
    }
}
