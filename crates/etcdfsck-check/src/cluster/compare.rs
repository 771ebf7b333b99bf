//! `compare`: where each member stands, whether they agree, and which one to rebuild from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use etcdfsck_format::raft::EntryType;
use etcdfsck_model::{Coverage, Member, Survivors, Tie};
use schemars::JsonSchema;
use serde::Serialize;

use super::divergence::can_catch_up;
use super::{Divergence, Support, divergences, fingerprint};
use crate::advice::fit_to_target;
use crate::catalogue::{Remedy, Tool, cluster as codes};
use crate::words::{count, quote, shown_path, span};
use crate::{Diagnosis, Finding, Hex, Report, Restart, passes};

/// Of the keys that differ; the comparison itself has them all.
const KEYS_IN_A_FINDING: usize = 100;
const KEYS_IN_A_SENTENCE: usize = 5;

/// Members are named by their position among those compared.
#[derive(Default)]
pub struct Comparison {
    pub standings: Vec<Standing>,
    /// Each member's own, with what the comparison adds.
    pub reports: Vec<Report>,
    /// The member to rebuild from and why; none while it is unclear which cluster or history is meant.
    pub best: Option<(usize, String)>,
    /// Of the cluster that most of them belong to.
    pub coverage: Option<Coverage>,
    pub divergences: Vec<Divergence>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Standing {
    /// The member's name.
    pub name: Option<String>,
    /// The member's ID.
    pub member_id: Option<Hex>,
    /// The ID of its cluster.
    pub cluster_id: Option<Hex>,
    /// Whether it is a learner, which has no vote.
    pub learner: bool,
    /// Its newest raft term.
    pub term: u64,
    /// The last entry that its db has applied.
    pub consistent_index: u64,
    /// The last entry that it knows to be committed.
    pub commit_index: u64,
    /// Its last entry.
    pub last_index: u64,
    /// The term of that entry.
    pub last_term: u64,
    /// Its revision.
    pub revision: i64,
    /// The revision up to which it is compacted.
    pub compact_revision: i64,
}

impl Standing {
    fn of(Diagnosis { member, report, .. }: &Diagnosis<'_>) -> Self {
        let (log, records, summary) = (&member.log, &member.backend.records, report.member.as_ref());
        let own = member.id().and_then(|id| member.membership().members.remove(&id));
        Self {
            learner: own.is_some_and(|own| own.is_learner),
            name: summary.and_then(|summary| summary.name.clone()),
            member_id: summary.map(|summary| summary.id),
            cluster_id: summary.map(|summary| summary.cluster_id),
            term: log.state.term,
            consistent_index: records.consistent_index,
            commit_index: member.committed(),
            last_index: log.last_index(),
            last_term: log.term_at(log.last_index()).unwrap_or(0),
            revision: member.backend.revision(),
            compact_revision: records.compacted(),
        }
    }
}

pub fn compare<'a>(contenders: &'a [Diagnosis<'a>]) -> Comparison {
    let mut comparison = Comparison {
        standings: contenders.iter().map(Standing::of).collect(),
        reports: contenders.iter().map(|diagnosis| diagnosis.report.clone()).collect(),
        ..Comparison::default()
    };
    let clusters = by_cluster(&comparison.standings);
    let is_tied = matches!(&clusters[..], [first, second, ..] if first.len() == second.len());
    for (rank, positions) in clusters.iter().enumerate() {
        let members = positions.iter().map(|position| &contenders[*position].member).collect();
        let mut group =
            Group { contenders, positions, survivors: Survivors::new(members), comparison: &mut comparison };
        let is_meant = rank == 0 && !is_tied;
        if let Some(other) = clusters.get(usize::from(rank == 0)).and_then(|other| other.first()).filter(|_| !is_meant)
        {
            group.report_other_cluster(*other);
        }
        group.examine(is_meant);
    }
    comparison
}

/// Largest first. A backend without a log names no cluster, and joins the largest.
fn by_cluster(standings: &[Standing]) -> Vec<Vec<usize>> {
    let mut by_id = BTreeMap::<_, Vec<usize>>::new();
    for (position, standing) in standings.iter().enumerate() {
        by_id.entry(standing.cluster_id).or_default().push(position);
    }
    let nameless = by_id.remove(&None).unwrap_or_default();
    let mut clusters: Vec<_> = by_id.into_values().collect();
    clusters.sort_by_key(|positions| Reverse(positions.len()));
    match clusters.first_mut() {
        Some(largest) => largest.extend(nameless),
        None => clusters.push(nameless),
    }
    clusters
}

/// For each pair. A backup is only a witness for its rows, so it is tied to none.
fn ties(members: &[&Member<'_>]) -> Vec<Vec<Tie>> {
    let mut ties = vec![vec![Tie::Unproven; members.len()]; members.len()];
    for (first, one) in members.iter().enumerate() {
        for (second, other) in members.iter().enumerate().take(first) {
            if one.id().is_some() && other.id().is_some() {
                let tie = one.tie_to(other);
                (ties[first][second], ties[second][first]) = (tie, tie);
            }
        }
    }
    ties
}

/// Whether there is no revision at which `member` and all of `others` can be read.
pub(super) fn is_outrun(member: &Member<'_>, others: &[&Member<'_>]) -> bool {
    let is_ahead = |other: &&Member<'_>| other.backend.records.compacted() > member.backend.revision();
    others.iter().filter(|other| other.backend.is_whole()).any(is_ahead)
}

/// Directly, or through a third.
fn is_tied(ties: &[Vec<Tie>], one: usize, other: usize) -> bool {
    let is_shown = |from: usize, to: usize| from == to || ties[from][to] == Tie::Shown;
    (0..ties.len()).any(|third| is_shown(one, third) && is_shown(third, other))
}

/// The members of one cluster, named by their position among its survivors.
struct Group<'g, 'a> {
    contenders: &'a [Diagnosis<'a>],
    positions: &'g [usize],
    survivors: Survivors<'a>,
    comparison: &'g mut Comparison,
}

impl Group<'_, '_> {
    fn examine(&mut self, is_meant: bool) {
        self.report_repeats();
        if let Some(fork) = self.survivors.log.fork() {
            for (own, other) in [(fork.logs[0], fork.logs[1]), (fork.logs[1], fork.logs[0])] {
                let message = format!("Its entry {} differs from that entry on {}", fork.index, self.name(other));
                self.report(own, Finding::new(&codes::HISTORY_FORKED, message).raft_index(fork.index));
            }
            return;
        }
        let ties = ties(&self.survivors.members);
        if self.report_two_histories(&ties) {
            return;
        }
        let divergences = divergences(&self.survivors);
        for member in 0..self.positions.len() {
            self.name_sources(member, &divergences);
            if !self.report_removal(member) {
                let is_suspect = divergences.iter().any(|divergence| divergence.suspects(member));
                self.report_lag(member, is_suspect, is_tied(&ties, member, self.survivors.longest));
            }
        }
        divergences.iter().for_each(|divergence| self.report_divergence(divergence));
        self.report_disagreement();
        if is_meant {
            // Running members send no log.
            let are_endpoints = self.survivors.members.iter().all(|member| member.files.endpoint.is_some());
            let coverage = (!are_endpoints).then(|| self.survivors.coverage());
            let best = self.best(&divergences);
            if let Some(((best, _), coverage)) = best.as_ref().zip(coverage.as_ref()) {
                self.report_coverage(*best, coverage);
            }
            self.comparison.best = best.map(|(best, why)| (self.positions[best], why));
            self.comparison.coverage = coverage;
        }
        for Divergence { sides, difference, right } in divergences {
            let sides = sides.map(|side| side.into_iter().map(|member| self.positions[member]).collect());
            self.comparison.divergences.push(Divergence { sides, difference, right });
        }
    }

    fn contender(&self, member: usize) -> &Diagnosis<'_> {
        &self.contenders[self.positions[member]]
    }

    fn name(&self, member: usize) -> String {
        shown_path(&self.contender(member).report.path)
    }

    fn report(&mut self, member: usize, finding: Finding) {
        let finding = fit_to_target(finding, self.contender(member).member.files);
        self.comparison.reports[self.positions[member]].add([finding]);
    }

    /// Whether some of them have run as two clusters, although their logs no longer overlap.
    fn report_two_histories(&mut self, ties: &[Vec<Tie>]) -> bool {
        let mut has_two = false;
        for (member, own) in ties.iter().enumerate() {
            let is_apart = |other: &usize| own[*other] == Tie::Broken && !is_tied(ties, member, *other);
            if let Some(other) = (0..own.len()).find(is_apart) {
                let message = format!("Its WAL and db have a different history from those of {}", self.name(other));
                self.report(member, Finding::new(&codes::HISTORY_FORKED, message));
                has_two = true;
            }
        }
        has_two
    }

    /// The others become the sources of its next command, unless they would be refused or are known to be wrong.
    fn name_sources(&mut self, member: usize, divergences: &[Divergence]) {
        let report = &mut self.comparison.reports[self.positions[member]];
        for (other, position) in self.positions.iter().enumerate() {
            let source = &self.contenders[*position];
            let is_same_member =
                source.member.id().is_some() && source.member.id() == self.survivors.members[member].id();
            // The log of a member with the wrong data still counts.
            let is_useless = source.member.id().is_none() && divergences.iter().any(|it| it.convicts(other));
            if other != member && !is_same_member && !is_useless && source.failed_checksum().is_none() {
                report.subject.add_source(source.member.files);
            }
        }
        report.add([]);
    }

    /// Whether another member has seen this one removed.
    fn report_removal(&mut self, member: usize) -> bool {
        let members = &self.survivors.members;
        let Some(finding) = members.iter().find_map(|peer| passes::membership::removal(members[member], peer)) else {
            return false;
        };
        self.report(member, finding);
        self.comparison.reports[self.positions[member]].restart = Restart::Refuses;
        true
    }

    fn report_other_cluster(&mut self, other: usize) {
        let cluster_id = |position: usize| self.comparison.standings[position].cluster_id.unwrap_or(Hex(0));
        let (ours, theirs) = (self.positions.first().copied().map_or(Hex(0), cluster_id), cluster_id(other));
        let other = shown_path(&self.contenders[other].report.path);
        let message = format!("It is a member of a different cluster: it is in {ours}, and {other} is in {theirs}");
        let finding = Finding::new(&codes::CLUSTER_DIFFERS, message).expected(theirs, ours);
        (0..self.positions.len()).for_each(|member| self.report(member, finding.clone()));
    }

    fn report_repeats(&mut self) {
        let ids: Vec<_> = self.survivors.members.iter().map(|member| member.id()).collect();
        for (member, id) in ids.iter().enumerate().filter(|(_, id)| id.is_some()) {
            if let Some(first) = ids.iter().take(member).position(|other| other == id) {
                let message = format!("It is the same member as {}", self.name(first));
                self.report(member, Finding::new(&codes::MEMBER_REPEATED, message));
            }
        }
    }

    fn report_divergence(&mut self, divergence: &Divergence) {
        let Divergence { sides, difference, right } = divergence;
        for (own, other) in [(&sides[0], &sides[1]), (&sides[1], &sides[0])] {
            let others = other.iter().map(|member| self.name(*member)).collect::<Vec<_>>().join(" and ");
            let mut finding = match difference.first_revision {
                Some(revision) => {
                    let keys = list(difference.first_keys.iter().map(|key| quote(key)));
                    let place = if keys.is_empty() { String::new() } else { format!(", in {keys}") };
                    let message = format!("It differs from {others}, first at revision {revision}{place}");
                    Finding::new(&codes::MEMBER_DIVERGED, message).revision(revision)
                }
                None => Finding::new(
                    &codes::MEMBER_DIVERGED,
                    format!("It has the same keys as {others}, but other data differs"),
                ),
            };
            if !difference.keys.is_empty() {
                let keys = list(difference.keys.iter().map(|key| quote(key)));
                finding = finding
                    .detail(format!("Clients would read {} differently: {keys}.", count(difference.keys.len(), "key")));
            }
            if !difference.records.is_empty() {
                finding = finding.detail(format!("They differ in {}.", list(difference.records.iter().cloned())));
            }
            let keys: BTreeSet<_> =
                difference.first_keys.iter().chain(&difference.keys).take(KEYS_IN_A_FINDING).collect();
            finding = keys.into_iter().fold(finding, |finding, key| finding.key(key)).detail(match right {
                Some((_, Support::Log)) => format!("The WAL supports {others}."),
                Some((_, Support::Majority)) => {
                    format!("No available WAL goes back that far; the majority supports {others}.")
                }
                None => "No majority and no available WAL shows which side is right.".to_owned(),
            });
            if right.is_none() {
                let step = "Compare with a third copy. If this member is wrong, repair it from the others.";
                finding = finding.remedied_by(Remedy::Offer(Tool::Repair), step);
            }
            for &member in own.iter().filter(|member| divergence.suspects(**member)) {
                self.report(member, finding.clone());
            }
        }
    }

    fn report_lag(&mut self, member: usize, is_suspect: bool, is_tied_to_best: bool) {
        let (own, survivors) = (self.survivors.members[member], &self.survivors);
        let (end, best) = (survivors.ends[member].last, survivors.ends[survivors.longest].last);
        let obstacle = if !own.backend.is_whole() {
            own.version.has_backend().then_some("Its db is damaged, so its data was not compared")
        } else if survivors.members.iter().all(|member| member.files.endpoint.is_some()) {
            let message = "The others have compacted past its revision, so only the key versions that they still have \
                were compared";
            is_outrun(own, &survivors.members).then_some(message)
        } else if own.id().is_none() {
            Some("It has no WAL, so only the revisions that it shares with the others were compared")
        } else if !is_tied_to_best && !own.is_blank() {
            Some(
                "It has no entry or recent key version in common with the best member, so it is far behind or has a \
                 different history",
            )
        } else {
            let message = "No WAL has the entries between its db and the best member's db, so only the key versions \
                that both still have were compared";
            (!can_catch_up(own, survivors)).then_some(message)
        };
        if own.id().is_some() && end < best && !is_suspect && (is_tied_to_best || own.is_blank()) {
            let mut finding = Finding::new(
                &codes::MEMBER_LAGS,
                format!(
                    "Its WAL ends at entry {} of term {}, the best member's at {} of term {}",
                    end.index, end.term, best.index, best.term
                ),
            );
            if survivors.log.term_at(end.index).is_none_or(|term| term != end.term) && end.index > own.committed() {
                finding = finding.detail("Its last entries may never have been committed; a leader replaces those.");
            }
            self.report(member, finding.raft_index(end.index));
        }
        if let Some(message) = obstacle.filter(|_| self.positions.len() > 1) {
            self.report(member, Finding::new(&codes::MEMBER_UNCOMPARED, message));
        }
    }

    fn report_disagreement(&mut self) {
        let survivors = &self.survivors;
        let view = |member: &Member<'_>| {
            let is_current = member.id().is_some() && survivors.log.leads(member.committed(), survivors.last);
            is_current.then(|| fingerprint(0, &survivors.membership_of(member, survivors.last)))
        };
        let views: Vec<_> = survivors.members.iter().map(|member| view(member)).collect();
        let longest = survivors.longest;
        let Some(Some(expected)) = views.get(longest) else { return };
        for (member, _) in
            views.iter().enumerate().filter(|(_, view)| view.as_ref().is_some_and(|view| view != expected))
        {
            let message = format!("Its member list or peer URLs differ from those of {}", self.name(longest));
            self.report(member, Finding::new(&codes::MEMBERS_DISAGREE, message));
        }
    }

    fn report_coverage(&mut self, best: usize, coverage: &Coverage) {
        if !coverage.is_complete() {
            self.report(best, Finding::new(&codes::WRITES_MAY_BE_MISSING, describe_coverage(coverage)));
        }
        let Survivors { members, ends, log, committed, .. } = &self.survivors;
        let voters: BTreeSet<_> = self.survivors.membership_at(*committed).voters().collect();
        // A voter that joined or was promoted later was never asked to log the entry.
        let were_voters_since = |index: u64| {
            log.leads(index, *committed)
                && log
                    .entries(index.saturating_add(1)..=*committed)
                    .all(|logged| logged.entry().kind == EntryType::Normal)
        };
        let (mut lacking, mut holding) = (BTreeSet::new(), BTreeSet::new());
        for (member, end) in members.iter().zip(ends) {
            let lacks = end.last.index < *committed && end.is_certain && were_voters_since(end.last.index);
            if lacks { &mut lacking } else { &mut holding }.extend(member.id().filter(|id| voters.contains(id)));
        }
        let lacking = lacking.difference(&holding).count();
        if lacking > voters.len() / 2 {
            let message = format!(
                "Entry {committed} is committed, but is missing from {lacking} of {}",
                count(voters.len(), "voting member")
            );
            self.report(best, Finding::new(&codes::ENTRIES_FORGOTTEN, message).raft_index(*committed));
        }
    }

    fn is_out(&self, member: usize) -> bool {
        let own = self.survivors.members[member];
        own.is_outcast() || self.survivors.members.iter().any(|peer| own.is_removed_by(peer))
    }

    /// Losing a committed entry is worse than needing a repair, and a repair worse than lacking an uncommitted tail.
    fn best(&self, divergences: &[Divergence]) -> Option<(usize, String)> {
        let Survivors { members, ends, longest, committed, log, .. } = &self.survivors;
        let is_wrong = |member| divergences.iter().any(|divergence| divergence.convicts(member));
        let is_fit = |member| self.contender(member).damage().is_none() && !is_wrong(member) && !self.is_out(member);
        let rank = |member: &usize| {
            let (end, standing) = (ends[*member].last, &self.comparison.standings[self.positions[*member]]);
            let is_complete = end.index >= *committed && Some(end.term) >= log.term_at(*committed);
            (
                is_complete,
                is_fit(*member),
                end,
                !standing.learner,
                standing.commit_index,
                standing.consistent_index,
                Reverse(*member),
            )
        };
        let best = (0..members.len()).max_by_key(rank)?;
        let end = ends[best].last;
        let reach = format!("entry {} of term {}", end.index, end.term);
        let mut why = if members[best].id().is_none() {
            "no member has a WAL, and its db has applied the most entries".to_owned()
        } else if end < ends[*longest].last {
            format!(
                "it is healthy and has every entry known to be committed; {} has more, but needs repair",
                self.name(*longest)
            )
        } else if ends.iter().filter(|other| other.last == end).count() > 1 {
            format!("its WAL goes up to {reach}, and no other WAL goes further")
        } else {
            format!("its WAL goes furthest, to {reach}")
        };
        if !is_fit(best) {
            why += "; it needs repair first";
        } else if divergences.iter().any(|divergence| divergence.suspects(best)) {
            why += "; but its data differs from another member's and may be wrong";
        }
        Some((best, why))
    }
}

/// One sentence without its full stop.
pub fn describe_coverage(coverage: &Coverage) -> String {
    let Coverage { voters, intact, needed, lost } = coverage;
    let logs = format!("intact WALs of {intact} of {} are here", count(*voters, "voting member"));
    match lost.first() {
        Some(gap) => format!(
            "Acknowledged writes may be lost: no copy is left of {}{}",
            span("entry", "entries", gap.start(), gap.end()),
            if lost.len() > 1 { " and of some later entries" } else { "" }
        ),
        None if coverage.is_complete() => format!("No acknowledged write can be missing: {logs}"),
        None => format!("Acknowledged writes could be missing: {logs}, and being sure requires {needed}"),
    }
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(KEYS_IN_A_SENTENCE);
    let shown = items.take(KEYS_IN_A_SENTENCE).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
