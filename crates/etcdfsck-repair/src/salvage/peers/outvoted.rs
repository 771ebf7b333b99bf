//! A member whose own files are sound, and whose running peers agree on something else.

use etcdfsck_check::cluster::{Divergence, Support, divergences};
use etcdfsck_check::{Ruling, Source};
use etcdfsck_model::{Member, Survivors};

use super::consultation::{Consultation, OWN};
use crate::loss::{Loss, LossKind, LostKey};
use crate::plan::Plan;
use crate::salvage::case::Case;

/// Takes the backend of one of them, as if a leader had sent it. `None` if `alone`, which mends single rows, stands.
pub(super) fn plan<'a>(case: &Case<'a>, alone: &mut Plan<'a>) -> Option<Plan<'a>> {
    let (member, diagnosis) = (case.member, case.diagnosis);
    let running = Vec::from_iter(diagnosis.sources.iter().filter(|source| is_running_peer(source, member)));
    if running.len() < 2 || alone.refusal.is_some() || !diagnosis.has_sound_backend() {
        return None;
    }
    // The others may have committed something else in place of its tail.
    let all = std::iter::once(member).chain(running.iter().map(|source| source.member())).collect();
    let mut found = divergences(&Survivors { last: member.committed(), ..Survivors::new(all) });
    let is_alone_against_all = |it: &Divergence| it.sides[0] == [OWN] && it.sides[1].len() == running.len();
    let divergence = found.pop().filter(|divergence| found.is_empty() && is_alone_against_all(divergence))?;

    let has_forked = diagnosis.disputes.iter().any(|dispute| dispute.ruling == Ruling::Forked);
    if !alone.changes.is_empty() && !has_forked && divergence.difference.records.is_empty() {
        return None;
    }
    if divergence.right == Some((0, Support::Log)) && diagnosis.disputes.is_empty() {
        alone.note(
            "The running members differ from this member, and this member's WAL confirms its data. Stop them all, and \
             run `etcdfsck compare`.",
        );
        return None;
    }
    // Endpoints send no log, so nothing shows that their cluster was not restored from an earlier backup.
    let loss = divergence.difference.first_revision.map(|revision| {
        let message = format!(
            "All data that only this member has, from revision {revision} on, is lost. Its running peers agree with \
             each other, but without their WALs nothing else shows that they are right."
        );
        let keys = divergence.difference.keys.iter().map(|key| LostKey::new(key, None));
        Loss::new(LossKind::DisputedKeys, message).with_keys(keys)
    });
    let mut consultation = Consultation::new(case, Vec::new(), Survivors::new(vec![member]))?;
    consultation.divergences = vec![Divergence { right: Some((1, Support::Majority)), ..divergence }];
    let mut plan = consultation.plan(running).ok()?;
    plan.losses.extend(loss);
    Some(plan)
}

/// One that is sound, of this cluster, and at least as far as `member`.
fn is_running_peer(source: &Source<'_>, member: &Member<'_>) -> bool {
    let (peer, log) = (source.member(), &member.log);
    let Some((endpoint, own)) = peer.files.endpoint.as_ref().zip(log.identity) else { return false };
    let records = &peer.backend.records;
    endpoint.cluster_id == own.cluster_id
        && endpoint.member_id != own.member_id
        && endpoint.members.iter().any(|record| record.id == own.member_id)
        && source.diagnosis.damage().is_none()
        && records.consistent_index >= member.committed()
        && records.term.is_none_or(|term| Some(term) >= log.term_at(member.committed()))
}
