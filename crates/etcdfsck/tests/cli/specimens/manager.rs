//! Stands in for etcd-manager: starts real etcd on a volume with the release, token, name and peers that `state` gives.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use etcdfsck_format::Message;
use etcdfsck_source::config::Url;
use etcdfsck_source::manager::State;
use etcdfsck_testkit::{Member, Result, Series, Served, Server, isolated};

use super::listed;

const HOSTS: [&str; 3] =
    ["etcd-a.internal.demo.example", "etcd-b.internal.demo.example", "etcd-c.internal.demo.example"];

/// Runs a test where the specimens' hosts are on loopback, and nothing else can be reached.
pub fn on_their_hosts(test: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    if [Series::V3_2, Series::V3_5, Series::V3_6].iter().any(|series| !series.available()) {
        return Ok(());
    }
    isolated(&HOSTS, test)
}

pub fn state(volume: &Path) -> Result<State> {
    Ok(State::decode(&fs::read(volume.join("state"))?[..])?)
}

pub fn start(volumes: &[PathBuf]) -> Result<Vec<Server>> {
    let spawned = volumes.iter().map(|volume| member(volume)?.spawn()).collect::<Result<Vec<_>>>()?;
    spawned.into_iter().map(Server::ready).collect()
}

/// Every node serves these keys, with their revisions and leases, and the cluster takes a write.
pub fn assert_serves(volumes: &[PathBuf], expected: &[String]) -> Result<()> {
    let servers = start(volumes)?;
    for server in &servers {
        let served = Served::read(server.client())?;
        assert_eq!(listed(&served.keys), expected);
        for row in served.keys.iter().filter(|row| row.lease != 0) {
            assert!(server.client().time_to_live(row.lease)?.is_some(), "the lease of {row:?} is gone");
        }
    }
    servers[0].client().probe_write()
}

fn member(volume: &Path) -> Result<Member> {
    let state = state(volume)?;
    let cluster = state.cluster.context("`state` names no cluster")?;
    // A legacy volume has no `myid`.
    let name = fs::read_to_string(volume.join("myid")).unwrap_or("etcd-a".into());
    let own = cluster.nodes.iter().find(|node| node.name == name).context("`state` lacks this node")?;
    let series = Series::ALL.into_iter().find(|series| state.etcd_version.starts_with(series.name()));
    let mut member = Member::new(series.context("no such etcd")?, volume.join("data").join(&cluster.token))?;
    let url: Url = own.peer_urls[0].parse().map_err(anyhow::Error::msg)?;
    ensure!(own.tls_enabled == url.tls && !state.new_cluster && !state.quarantined, "{own:?}");

    let number = HOSTS.iter().position(|host| *host == url.host).context("no such host")? + 1;
    let peers: Vec<String> = cluster.nodes.iter().map(|node| format!("{}={}", node.name, node.peer_urls[0])).collect();
    (member.name, member.peer_url, member.initial_cluster) = (name, own.peer_urls[0].clone(), Some(peers.join(",")));
    member.flags = vec![
        format!("--listen-peer-urls={}", Url { host: format!("127.0.0.{number}"), ..url.clone() }),
        format!("--initial-cluster-token={}", cluster.token),
        "--initial-cluster-state=existing".into(),
        "--heartbeat-interval=50".into(),
        "--election-timeout=1000".into(),
    ];
    // The specimens have no private keys.
    member.flags.extend(url.tls.then(|| "--peer-auto-tls".to_owned()));
    Ok(member)
}
