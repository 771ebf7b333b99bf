//! Takes the backend that the evidence allows, and says where its rows come from.

use etcdfsck_check::words::count;
use etcdfsck_model::End;
use etcdfsck_model::replay::Cause;
use etcdfsck_model::salvage::{BaseOrigin, Evidence, OtherBackend, Salvaged};

use super::case::{Account, Case};
use super::draft::Draft;
use super::sources::Source;
use crate::loss::{Loss, LossKind};
use crate::shortfall::losses;
use crate::unconfirmed::Witnesses;

pub(super) fn from_evidence<'a>(
    case: &Case<'a>,
    mut evidence: Evidence<'a>,
    mut sources: Vec<Source<'a>>,
    mut others: Vec<OtherBackend<'a>>,
    account: &mut Account,
) -> Draft<'a> {
    let member = case.member;
    let mut salvaged = Salvaged::from(member, &evidence, &others, case.arena);
    while let Some(refuted) = salvaged.tally.refuted.pop_last() {
        others.remove(refuted);
        account.notes.push(format!(
            "{} is not used: its key versions differ from those that the WAL wrote.",
            sources.remove(refuted).name
        ));
        evidence = Evidence::gather(member, &others, case.arena);
        salvaged = Salvaged::from(member, &evidence, &others, case.arena);
    }
    tell_origins(&salvaged, &sources, account);
    account.losses.extend(losses(member, &evidence, &salvaged));
    if salvaged.open.outruns_log && case.end != End::Lost {
        let message = "The db's pages hold writes from after the last WAL entry, so the end of the WAL is missing. \
                       Those writes are kept. It is not possible to know how many more there were.";
        account.losses.push(Loss::new(LossKind::LogEnd, message));
    }
    let mut refused = salvaged.open.refused.clone();
    // After lost writes, guards fail for that reason, and their keys are named with it.
    refused.retain(|refused| refused.cause != Cause::Guard || account.losses.is_empty());
    let witnesses = Witnesses { member, rows: &evidence.history, others: &others };
    account.unproven.extend(witnesses.loss(&refused, &salvaged.state(member.version).keys));
    Draft::of_salvaged(&salvaged, member)
}

fn tell_origins(salvaged: &Salvaged<'_>, sources: &[Source<'_>], account: &mut Account) {
    let tally = &salvaged.tally;
    let mut origins = vec![
        (tally.from_tree, "the db's tree"),
        (tally.from_loose_pages, "pages that are not linked from the db's tree"),
        (tally.from_log, "the WAL"),
    ];
    origins.extend(tally.from_others.iter().map(|(number, rows)| (*rows, sources[*number].name.as_str())));
    for (rows, origin) in origins.into_iter().filter(|(rows, _)| *rows > 0) {
        account.steps.push(format!("Take {} from {origin}.", count(rows, "key version")));
    }
    if let BaseOrigin::Other(number) = salvaged.base.origin {
        account.steps.push(format!("Take leases, users and members from {}.", sources[number].name));
    }
    if salvaged.open.stand_in_leases > 0 {
        let leases = count(salvaged.open.stand_in_leases, "lease");
        account.steps.push(format!("Recreate {leases} that keys still use, with a TTL of one hour."));
    }
    account.used.extend(tally.tied.iter().map(|number| sources[*number].path.to_owned()));
}
