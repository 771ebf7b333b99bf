//! `member`: lists or rewrites the membership.

mod edit;
mod list;

use super::Exit;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum MemberCommand {
    /// Show every copy of the membership, and which one etcd trusts
    List(list::Args),
    /// Change the peer URLs or names of members. Run it on each host with the same arguments
    Readdress(edit::Readdress),
    /// Remove members that are permanently gone
    Remove(edit::Remove),
    /// Promote a learner to a voting member
    Promote(edit::Promote),
    /// Make this member the only member of a new cluster
    Solo(edit::Solo),
    /// Fix zombie members and stale learner flags in the db, before an upgrade to 3.6
    Reconcile(edit::Common),
}

impl MemberCommand {
    pub fn run(&self, out: &mut Output) -> anyhow::Result<Exit> {
        match self {
            Self::List(args) => list::run(args, out),
            Self::Readdress(args) => edit::readdress(args, out),
            Self::Remove(args) => edit::remove(args, out),
            Self::Promote(args) => edit::promote(args, out),
            Self::Solo(args) => edit::solo(args, out),
            Self::Reconcile(args) => edit::reconcile(args, out),
        }
    }
}
