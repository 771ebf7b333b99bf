//! The last copy is never a dead end: what a damaged backup or lone `db` still holds can be restored, with consent.

use etcdfsck_model::Member;
use etcdfsck_model::backend::Arena;
use etcdfsck_model::salvage::{Evidence, Salvaged};

use super::Order;
use super::words::refuse;
use crate::error::{Error, Result};
use crate::key_counts::KeyCounts;
use crate::loss::{Loss, LossKind};
use crate::plan::Plan;
use crate::refusal::{Refusal, RefusalKind};
use crate::shortfall;

/// The losses go into `account`, also where they are refused.
pub(super) fn salvage<'a>(
    order: &Order<'_>,
    backup: &'a Member<'a>,
    damage: &str,
    arena: &'a Arena,
    account: &mut Plan<'_>,
) -> Result<Salvaged<'a>> {
    const ANOTHER: &str = "Use another backup. `etcdfsck audit` names the best one in a store.";
    if order.replay.is_some() || order.revision.is_some() || order.time.is_some() {
        let reason = format!("{damage} It can be recovered only as a whole, without --replay, --rev or --at.");
        return Err(refuse(reason));
    }
    let evidence = Evidence::gather(backup, &[], arena);
    let salvaged = Salvaged::from(backup, &evidence, &[], arena);
    let keys = salvaged.state(backup.version).keys;
    if keys.count() == 0 {
        return Err(Error::Refused(Refusal::unrepairable(damage).instead(ANOTHER)));
    }
    account.losses = shortfall::losses(backup, &evidence, &salvaged);
    let message = "No checksum confirms that the file is intact, so there may be undetected damage inside a value.";
    account.losses.push(Loss::new(LossKind::Unproven, message));
    account.key_counts = Some(KeyCounts::of(&backup.served().keys, &keys, &account.losses));
    if !order.accept_loss {
        let refusal = Refusal::new(RefusalKind::NeedsAcceptLoss, damage).instead(ANOTHER);
        return Err(Error::Refused(
            refusal.instead("If this is the last copy, add --accept-loss to restore what it still holds."),
        ));
    }
    account.step(format!("Recovered the data from {}, which is damaged.", order.backup.display()));
    Ok(salvaged)
}
