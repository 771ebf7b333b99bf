//! New peer URLs and names. No entry, term or ID is invented, so each host can be edited alone.

use std::collections::BTreeMap;

use etcdfsck_check::words::shell_word;
use etcdfsck_format::Message;
use etcdfsck_format::raft::{ConfChange, EntryType};
use etcdfsck_format::schema::MemberRecord;
use etcdfsck_model::cluster::Membership;
use etcdfsck_source::config::Url;
use etcdfsck_source::manager::Volume;

use super::address::{AddressMap, Rename, map_client_urls, map_peer_urls};
use super::edit::label;
use super::reconfigure::find;
use super::rewrite::Rewrite;
use crate::plan::Plan;
use crate::refusal::Refusal;

pub(super) fn apply(
    rewrite: &mut Rewrite<'_>,
    maps: &[AddressMap],
    renames: &[Rename],
    plan: &mut Plan<'_>,
) -> Result<(), Refusal> {
    let before = rewrite.outcome();
    require_known_addresses(maps, &before)?;
    let names = new_names(renames, &before)?;
    let volume = Volume::around(&rewrite.member.files.root);
    if let Some(volume) = &volume {
        require_names_of_manager(volume, &names, &before, rewrite.log.identity.member_id)?;
    }
    let change = |record: &MemberRecord| MemberRecord {
        peer_urls: map_peer_urls(maps, &record.peer_urls),
        client_urls: map_client_urls(maps, &record.client_urls),
        name: names.get(&record.id).unwrap_or(&record.name).clone(),
        ..record.clone()
    };
    let wanted = Membership {
        members: before.members.iter().map(|(id, record)| (*id, change(record))).collect(),
        ..before.clone()
    };
    require_distinct(&wanted)?;

    rewrite.log.cluster.membership.members.values_mut().for_each(|record| *record = change(record));
    // Replayed as they are, these would bring the old URLs back.
    for entry in rewrite.log.entries.iter_mut().filter(|entry| entry.kind == EntryType::ConfChange) {
        let rewritten = || {
            let logged = ConfChange::decode(&*entry.data).ok()?;
            let old: MemberRecord = serde_json::from_slice(logged.context.as_ref()?).ok()?;
            let context = serde_json::to_vec(&Some(change(&old)).filter(|new| *new != old)?).ok();
            Some(ConfChange { context, ..logged }.encode_to_vec())
        };
        if let Some(data) = rewritten() {
            entry.data = data.into();
        }
    }
    let peers = |membership: &Membership| {
        Vec::from_iter(membership.members.values().map(|record| (record.id, record.peer_urls.clone())))
    };
    if peers(&rewrite.outcome()) != peers(&wanted) {
        return Err(Refusal::unsafe_for_cluster(
            "One of the new URLs recently belonged to another member, so a replay of the WAL would give a different \
             result.",
        )
        .instead("Choose another address."));
    }

    for (old, new) in before.members.values().zip(wanted.members.values()) {
        if old.peer_urls != new.peer_urls {
            plan.step(format!("Move {} from {} to {}.", label(old), old.peer_urls.join(","), new.peer_urls.join(",")));
        }
        if old.name != new.name {
            plan.step(format!("Rename {} to {}.", label(old), new.name));
        }
    }
    if wanted != before {
        if volume.is_some() {
            plan.note("Start etcd-manager as usual. It builds etcd's flags and certificates from `state`.");
        } else {
            advise(rewrite.log.identity.member_id, &before, &wanted, plan);
        }
        if wanted.members.len() > 1 {
            plan.note("Run this command on every member, with the same --map flags.");
        }
    }
    Ok(())
}

/// A map whose new address is there already was applied before.
fn require_known_addresses(maps: &[AddressMap], membership: &Membership) -> Result<(), Refusal> {
    let urls: Vec<&str> =
        membership.members.values().flat_map(|record| &record.peer_urls).map(String::as_str).collect();
    for map in maps {
        if maps.iter().any(|other| other.old == map.old && other.new != map.new) {
            return Err(Refusal::unrepairable(format!("{} is mapped to two addresses.", map.old)));
        }
        if !urls.iter().any(|url| map.old.matches(url) || map.new.matches(url)) {
            return Err(Refusal::unrepairable(format!(
                "No member has a peer URL at {}. The peer URLs are: {}.",
                map.old,
                urls.join(", ")
            )));
        }
    }
    Ok(())
}

fn new_names(renames: &[Rename], membership: &Membership) -> Result<BTreeMap<u64, String>, Refusal> {
    let resolve = |Rename { old, new }: &Rename| {
        let record = find(membership, old).or_else(|refusal| find(membership, new).map_err(|_| refusal))?;
        Ok((record.id, new.clone()))
    };
    renames.iter().map(resolve).collect()
}

/// etcd-manager starts no etcd unless `state` has a node of the name that it was given itself.
fn require_names_of_manager(
    volume: &Volume,
    names: &BTreeMap<u64, String>,
    before: &Membership,
    own_id: u64,
) -> Result<(), Refusal> {
    for (id, name) in names {
        let is_new = before.members.get(id).is_some_and(|record| record.name != *name);
        if is_new && !(*id == own_id && volume.node_name.as_ref() == Some(name)) {
            return Err(Refusal::unrepairable(
                "etcd-manager takes a node's name from its volume's tag or from `myid`, and would never start a member \
                 with a different name.",
            )
            .instead("Leave out --rename."));
        }
    }
    Ok(())
}

fn require_distinct(membership: &Membership) -> Result<(), Refusal> {
    let mut owners = BTreeMap::new();
    for record in membership.members.values() {
        for url in &record.peer_urls {
            // One port serves one scheme.
            let place = url.parse::<Url>().map_or_else(|_| url.clone(), |url| Url { tls: false, ..url }.to_string());
            if let Some(other) = owners.insert(place, record) {
                return Err(Refusal::unsafe_for_cluster(format!(
                    "{} and {} would both be at {url}.",
                    label(other),
                    label(record)
                )));
            }
        }
    }
    Ok(())
}

fn advise(own_id: u64, before: &Membership, after: &Membership, plan: &mut Plan<'_>) {
    let mut flags = Vec::new();
    if let Some((old, new)) = before.members.get(&own_id).zip(after.members.get(&own_id)) {
        if old.name != new.name {
            flags.push(format!("--name={}", new.name));
        }
        if old.peer_urls != new.peer_urls {
            flags.push(format!("--initial-advertise-peer-urls={}", new.peer_urls.join(",")));
            flags.push(format!("--listen-peer-urls={}", listen_urls(&new.peer_urls)));
        }
        if old.client_urls != new.client_urls {
            flags.push(format!("--advertise-client-urls={}", new.client_urls.join(",")));
        }
    }
    flags.push(initial_cluster(after));
    plan.note("Change these flags of this member, or their ETCD_ variables:");
    plan.notes.extend(flags.iter().map(|flag| format!("  {}", shell_word(flag.as_bytes()))));
    plan.note("If --listen-client-urls or --advertise-client-urls contains an old address, change it too.");
    if after.members.values().flat_map(|record| &record.peer_urls).any(|url| url.starts_with("https:")) {
        plan.note("The peer certificates must be valid for the new addresses.");
    }
}

/// etcd listens on addresses only, never on a name other than `localhost`.
fn listen_urls(advertised: &[String]) -> String {
    let listenable = |text: &String| match text.parse::<Url>() {
        Ok(url) if url.ip().is_none() && url.host != "localhost" => {
            Url { host: "0.0.0.0".to_owned(), ..url }.to_string()
        }
        _ => text.clone(),
    };
    advertised.iter().map(listenable).collect::<Vec<_>>().join(",")
}

pub(super) fn initial_cluster(membership: &Membership) -> String {
    let peers = membership.members.values().flat_map(|record| {
        let name = if record.name.is_empty() { format!("{:x}", record.id) } else { record.name.clone() };
        record.peer_urls.iter().map(move |url| format!("{name}={url}"))
    });
    format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(","))
}
