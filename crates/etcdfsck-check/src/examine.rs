//! Runs every pass over one target and gathers the report.

use etcdfsck_model::replay::State;
use etcdfsck_model::{Bitmap, Member, Version};
use etcdfsck_source::{Files, Kind};

use crate::boot::{self, Prediction};
use crate::catalogue::directory::{START_FAILS, WRITE_UNFINISHED};
use crate::catalogue::migration::MANAGER_STATE;
use crate::outline::{PageMap, Timeline};
use crate::passes::backup::Aside;
use crate::report::{BackendSummary, Coverage, Hex, LogSummary, MemberSummary};
use crate::{Finding, Findings, Report, Restart, passes};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// The etcd that will start; by default the newest of the series that wrote the files.
    pub version: Option<Version>,
    /// A directory without data is a first start.
    pub allow_empty: bool,
    /// Backups or peers, as second copies of the values.
    pub copies: &'a [Member<'a>],
}

/// The full check.
pub fn check(files: &Files, options: &Options<'_>) -> Report {
    check_and(files, options, |_| ()).0
}

/// The full check, and a look at the member while it is loaded.
pub fn check_and<T>(files: &Files, options: &Options<'_>, look: impl FnOnce(&Member<'_>) -> T) -> (Report, T) {
    std::thread::scope(|scope| {
        let trailer = Aside::start(scope, files);
        let mut member = Member::read(files);
        member.version =
            options.version.filter(|asked| asked.series() == member.version.series()).unwrap_or(member.version);
        let (mut report, seen) = (examine(&member, options), look(&member));
        if let Some(finding) = trailer.and_then(Aside::finish) {
            if finding.severity == crate::Severity::Error {
                (report.restart, report.restart_message) =
                    (Restart::Refuses, finding.evidence.expected.as_ref().map(|_| "expected sha256".into()));
            }
            report.findings.push(finding);
        }
        (report, seen)
    })
}

/// Everything but a backup's SHA-256, for a member that is loaded already.
pub fn examine(member: &Member<'_>, options: &Options<'_>) -> Report {
    let (files, backend) = (member.files, &member.backend);
    if is_left_by_a_failed_first_start(member) {
        return examine(&Member::read(&Files::absent(&files.root)), options);
    }
    let declared = options.version.or_else(|| passes::manager::declared_version(files.volume.as_ref()?));
    let version = declared.unwrap_or(member.version);
    let is_comparable = backend.has_all_records() && !files.segments.is_empty();
    // Replay is serial, so all that does not need it runs beside it.
    let (replay, (row_faults, (summary, of_state))) = rayon::join(
        || is_comparable.then(|| member.replay()),
        || (passes::rows::survey(member), backend.meta.map(|_| examine_served(member)).unzip()),
    );

    // Findings about the data are kept apart at first: they decide whether a start serves the right data.
    let mut data = Findings::default();
    passes::backend::check(member, replay.as_ref(), &row_faults, &mut data);
    passes::rows::check(member, &row_faults, &mut data);
    if let Some(replay) = &replay {
        passes::replay::check(member, replay, &mut data);
    }
    let mut verified =
        replay.as_ref().map_or_else(|| Bitmap::new(backend.history.rows().len()), |replay| replay.verified.clone());
    options.copies.iter().for_each(|copy| passes::copies::check(member, copy, &mut verified, &mut data));

    let mut findings = Findings::default();
    passes::container::check(files, &mut findings);
    passes::directory::check(member, version, options.allow_empty, &mut findings);
    passes::log::check(member, replay.as_ref(), &mut findings);
    passes::snaps::check(member, version, &mut findings);
    passes::membership::check(member, version, &mut findings);
    findings.extend(of_state.unwrap_or_default());
    if let Some(volume) = &files.volume {
        passes::manager::check(volume, member, options.allow_empty, &mut findings);
    }
    let allow_empty = options.allow_empty && !findings.has(&MANAGER_STATE);
    let facts = boot::Facts { member, replay: replay.as_ref(), data: &data, allow_empty };
    let Prediction { mut restart, mut message } = boot::judge(&facts, version, declared.is_none(), &mut findings);
    findings.extend(data);
    if matches!(restart, Restart::Refuses | Restart::WrongData) && !findings.has_errors() {
        let message = format!("etcd {version} would not start properly: {}", message.as_deref().unwrap_or_default());
        findings.push(Finding::new(&START_FAILS, message));
    }
    if let Some(fence) = files.fence() {
        // Whatever else was found describes files in the middle of a swap.
        (restart, message, findings) = (Restart::Refuses, None, Findings::default());
        let finding = Finding::new(&WRITE_UNFINISHED, "A write by etcdfsck was interrupted, and must be finished");
        findings.push(finding.in_file(files.relative(fence)));
    }

    Report {
        path: files.path().to_owned(),
        kind: files.kind,
        restart,
        restart_message: message,
        assumed_version: version.to_string(),
        member: summarise_member(member),
        log: (!files.segments.is_empty()).then(|| summarise_log(member)),
        backend: summary,
        coverage: backend.meta.map(|_| cover(member, &verified)),
        timeline: Timeline::of(&member.log),
        page_map: PageMap::of(member, &findings),
        findings,
    }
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

fn examine_served(member: &Member<'_>) -> (BackendSummary, Findings) {
    let (served, mut findings) = (member.served(), Findings::default());
    passes::state::check(member, &served, &mut findings);
    passes::kubernetes::check(member, &served, &mut findings);
    passes::kubernetes_move::check(member, &served, &mut findings);
    (summarise_backend(member, &served), findings)
}

fn summarise_member(member: &Member<'_>) -> Option<MemberSummary> {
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
