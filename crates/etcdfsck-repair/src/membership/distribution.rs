//! The files in which distributions keep their own copy of a member's name and URLs.

use std::fs;

use etcdfsck_format::Message;
use etcdfsck_model::Member;
use etcdfsck_model::cluster::Membership;
use etcdfsck_source::manager::{self, Node, StateFile, Volume};

use super::address::{AddressMap, map_client_urls, map_peer_urls};
use crate::layout::Place;
use crate::plan::Plan;

const K3S_NAME: &str = "name";
const K3S_TOMBSTONE: &str = "tombstone";

pub(super) fn update(
    member: &Member<'_>,
    before: &Membership,
    after: &Membership,
    maps: &[AddressMap],
    plan: &mut Plan<'_>,
) {
    update_manager_state(member, before, after, maps, plan);
    let (root, has) = (&member.files.root, |name| member.files.others.contains(&member.files.root.join(name)));
    let Some(own) = member.id().and_then(|id| after.members.get(&id)) else { return };
    if !(has(K3S_NAME) || root.ends_with("server/db/etcd")) {
        return;
    }
    let stored = root.join(K3S_NAME).is_file().then(|| fs::read(root.join(K3S_NAME)).ok()).flatten();
    if !own.name.is_empty() && stored.as_deref() != Some(own.name.as_bytes()) {
        plan.step(format!("Write {} into the `name` file, which k3s and RKE2 use to find their member.", own.name));
        plan.put_bytes(Place::Other(K3S_NAME.into()), own.name.clone().into_bytes());
    }
    if has(K3S_TOMBSTONE) && after.members.len() == 1 {
        plan.step("Remove the tombstone file, which would make k3s or RKE2 move this directory away.");
        plan.remove(Place::Other(K3S_TOMBSTONE.into()));
    }
}

/// etcd-manager builds etcd's flags from `state`, two levels above the data directory.
fn update_manager_state(
    member: &Member<'_>,
    before: &Membership,
    after: &Membership,
    maps: &[AddressMap],
    plan: &mut Plan<'_>,
) {
    let Some(Volume { root: volume, state: StateFile::Read(old), .. }) = Volume::around(&member.files.root) else {
        return;
    };
    let updated = |node: &Node| {
        let by_name = before.members.values().find(|record| record.name == node.name);
        let by_url =
            || before.members.values().find(|record| record.peer_urls.iter().any(|url| node.peer_urls.contains(url)));
        let mut node = Node {
            peer_urls: map_peer_urls(maps, &node.peer_urls),
            client_urls: map_client_urls(maps, &node.client_urls),
            quarantined_client_urls: map_client_urls(maps, &node.quarantined_client_urls),
            ..node.clone()
        };
        // The file lags behind the membership, so it may have nodes that etcd does not know.
        if let Some(old) = by_name.or_else(by_url) {
            let new = after.members.get(&old.id)?;
            if new.name != old.name {
                node.name = new.name.clone();
            }
            if new.peer_urls != old.peer_urls {
                node.peer_urls = new.peer_urls.clone();
                node.tls_enabled = new.peer_urls.iter().any(|url| url.starts_with("https:"));
            }
        }
        Some(node)
    };
    let mut new = old.clone();
    if let Some(cluster) = &mut new.cluster {
        cluster.nodes = cluster.nodes.iter().filter_map(updated).collect();
    }
    if new != old {
        plan.step("Update the nodes in etcd-manager's state file, which it uses to build etcd's flags.");
        plan.put_bytes(Place::Other(volume.join(manager::STATE)), new.encode_to_vec());
    }
}
