//! All that is known of one input. Every command starts from this, and none decides again what is damaged.

use etcdfsck_kube::Keyring;
use etcdfsck_model::backend::{Arena, RowFault};
use etcdfsck_model::salvage::Salvaged;
use etcdfsck_model::{Assumed, Bitmap, Member, Version};
use etcdfsck_source::store::manager::ManagerStore;
use etcdfsck_source::{Files, Kind};

use crate::catalogue::{Concern, Remedy, Tool, backend, log, store};
use crate::examine::{Examined, declared_version, examine};
use crate::passes::backup::BackgroundHash;
use crate::{Comeback, Dispute, Finding, Findings, Report, Restart, Salvageable, Seal, Severity, Source, Split};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// The etcd that will start; by default the newest of the series that wrote the files.
    pub version: Option<Version>,
    /// A directory without data is a first start.
    pub allow_empty: bool,
    /// Backups or peers, as second copies.
    pub sources: &'a [Files],
    /// All its peers are about to be removed.
    pub is_last_survivor: bool,
    /// Of an etcd-manager volume.
    pub store: Option<&'a ManagerStore>,
    /// The API server's encryption configuration, with which to try every object.
    pub keyring: Option<&'a Keyring>,
}

pub struct Diagnosis<'a> {
    pub member: Member<'a>,
    /// The etcd that the verdict is for.
    pub version: Version,
    pub report: Report,
    pub seal: Seal,
    /// In the order in which they were named.
    pub sources: Vec<Source<'a>>,
    /// The rows in which a source may be right against the backend.
    pub disputes: Vec<Dispute>,
    /// The entries that hold no request.
    pub undecodable: Vec<u64>,
    /// Set if its own log and backend are two histories, of which neither may correct the other.
    pub split: Option<Split>,
    /// Set if another directory of its etcd-manager volume should be in service.
    pub comeback: Option<Comeback>,
    /// The rows of the backend that its own log confirms.
    pub(crate) logged: Bitmap,
}

impl<'a> Diagnosis<'a> {
    /// With no sources, and for the release that wrote the files.
    pub fn of(files: &'a Files) -> Self {
        Self::new(files, &Options::default())
    }

    /// Damage never fails this: it is part of the result.
    pub fn new(files: &'a Files, options: &Options<'a>) -> Self {
        std::thread::scope(|scope| {
            let hash = BackgroundHash::start(scope, files);
            let declared = declared_version(files, options);
            let assumed = Assumed { version: declared, is_last_survivor: options.is_last_survivor };
            let mut member = Member::read_assuming(files, assumed);
            member.learn_series_from(options.sources);
            let version = declared.unwrap_or(member.version);
            let sources = Source::vet_all(&member, options.sources);
            let Examined { mut report, logged, disputes, undecodable, split, comeback } =
                examine(&member, &sources, version, options);

            let (seal, finding) = hash.finish(report.is_damaged());
            if finding.as_ref().is_some_and(Finding::is_error) {
                report.restart = Restart::Refuses;
                report.restart_message = matches!(seal, Seal::Wrong | Seal::Blank).then(|| "expected sha256".into());
            }
            report.add(finding);
            Self { member, version, report, seal, sources, disputes, undecodable, split, comeback, logged }
        })
    }

    pub fn findings(&self) -> &Findings {
        &self.report.findings
    }

    /// The first error that concerns this.
    pub fn error_in(&self, concern: Concern) -> Option<&Finding> {
        self.findings().iter().find(|finding| finding.is_error() && finding.concern() == concern)
    }

    /// The first sign that stored data is wrong or missing.
    ///
    /// A log that ends before its backend may be harmless, but a write would remove the only sign that it is not.
    pub fn damage(&self) -> Option<&Finding> {
        self.findings().iter().find(|finding| finding.is_damage() || finding.code == &log::WAL_ENTRIES_LOST)
    }

    /// What the member's own files still hold, if its backend is missing or has lost pages, rows or records.
    pub fn salvage<'s>(&'s self, arena: &'s Arena) -> Option<Salvaged<'s>> {
        let member = &self.member;
        let has_backend = member.version.has_backend() && !matches!(member.files.kind, Kind::Proxy | Kind::Empty);
        let lacks_rows = || {
            self.error_in(Concern::Rows).is_some()
                && member.row_faults().iter().any(|fault| matches!(fault, RowFault::Gap { .. }))
        };
        (has_backend && (!member.backend.is_whole() || lacks_rows())).then(|| Salvaged::of(member, arena))
    }

    /// The report, with what can be salvaged of a damaged backend.
    pub fn into_full_report(self) -> Report {
        let arena = Arena::default();
        let salvaged =
            self.error_in(Concern::Pages).or(self.error_in(Concern::Rows)).and_then(|_| self.salvage(&arena));
        let salvageable = salvaged.map(|salvaged| {
            let keys = salvaged.state(self.member.version).keys;
            Salvageable { revision: keys.revision(), keys: keys.count() }
        });
        Report { salvageable, ..self.report }
    }

    /// What a new backend would put right, going by the member's own files.
    pub fn backend_faults(&self) -> impl Iterator<Item = &Finding> {
        let is_in_backend = |finding: &&Finding| matches!(finding.concern(), Concern::Pages | Concern::Rows);
        self.findings().iter().filter(is_in_backend).filter(|finding| finding.severity > Severity::Note)
    }

    /// Whether the backend is fine as it lies.
    pub fn has_sound_backend(&self) -> bool {
        let Member { files, backend_file, .. } = &self.member;
        let is_readable = backend_file.is_none_or(|blob| blob.unreadable().is_empty());
        is_readable && files.db.is_some() && self.backend_faults().next().is_none()
    }

    /// A failed checksum, after which any byte may be wrong. What is left of a file that was only cut can be believed.
    pub fn failed_checksum(&self) -> Option<&Finding> {
        let is_failure =
            |finding: &&Finding| finding.code == &backend::BACKUP_CHECKSUM || finding.code == &store::CONTAINER_CORRUPT;
        self.findings().iter().find(is_failure)
    }

    /// The findings that matter to a restore, which asks less than starting etcd on these very files.
    pub fn as_backup(&self) -> Findings {
        let Member { backend, log, .. } = &self.member;
        // OpenShift 3 runs `etcdctl backup` and copies the live `db` in afterwards, by when it has moved on.
        let is_ahead_on_purpose = self.member.is_outcast() && backend.records.consistent_index > log.last_index();
        let mut kept = Findings::default();
        for finding in self.findings().iter().cloned() {
            let is_about_the_lead =
                finding.code == &backend::DB_CONSISTENT_INDEX || finding.code == &log::WAL_ENTRIES_LOST;
            if finding.concern().ends_with_a_restore() || (is_ahead_on_purpose && is_about_the_lead) {
                continue;
            }
            let is_for_repair = finding.remedy() == Remedy::Run(Tool::Repair);
            kept.push(if is_for_repair { finding.next_step("Use another backup.") } else { finding });
        }
        kept
    }
}
