//! The volumes of etcd-manager.

use std::fs;
use std::path::{Path, PathBuf};

use etcdfsck_format::Message;
use etcdfsck_format::schema::bucket;
use etcdfsck_source::manager::{Cluster, Node, State};
use etcdfsck_testkit::damage::{Bucket, edit_bucket};
use etcdfsck_testkit::fixtures::{self, Fixture};
use etcdfsck_testkit::{Result, files};

use super::inputs::{Identity, SERIES};
use super::{Row, assert_no_findings, row};
use crate::run::Run;
use crate::specimens::Specimen;
use crate::{etcdfsck_json, forge};

const TOKEN: &str = "token";

pub const ROWS: &[Row] = &[
    row("manager-state", || check_volume_after(|volume| Ok(fs::write(volume.root.join("state"), "")?))),
    row("manager-disagrees", || check_volume_after(move_the_member_in_the_state_alone)),
    row("manager-unfinished", || check_volume_after(quarantine)),
    row("manager-v2", member_with_v2_keys_alone),
    row("manager-leftover", || check_volume_after(|volume| volume.retire_a_copy().map(drop))),
    row("manager-legacy", || Ok(etcdfsck_json!("check", Specimen::unpack("manager-legacy")?.volume()))),
    row("manager-spec", || {
        let specimen = Specimen::unpack("manager-quarantined")?;
        Ok(etcdfsck_json!("check", specimen.volume(), "--from", specimen.store()))
    }),
    row("backup-partial-copy", || {
        Ok(etcdfsck_json!("audit", Specimen::unpack("manager-half-copied-compacted")?.store()))
    }),
    row("manager-loss", || check_volume_after(write_to_the_retired_copy)),
];

/// A volume with a sole voter, whose `state` agrees with it.
struct Volume {
    root: PathBuf,
    live: PathBuf,
    member: Identity,
}

impl Volume {
    fn around(data_dir: &Path, root: PathBuf) -> Result<Self> {
        let volume = Self { live: root.join("data").join(TOKEN), root, member: Identity::of(data_dir)? };
        files::sparse_copy(data_dir, &volume.live)?;
        volume.write_state(&volume.state(&volume.member.peer_url))?;
        Ok(volume)
    }

    fn state(&self, peer_url: &str) -> State {
        let node = Node { name: self.member.name.clone(), peer_urls: vec![peer_url.into()], ..Node::default() };
        let cluster = Cluster { token: TOKEN.into(), nodes: vec![node], ..Cluster::default() };
        State { cluster: Some(cluster), etcd_version: "3.5.16".into(), ..State::default() }
    }

    fn write_state(&self, state: &State) -> Result<()> {
        Ok(fs::write(self.root.join("state"), state.encode_to_vec())?)
    }

    fn retire_a_copy(&self) -> Result<PathBuf> {
        let retired = self.root.join("data-trashcan").join(TOKEN);
        files::sparse_copy(&self.live, &retired)?;
        Ok(retired)
    }
}

fn check_volume_after(change: fn(&Volume) -> Result<()>) -> Result<Run> {
    let fixture = Fixture::whole_log(SERIES)?;
    let volume = Volume::around(&fixture.data_dir, fixture.beside("volume"))?;
    change(&volume)?;
    Ok(etcdfsck_json!("check", volume.root))
}

fn move_the_member_in_the_state_alone(volume: &Volume) -> Result<()> {
    volume.write_state(&volume.state("http://127.0.0.2:2380"))
}

fn quarantine(volume: &Volume) -> Result<()> {
    volume.write_state(&State { quarantined: true, ..volume.state(&volume.member.peer_url) })
}

fn member_with_v2_keys_alone() -> Result<Run> {
    let (member, parent) = (fixtures::unpack("corpus/v34-v2-auth.tar.xz")?, files::scratch()?);
    edit_bucket(&files::db(member.path()), bucket::KEY, Bucket::clear)?;
    let volume = Volume::around(member.path(), parent.path().join("volume"))?;
    Ok(etcdfsck_json!("check", volume.root))
}

fn write_to_the_retired_copy(volume: &Volume) -> Result<()> {
    forge::commit_put(&volume.retire_a_copy()?, "/only-here", "value")
}

#[test]
fn an_unchanged_volume_raises_nothing() -> Result<()> {
    assert_no_findings(&check_volume_after(|_| Ok(()))?);
    Ok(())
}
