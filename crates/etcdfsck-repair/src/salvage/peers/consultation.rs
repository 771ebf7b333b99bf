//! A voter under repair, beside its peers.

use etcdfsck_check::cluster::{Divergence, divergences};
use etcdfsck_check::{Rows, Source};
use etcdfsck_format::raft::Identity;
use etcdfsck_model::{Member, Sequel, Survivors};

use crate::salvage::case::Case;

/// The member under repair is the first of the survivors.
pub(super) const OWN: usize = 0;

pub(super) struct Consultation<'c, 'a> {
    pub case: &'c Case<'a>,
    /// The survivors after the first, in their order.
    pub peers: Vec<&'a Source<'a>>,
    pub survivors: Survivors<'a>,
    pub identity: Identity,
    pub divergences: Vec<Divergence>,
}

impl<'c, 'a> Consultation<'c, 'a> {
    /// `None` if nothing says which member this is.
    pub fn new(case: &'c Case<'a>, peers: Vec<&'a Source<'a>>, survivors: Survivors<'a>) -> Option<Self> {
        let identity = case.member.log.identity.or_else(|| missing_identity(&survivors))?;
        Some(Self { case, peers, divergences: divergences(&survivors), survivors, identity })
    }

    pub fn own_divergence(&self) -> Option<&Divergence> {
        self.divergences.iter().find(|divergence| divergence.suspects(OWN))
    }

    pub fn is_wrong(&self, position: usize) -> bool {
        self.divergences.iter().any(|divergence| divergence.convicts(position))
    }

    /// The voters whose directories are not here.
    pub fn absent_voters(&self) -> usize {
        let is_here = |id: u64| {
            id == self.identity.member_id || self.survivors.members.iter().any(|member| member.id() == Some(id))
        };
        self.survivors.membership_at(self.survivors.last).voters().filter(|id| !is_here(*id)).count()
    }
}

/// Only the log says whose directory this is, unless the directories of all the others are here.
fn missing_identity(survivors: &Survivors<'_>) -> Option<Identity> {
    let cluster_id = survivors.members.iter().find_map(|member| member.log.identity)?.cluster_id;
    let membership = survivors.membership_at(survivors.last);
    let absent =
        membership.members.keys().filter(|id| survivors.members.iter().all(|member| member.id() != Some(**id)));
    let [member_id] = absent.copied().collect::<Vec<_>>()[..] else { return None };
    Some(Identity { member_id, cluster_id })
}

/// Whether `source` is a backup of this cluster from after the end of the member's log. A voter can go on from such a
/// one, as it does from the snapshot that a leader sends.
pub(super) fn is_later_backup(source: &Source<'_>, member: &Member<'_>) -> bool {
    let (backend, log) = (&source.member().backend, &member.log);
    let is_of_this_member = member.id().is_some_and(|id| backend.records.membership.members.contains_key(&id));
    source.member().id().is_none()
        && matches!(source.rows, Rows::Related | Rows::Unproven)
        && source.overlap.differing == 0
        && source.diagnosis.damage().is_none()
        && is_of_this_member
        && backend.records.consistent_index > log.last_index()
        && backend.records.term.is_none_or(|term| Some(term) >= log.term_at(log.last_index()))
        && member.sequel_in(source.member()) != Sequel::Doubtful
}

/// Whether a later backup is surely of this member's history. A running peer speaks for the cluster that it will join.
pub(super) fn is_proven_sequel(source: &Source<'_>, member: &Member<'_>) -> bool {
    let running = source.member().files.endpoint.as_ref().zip(member.log.identity);
    running.is_some_and(|(endpoint, identity)| endpoint.cluster_id == identity.cluster_id)
        || member.sequel_in(source.member()) == Sequel::Shown
}
