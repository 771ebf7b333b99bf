//! Members on which a careless algorithm is quadratic, although etcd's own work is not.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use etcd_client::{Client, Compare, CompareOp, DeleteOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp};
use etcdfsck_testkit::{Member, files};

use crate::clients;
use crate::inputs::{Inputs, remove};

const WRITERS: u64 = 8;
const COMPACTION_INTERVAL: u64 = 200;
/// Every shape has this key, and all its others under the prefix.
pub const KEY: &str = "/s/key";
pub const PREFIX: &str = "/s/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Puts a new key, and deletes the prefix.
    Queue,
    /// Puts a new key if its prefix is empty, and deletes it.
    RangeCompares,
    /// Grants, uses and revokes the same few lease IDs.
    ReusedLease,
    /// Each key has a lease of its own, which stays.
    ManyLeases,
    /// Deletes another range each time, and leaves a key beside it.
    ManyRanges,
    /// Seven keys a round, and one delete of them all.
    MassDelete,
    /// Guarded writes to one key, never compacted.
    HotKey,
    /// A leftover file for every five rounds.
    Strays,
    /// A `.snap` file for every ten rounds or so.
    Snaps,
}

/// Whether the log reaches back to an empty store. If not, its entries have to be matched to rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Birth {
    Empty,
    Restored,
}

impl Shape {
    pub fn write(self, inputs: &Inputs, birth: Birth, rounds: u64) -> Result<PathBuf> {
        inputs.cached(&format!("{self:?}-{birth:?}-{rounds}"), |dir| {
            let mut member = inputs.member(dir)?.flag("--snapshot-count=100000");
            if self == Self::Snaps {
                member = member.flag("--snapshot-count=1").flag("--max-snapshots=0");
            }
            if birth == Birth::Restored {
                restore_anew(&member, &inputs.output("birth"))?;
            }
            let server = member.start()?;
            server.client().put(KEY, "first")?;
            let writers = if self == Self::Snaps { 1 } else { WRITERS };
            let rounds = if matches!(self, Self::Strays | Self::Snaps) { rounds / 5 } else { rounds };
            clients::run(&server, writers, |writer, mut client| async move {
                for round in (writer..rounds).step_by(writers as usize) {
                    self.play(&mut client, round).await?;
                }
                Ok(())
            })?;
            if self == Self::MassDelete {
                server.client().delete_range("/s/d/", "/s/d0")?;
            }
            server.client().put(KEY, "last")?;
            server.stop()?;
            for number in (0..rounds).filter(|_| self == Self::Strays) {
                fs::write(files::db(dir).with_file_name(format!("tmp{number}")), "x")?;
            }
            Ok(())
        })
    }

    async fn play(self, client: &mut Client, round: u64) -> Result<()> {
        let (key, value) = (format!("/s/q/{round:08}"), format!("the value of round {round}"));
        let prefix = || Some(DeleteOptions::new().with_prefix());
        let leased = |id| Some(PutOptions::new().with_lease(id));
        match self {
            Self::Queue => {
                client.put(key, value, None).await?;
                client.delete("/s/q/", prefix()).await?;
            }
            Self::RangeCompares => {
                let is_empty = Compare::version("/s/q/", CompareOp::Less, 2).with_prefix();
                client.txn(Txn::new().when([is_empty]).and_then([TxnOp::put(&*key, value, None)])).await?;
                client.delete(key, None).await?;
            }
            Self::ReusedLease => {
                let id = (round % WRITERS) as i64 + 1;
                client.lease_grant(3600, Some(LeaseGrantOptions::new().with_id(id))).await?;
                client.put(key, value, leased(id)).await?;
                client.lease_revoke(id).await?;
            }
            Self::ManyLeases => {
                let id = client.lease_grant(1 << 20, None).await?.id();
                client.put(key, value, leased(id)).await?;
            }
            Self::ManyRanges => {
                let puts = ["kept", "gone/a"].map(|name| TxnOp::put(format!("{key}/{name}"), &*value, None));
                client.txn(Txn::new().and_then(puts)).await?;
                client.delete(format!("{key}/gone/"), prefix()).await?;
            }
            Self::MassDelete => {
                let puts = (0..7).map(|number| TxnOp::put(format!("/s/d/{round}/{number}"), "v", None));
                client.txn(Txn::new().and_then(Vec::from_iter(puts))).await?;
            }
            Self::HotKey => {
                let exists = Compare::mod_revision(KEY, CompareOp::Greater, 0);
                client.txn(Txn::new().when([exists]).and_then([TxnOp::put(KEY, value, None)])).await?;
            }
            Self::Strays | Self::Snaps => _ = client.put(key, value, None).await?,
        }
        let is_compacted = matches!(self, Self::Queue | Self::RangeCompares | Self::ManyRanges);
        if is_compacted && round.is_multiple_of(COMPACTION_INTERVAL) {
            let revision = client.put(KEY, round.to_string(), None).await?.header().map_or(0, |it| it.revision());
            client.compact(revision, None).await?;
        }
        Ok(())
    }
}

fn restore_anew(member: &Member, backup: &Path) -> Result<()> {
    let server = member.start()?;
    server.client().put("/s/older", "than the log")?;
    server.client().save_backup(backup)?;
    server.stop()?;
    remove(&member.data_dir)?;
    member.restore(backup, &[])?;
    remove(backup)
}
