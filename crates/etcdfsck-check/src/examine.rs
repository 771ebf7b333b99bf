//! Runs every pass over one member and gathers the report.

use etcdfsck_model::replay::State;
use etcdfsck_model::{Bitmap, Member, Version};
use etcdfsck_source::{Files, Kind};

use crate::advice::fit_to_target;
use crate::boot::{self, Prediction};
use crate::catalogue::Concern;
use crate::catalogue::directory::{START_FAILS, WRITE_UNFINISHED};
use crate::catalogue::migration::MANAGER_STATE;
use crate::outline::{PageMap, Timeline};
use crate::passes::copies::Dispute;
use crate::passes::manager::{Comeback, Context};
use crate::report::{BackendSummary, Coverage, Hex, LogSummary, MemberSummary, Readability};
use crate::{Finding, Findings, Options, Report, Restart, Source, Split, Subject, passes};

pub(crate) struct Examined {
    pub report: Report,
    /// The rows of the backend that its own log confirms.
    pub logged: Bitmap,
    pub disputes: Vec<Dispute>,
    pub undecodable: Vec<u64>,
    pub split: Option<Split>,
    pub comeback: Option<Comeback>,
}

/// Everything but a backup's SHA-256. `version` is the etcd that will start.
pub(crate) fn examine(
    member: &Member<'_>,
    sources: &[Source<'_>],
    version: Version,
    options: &Options<'_>,
) -> Examined {
    let (files, backend) = (member.files, &member.backend);
    if is_left_by_a_failed_first_start(member) {
        let absent = Files { name: files.name.clone(), ..Files::absent(&files.root) };
        return examine(&Member::read(&absent), &[], version, options);
    }
    let is_comparable = backend.has_all_records() && !files.segments.is_empty();
    // Replay is serial, so all that does not need it runs beside it.
    let (replay, (row_faults, served)) = rayon::join(
        || is_comparable.then(|| member.replay()),
        || (member.row_faults(), backend.meta.map(|_| examine_served(member, options))),
    );
    let logged = match &replay {
        Some(replay) => replay.verified.clone(),
        None => Bitmap::new(backend.history.rows().len()),
    };

    let mut findings = Findings::default();
    passes::container::check(files, &mut findings);
    findings.extend(passes::container::broken_chain(member));
    let split = replay.as_ref().and_then(|replay| passes::split::find(member, replay));
    findings.extend(split.map(|split| passes::split::describe(member, split)));
    passes::directory::check(member, version, options.allow_empty, split, &mut findings);
    passes::log::check(member, &mut findings);
    let undecodable = passes::log::check_entries(member, replay.as_ref(), &mut findings);
    passes::snaps::check(member, version, &mut findings);
    passes::membership::check(member, version, &mut findings);
    let (summary, kubernetes) = (served.as_ref().map(|it| it.summary), served.as_ref().and_then(|it| it.kubernetes));
    findings.extend(served.into_iter().flat_map(|served| served.findings));
    passes::backend::check_file(member, &mut findings);

    // Findings about the content are kept apart at first: they decide whether a start serves the right data.
    let mut content = Findings::default();
    passes::backend::check(member, replay.as_ref(), &row_faults, &mut content);
    passes::rows::check(member, &row_faults, &mut content);
    // A row is not wrong for differing from the log of another history.
    if let Some(replay) = replay.as_ref().filter(|_| split.is_none()) {
        passes::replay::check(member, replay, &mut content);
    }
    let (verified, disputes) = passes::copies::check(member, &logged, sources, &mut content);

    let comeback = files.volume.as_ref().and_then(|volume| {
        let is_damaged = findings.iter().chain(content.iter()).any(Finding::is_damage);
        let is_ahead = |source: &Source<'_>| source.is_peer() && source.member().committed() > member.committed();
        let is_live_in_doubt = is_damaged || sources.iter().any(is_ahead);
        let context = Context { allow_empty: options.allow_empty, store: options.store, is_live_in_doubt };
        passes::manager::check(volume, member, context, &mut findings)
    });

    let facts = boot::Facts {
        member,
        serves_wrong_data: split.is_some()
            || content.iter().any(|finding| finding.is_error() && finding.concern() != Concern::Log),
        undecodable: &undecodable,
        is_removed: sources.iter().any(|source| member.is_removed_by(source.member())),
        allow_empty: options.allow_empty && !findings.has(&MANAGER_STATE),
    };
    for peer in sources.iter().map(Source::member) {
        findings.extend(passes::membership::removal(member, peer));
    }
    let is_patch_assumed = declared_version(files, options).is_none();
    let Prediction { mut restart, mut message } = boot::judge(&facts, version, is_patch_assumed, &mut findings);
    findings.extend(content);
    let is_explained = findings.iter().any(|finding| finding.is_error() && !finding.is_unreadable_object());
    if matches!(restart, Restart::Refuses | Restart::WrongData) && !is_explained {
        let message = format!("etcd {version} would not start properly: {}", message.as_deref().unwrap_or_default());
        findings.push(Finding::new(&START_FAILS, message));
    }
    findings.extend(passes::membership::lack_of_leader(files));
    if let Some(fence) = files.fence() {
        // Whatever else was found describes files in the middle of a swap.
        (restart, message, findings) = (Restart::Refuses, None, Findings::default());
        let finding = Finding::new(&WRITE_UNFINISHED, "A write by etcdfsck was interrupted, and must be finished");
        findings.push(finding.in_file(files.relative(fence)));
    }

    let mut subject = Subject::new(files, options.version);
    for source in sources.iter().filter(|source| source.is_of_use()) {
        subject.add_source(source.member().files);
    }
    if let Some(store) = options.store {
        subject.add_store(&store.name);
    }
    let mut report = Report {
        path: files.name.clone(),
        kind: if files.endpoint.is_some() { Kind::Endpoint } else { files.kind },
        restart,
        restart_message: message,
        assumed_version: version.to_string(),
        member: summarise_member(member),
        log: (!files.segments.is_empty()).then(|| summarise_log(member)),
        backend: summary,
        salvageable: None,
        coverage: backend.meta.map(|_| cover(member, &verified)),
        running: files.is_running || files.endpoint.is_some(),
        kubernetes,
        timeline: Timeline::of(&member.log),
        page_map: PageMap::of(member, &findings),
        findings: Findings::default(),
        next: Vec::new(),
        subject,
    };
    report.add(findings.into_iter().map(|finding| fit_to_target(finding, files)));
    Examined { report, logged, disputes, undecodable, split, comeback }
}

/// The release that the operator, a running member or etcd-manager names.
pub(crate) fn declared_version(files: &Files, options: &Options<'_>) -> Option<Version> {
    let reported = files.endpoint.as_ref().and_then(|endpoint| endpoint.version.parse().ok());
    options.version.or(reported).or_else(|| passes::manager::declared_version(files.volume.as_ref()?))
}

/// etcd creates `member` and a blank backend before it contacts its peers, and the log only after.
fn is_left_by_a_failed_first_start(member: &Member<'_>) -> bool {
    let (files, backend) = (member.files, &member.backend);
    let is_blank = backend.file.is_empty()
        || (backend.is_whole() && backend.history.rows().is_empty() && backend.records.consistent_index == 0);
    let has_nothing_else =
        files.segments.is_empty() && files.snaps.is_empty() && files.snap_dbs.is_empty() && files.fence().is_none();
    files.kind == Kind::DataDir
        && files.volume.is_none()
        && files.unpacked.is_none()
        && !files.has_proxy_directory()
        && is_blank
        && has_nothing_else
}

/// What is known of the state that etcd would serve.
struct Served {
    summary: BackendSummary,
    kubernetes: Option<Readability>,
    findings: Findings,
}

fn examine_served(member: &Member<'_>, options: &Options<'_>) -> Served {
    let (served, mut findings) = (member.served(), Findings::default());
    passes::state::check(member, &served, &mut findings);
    let kubernetes = passes::kubernetes::check(member, &served, options.keyring, &mut findings);
    passes::kubernetes_move::check(member, &served, &mut findings);
    Served { summary: summarise_backend(member, &served), kubernetes, findings }
}

fn summarise_member(member: &Member<'_>) -> Option<MemberSummary> {
    if let Some(endpoint) = &member.files.endpoint {
        let voters = endpoint.members.iter().filter(|record| !record.is_learner).count();
        return Some(MemberSummary {
            id: Hex(endpoint.member_id),
            cluster_id: Hex(endpoint.cluster_id),
            name: endpoint.members.iter().find(|record| record.id == endpoint.member_id).map(|own| own.name.clone()),
            voters,
            sole_voter: voters == 1 && endpoint.members.iter().any(|it| it.id == endpoint.member_id && !it.is_learner),
            v2_keys: 0,
        });
    }
    let (identity, membership) = (member.log.identity?, member.membership());
    Some(MemberSummary {
        id: Hex(identity.member_id),
        cluster_id: Hex(identity.cluster_id),
        name: membership.members.get(&identity.member_id).map(|own| own.name.clone()).filter(|name| !name.is_empty()),
        voters: membership.voters().count(),
        sole_voter: member.is_sole_voter(),
        v2_keys: member.cluster.store.keys().count(),
    })
}

fn summarise_log(member: &Member<'_>) -> LogSummary {
    let log = &member.log;
    LogSummary {
        term: log.state.term,
        snapshot_index: log.snapshot_index(),
        first_index: log.first_index(),
        commit_index: log.state.commit,
        last_index: log.last_index(),
    }
}

fn summarise_backend(member: &Member<'_>, served: &State<'_>) -> BackendSummary {
    BackendSummary {
        consistent_index: member.backend.records.consistent_index,
        revision: served.keys.revision(),
        compact_revision: served.keys.compacted(),
        keys: served.keys.count(),
        rows: member.backend.history.rows().len(),
        size: member.backend.size(),
    }
}

fn cover(member: &Member<'_>, verified: &Bitmap) -> Coverage {
    let count = |(live, sure), position| (live + 1, sure + usize::from(verified.contains(position)));
    let (live_values, verified) = member.backend.history.live_positions().fold((0, 0), count);
    Coverage { live_values, verified, unverified: live_values - verified }
}
