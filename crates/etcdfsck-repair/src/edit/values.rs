//! The values that an edit puts, and their leases.

use etcdfsck_check::view::View;
use etcdfsck_check::words::quote;
use etcdfsck_check::{Key, Source};
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_kube::{Encoding, verify};
use etcdfsck_model::backend::Arena;
use etcdfsck_model::replay::{Keyspace, State};

use super::change::{Edit, Put};
use crate::refusal::Refusal;

/// etcd advises against any `--max-request-bytes` above this.
pub const LARGEST_VALUE: u64 = 10 << 20;

/// The puts that change something in `state`. The values are `given`, or else those of the `donors`.
pub(super) fn find(
    edit: &Edit,
    given: Option<&[u8]>,
    donors: &[&Source<'_>],
    state: &State<'_>,
    notes: &mut Vec<String>,
) -> Result<Vec<Put>, Refusal> {
    let mut puts = Vec::new();
    for key in &edit.put {
        let (name, present) = (quote(&key.0), state.keys.get(&key.0).filter(|_| !edit.deletes(&key.0)));
        let present_lease = present.map_or(0, |row| row.lease);
        let mut put = match given {
            Some(value) => Put { key: key.clone(), value: value.to_vec(), lease: present_lease },
            None => take_from(donors, key)?,
        };
        require_readable(&put, &state.keys)?;

        let should_expire = put.lease != 0 || state.keys.kubernetes_prefixes().needs_lease(&key.0);
        if put.lease != 0 && !state.leases.contains_key(&put.lease) {
            put.lease = if state.leases.contains_key(&present_lease) { present_lease } else { 0 };
        }
        if present.is_some_and(|row| row.value == put.value && row.lease == put.lease) {
            notes.push(format!("The key {name} has this value already."));
            continue;
        }
        if should_expire && put.lease == 0 {
            notes.push(format!("The key {name} had a lease. That lease is gone, so the key will never expire."));
        }
        puts.push(put);
    }
    Ok(puts)
}

fn take_from(donors: &[&Source<'_>], key: &Key) -> Result<Put, Refusal> {
    let name = quote(&key.0);
    let mut found: Option<(Put, &Source<'_>)> = None;
    for donor in donors {
        let Some(put) = read(donor, key)? else { continue };
        match &found {
            None => found = Some((put, donor)),
            Some((first, _)) if first.value == put.value => {}
            Some((_, other)) => {
                let reason = format!("{} and {} have different values for {name}.", other.name(), donor.name());
                return Err(
                    Refusal::unrepairable(reason).instead("Give --from only the copy that has the right value.")
                );
            }
        }
    }
    found.map(|(put, _)| put).ok_or_else(|| {
        let reason = match donors {
            [] => format!("Every --from is a member of this cluster, so none has another value for {name}."),
            [only] => format!("{} has no key {name}.", only.name()),
            _ => format!("None of the copies has the key {name}."),
        };
        Refusal::unrepairable(reason)
            .instead("Give --from a backup or an earlier copy that has it.")
            .instead("Or find a version with `etcdfsck history`, save it with `etcdfsck get`, and pass --value-file.")
    })
}

/// What `get` prints, unless it would also say that damage leaves this in doubt.
fn read(donor: &Source<'_>, key: &Key) -> Result<Option<Put>, Refusal> {
    let untrusted = |why: &str| {
        let reason = format!("{} cannot be trusted for {}: {why}.", donor.name(), quote(&key.0));
        Refusal::unrepairable(reason)
            .instead("Use another copy.")
            .instead("To use this value anyway, save it with `etcdfsck get`, and pass --value-file.")
    };
    if let Some(fault) = donor.diagnosis.failed_checksum() {
        return Err(untrusted(&fault.message));
    }
    let arena = Arena::default();
    let salvaged = donor.diagnosis.salvage(&arena);
    let view = View::of(&donor.diagnosis, salvaged.as_ref(), KeyRange::single(&key.0));
    let Some(row) = view.state.keys.get(&key.0) else { return Ok(None) };
    match view.missing(row.mod_revision..=view.state.keys.revision()).first() {
        Some(doubt) => Err(untrusted(doubt)),
        None => Ok(Some(Put { key: key.clone(), value: row.value.to_vec(), lease: row.lease })),
    }
}

/// One object that the API server cannot read fails every list of its resource.
fn require_readable(put: &Put, keys: &Keyspace<'_>) -> Result<(), Refusal> {
    // Under `--etcd-prefix=/`, a key may as well be another program's.
    let is_object = keys
        .kubernetes_prefixes()
        .parse(&put.key.0)
        .is_some_and(|object| !object.prefix.is_empty() && keys.has_cluster_under(object.prefix.as_bytes()));
    let why = match verify(&put.value) {
        Ok(Encoding::Other) if is_object => "it is not protobuf, JSON or CBOR, and it is not encrypted".to_owned(),
        Err(malformed) if is_object => malformed.to_string(),
        _ => return Ok(()),
    };
    Err(Refusal::unrepairable(format!("The API server could not read this value of {}: {why}.", quote(&put.key.0)))
        .instead("Use the stored bytes, as `etcdfsck get` writes them to a file, or the object as JSON.")
        .instead("Or delete the key, and apply the manifest with kubectl once the cluster runs."))
}
