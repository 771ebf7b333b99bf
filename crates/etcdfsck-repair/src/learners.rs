//! The learners of a sole voter whose repair loses data. etcd would promote one although it holds other data.

use etcdfsck_model::Member;

use crate::membership::label;
use crate::plan::{Plan, Voters};

pub(crate) fn warn(member: &Member<'_>, plan: &mut Plan<'_>) {
    if plan.voters != Voters::Sole || plan.losses.is_empty() || plan.refusal.is_some() {
        return;
    }
    // A learner whose entry is not yet known to be committed may be running already.
    let cluster = member.advance(member.cluster.clone(), member.log.last_index());
    for learner in cluster.membership.members.values().filter(|record| record.is_learner) {
        plan.note(format!(
            "The learner {} has the data from before this repair, so it may have what is lost here. Copy its directory \
             before either member starts, and try that copy with --from. After a loss, do not promote the learner as \
             it is. Remove it with etcdctl, empty its directory, and add it again.",
            label(learner)
        ));
    }
}
