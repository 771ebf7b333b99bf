//! Has real etcd confirm what was read offline.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::case::Case;
use super::reading::Reading;
use super::report::some_of;
use crate::{Boot, Cluster, Member, Port, files};

/// Fails unless etcd starts on `dir`, serves what it should and takes a write.
pub fn confirm(case: &Case<'_>, dir: &Path, offline: &Reading, scratch: &Path) -> Result<()> {
    if case.life.members() > 1 {
        return confirm_in_cluster(case, dir, scratch);
    }
    let server = match Member::new(case.life.name.series, dir)?.boot()? {
        Boot::Starts(server) => server,
        Boot::Refuses(refusal) => bail!("etcd does not start: {}", refusal.line),
    };
    let wrong = Reading::live(server.client())?.differences(offline);
    ensure!(wrong.is_empty(), "etcd serves otherwise than `keys` says: {}", some_of(&wrong));
    server.client().probe_write()
}

/// With its unharmed peers the member catches up, so all three have to serve every acknowledged write.
fn confirm_in_cluster(case: &Case<'_>, dir: &Path, scratch: &Path) -> Result<()> {
    // The members dial the addresses that they had. Claiming them in order keeps two cases from blocking each other.
    let ports = &case.life.notes.peer_ports;
    let mut in_order = ports.clone();
    in_order.sort_unstable();
    let _claimed = in_order.into_iter().map(Port::claim).collect::<Result<Vec<_>>>()?;

    let mut cluster = Cluster::new(case.life.name.series, &scratch.join("cluster"), ports.len(), &[])?;
    for (member, port) in cluster.members.iter_mut().zip(ports) {
        member.peer_url = format!("http://127.0.0.1:{port}");
        member.initial_cluster = None;
    }
    cluster.members[case.member].data_dir = dir.to_owned();
    for peer in case.peers() {
        files::sparse_copy(&case.life.frozen(case.moment, peer), &cluster.members[peer].data_dir)?;
    }
    cluster.start_all()?;
    cluster.settle()?;

    let acknowledged = Reading::expected(&case.life.history, case.life.notes.moments[case.moment]);
    let peers_serve = Reading::live(cluster.client((case.member + 1) % ports.len()))?;
    for member in 0..ports.len() {
        let wrong = Reading::live(cluster.client(member))?.differences(&peers_serve);
        ensure!(wrong.is_empty(), "member {member} diverges: {}", some_of(&wrong));
    }
    // A write that only the damaged member and one peer had is gone if the other two elect the peer without it.
    let wrong = peers_serve.differences(&acknowledged);
    ensure!(wrong.is_empty() || case.has_harmed_log(), "the cluster has lost {}", some_of(&wrong));
    cluster.client(case.member).probe_write()
}
