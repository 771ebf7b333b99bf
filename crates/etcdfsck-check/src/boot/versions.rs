//! What stops a release that is not the one which wrote the directory.
//!
//! Every blocker is reported, so that one check lists all the work; the verdict is that of the first which etcd meets.

use etcdfsck_format::request::{Request, Topic};
use etcdfsck_format::v2::V2Request;
use etcdfsck_model::cluster::{Membership, V2Store};
use etcdfsck_model::log::Logged;
use etcdfsck_model::{Member, Version};

use super::wal::Start;
use super::{Gate, refuses, unknown, wrong_data};
use crate::catalogue::directory::{MEMBERSHIP_DIFFERS, V2_CONTENT, VERSION_TOO_OLD};
use crate::catalogue::migration::{DOWNGRADE_ENABLED, VERSION_SKIPPED};
use crate::catalogue::{Remedy, Tool};
use crate::words::{count, quote};
use crate::{Finding, Findings, Severity};

/// `--max-learners`, unless it is set.
const MAX_LEARNERS: usize = 1;

struct Admission<'a> {
    member: &'a Member<'a>,
    version: Version,
    start: &'a Start,
}

/// A finding, and what etcd does about it.
type Blocker = Option<(Finding, Gate)>;

pub(super) fn admit(member: &Member<'_>, version: Version, start: &Start, findings: &mut Findings) -> Gate {
    let admission = Admission { member, version, start };
    let blockers = [
        admission.v2_snapshot(),
        admission.storage_version(),
        admission.enabled_downgrade(),
        admission.cluster_version(),
        admission.learners(),
        admission.v2_requests(),
        admission.quorum(),
        admission.unread_v2_keys(),
        admission.unnoticed_downgrade(),
        admission.skipped_series(),
        admission.pending_cluster_version(),
    ];
    report(blockers, findings)
}

/// A restore keeps the versions that the backend records.
pub(super) fn admit_backend(member: &Member<'_>, version: Version, findings: &mut Findings) -> Gate {
    let admission = Admission { member, version, start: &Start::default() };
    report([admission.storage_version(), admission.cluster_version()], findings)
}

fn report(blockers: impl IntoIterator<Item = Blocker>, findings: &mut Findings) -> Gate {
    let (found, gates): (Vec<_>, Vec<_>) = blockers.into_iter().flatten().unzip();
    findings.extend(found);
    gates.into_iter().collect()
}

impl<'a> Admission<'a> {
    fn v2_snapshot(&self) -> Blocker {
        let store = &self.start.cluster.as_ref().filter(|_| !self.version.has_v2_store())?.store;
        if passes_for_empty(store, self.version) {
            return None;
        }
        let message = match store.keys().next() {
            Some((first, _)) => {
                format!(
                    "The snapshot holds {}, such as {}",
                    count(store.keys().count(), "v2 key"),
                    quote(first.as_bytes())
                )
            }
            None if !store.has_custom_content() => "The snapshot holds the empty directories of v2 auth".to_owned(),
            None => "The snapshot holds v2 users, roles or empty directories".to_owned(),
        };
        Some((
            self.fixable(Finding::new(&V2_CONTENT, message)),
            refuses("detected disallowed custom content in v2store"),
        ))
    }

    fn storage_version(&self) -> Blocker {
        let storage = self.member.backend.records.storage_version.filter(|_| self.version.checks_storage_version())?;
        (storage.series() > self.version.series()).then_some(())?;
        let message = format!("The db's storage version is {storage}, newer than etcd {}", self.version);
        let logged =
            if self.version.has_v2_store() { "unsupported storage version" } else { "Failed to validate schema" };
        Some((Finding::new(&VERSION_TOO_OLD, message), refuses(logged)))
    }

    /// The series that a downgrade in progress leads to.
    fn downgrade_target(&self) -> Option<Version> {
        let downgrade = self.member.backend.records.downgrade.as_ref().filter(|downgrade| downgrade.enabled)?;
        downgrade.target_version.parse().ok()
    }

    fn enabled_downgrade(&self) -> Blocker {
        let target = self.downgrade_target().filter(|_| self.version.joins_only_as_downgrade_target())?;
        (target.series() != self.version.series()).then_some(())?;
        let finding = Finding::new(&DOWNGRADE_ENABLED, format!("A downgrade to {target} is in progress"));
        Some((finding, refuses("not allowed to join when downgrade is enabled")))
    }

    /// Up to 3.5, every version that is replayed counts, and not only the last.
    fn cluster_version(&self) -> Blocker {
        let is_target = self.downgrade_target().is_some_and(|target| target.series() == self.version.series());
        // A running member has a snapshot and a log too, which are not at hand and say the same as its backend.
        let goes_by_backend = self.version.trusts_backend_membership() || self.member.files.endpoint.is_some();
        let stored = match &self.start.cluster {
            _ if goes_by_backend => self.member.backend_membership().cluster_version,
            snapshot => {
                let replayed =
                    self.replayed().filter_map(|logged| self.announced_version(&logged.request().ok()?.request));
                replayed.chain(snapshot.as_ref().and_then(|cluster| cluster.membership.cluster_version)).max()
            }
        };
        let is_excused = is_target && self.version.joins_only_as_downgrade_target();
        let cluster = stored.filter(|cluster| cluster.series() > self.version.series() && !is_excused)?;
        let message = format!("The cluster version is {cluster}, newer than etcd {}", self.version);
        let logged = if self.version.stores_term() { "invalid downgrade" } else { "cluster cannot be downgraded" };
        Some((Finding::new(&VERSION_TOO_OLD, message), refuses(logged)))
    }

    /// A leader proposes a new version once every member runs it, so such an entry is all but sure to be committed.
    fn pending_cluster_version(&self) -> Blocker {
        let pending = self.member.log.entries(self.member.last_to_apply().saturating_add(1)..=u64::MAX);
        let announced = pending.filter(|logged| matches!(logged.topic, Topic::V2 | Topic::Cluster));
        let mut announced =
            announced.filter_map(|it| Some((it.index, self.announced_version(&it.request().ok()?.request)?)));
        let (index, cluster) = announced.find(|(_, cluster)| cluster.series() > self.version.series())?;
        let message =
            format!("Entry {index} raises the cluster version to {cluster}, newer than etcd {}", self.version);
        let finding = Finding::new(&VERSION_TOO_OLD, message).raft_index(index).severity(Severity::Warning);
        let finding = finding
            .detail("This member does not know yet whether the entry is committed. If it is, that etcd release stops.");
        Some((finding, unknown(None)))
    }

    /// The backend's members, if this is the first start that goes by them. 3.6 first copies the promotions that it
    /// finds in the snapshot.
    fn newly_trusted(&self, mut rows: Membership) -> Option<Membership> {
        let in_snapshot = self.start.cluster.iter().flat_map(|cluster| cluster.membership.voters());
        in_snapshot.for_each(|id| _ = rows.members.entry(id).and_modify(|row| row.is_learner = false));
        (!self.version.has_v2_store() && self.member.backend.has_all_records()).then_some(rows)
    }

    fn learners(&self) -> Blocker {
        let learners = self.newly_trusted(self.member.backend.records.membership.clone())?.learners().count();
        // Whoever runs this many real learners on 3.6 has raised the limit.
        let allowed =
            if self.member.version.has_v2_store() { 0 } else { self.member.cluster.conf_state.learners.len() };
        (learners > allowed.max(MAX_LEARNERS)).then_some(())?;
        let finding =
            Finding::new(&MEMBERSHIP_DIFFERS, format!("The db lists {}; etcd allows one", count(learners, "learner")));
        let finding = if self.member.cluster.conf_state.learners.len() > MAX_LEARNERS {
            finding.next_step("Promote or remove the learners, or pass --max-learners to the new etcd.")
        } else {
            self.fixable(finding)
        };
        Some((finding.severity(Severity::Error), refuses("too many learner members in cluster")))
    }

    fn v2_requests(&self) -> Blocker {
        let is_refused = |logged: &Logged<'_>| match logged.request().unwrap_or_default().request {
            Request::V2(request) => !(self.version.decodes_v2_requests() && is_announcement(&request)),
            _ => false,
        };
        let mut refused = self.replayed().filter(|_| !self.version.has_v2_store()).filter(is_refused);
        let first = refused.next()?.index;
        let message = format!(
            "The WAL after the snapshot holds {}, from entry {first}",
            count(1 + refused.count(), "v2 request")
        );
        let logged = match self.version.series() {
            (3, 6) => "detected disallowed v2 WAL",
            _ if self.version.decodes_v2_requests() => "unexpected non-metadata legacy v2 request",
            _ => "cannot parse invalid wire-format data",
        };
        Some((self.fixable(Finding::new(&V2_CONTENT, message).raft_index(first)), refuses(logged)))
    }

    /// From 3.7 raft counts the backend's voters, zombies included.
    fn quorum(&self) -> Blocker {
        let is_first = self.version.takes_voters_from_backend() && !self.member.version.takes_voters_from_backend();
        let rows = self
            .newly_trusted(self.member.backend_membership())
            .filter(|_| is_first && self.member.cluster_is_certain)?;
        let (listed, real) = (rows.voters().count(), &self.member.cluster.conf_state.voters);
        let alive = rows.voters().filter(|id| real.contains(id)).count();
        (alive * 2 <= listed).then_some(())?;
        let message = format!("The db lists {}, of which {alive} can vote: no quorum", count(listed, "voting member"));
        let finding = self.fixable(Finding::new(&MEMBERSHIP_DIFFERS, message)).severity(Severity::Error);
        Some((finding, refuses("failed to publish local member")))
    }

    /// 3.6 overlooks hidden keys, and 3.7 never opens the snapshot file. Neither notices what it leaves behind.
    fn unread_v2_keys(&self) -> Blocker {
        if self.version.has_v2_store() || self.start.index == 0 {
            return None;
        }
        let keys = match &self.start.cluster {
            Some(read) if passes_for_empty(&read.store, self.version) => read.store.keys().count(),
            Some(_) => 0,
            None => self.member.cluster.store.keys().count(),
        };
        if keys == 0 {
            return None;
        }
        let keys = count(keys, "v2 key");
        let finding = Finding::new(&V2_CONTENT, format!("etcd {} has no v2 store, and there are {keys}", self.version));
        Some((self.fixable(finding), wrong_data(format!("it silently drops {keys}"))))
    }

    fn skipped_series(&self) -> Blocker {
        let ((major, minor), target) = (self.member.version.series(), self.version.series());
        let has_peers = !self.member.is_sole_voter() && !self.member.cluster.conf_state.voters.is_empty();
        if target <= (major, minor.saturating_add(1)) || target == (3, 0) || !has_peers {
            return None;
        }
        let message =
            format!("The cluster runs {major}.{minor}, more than one minor version before etcd {}", self.version);
        let finding = Finding::new(&VERSION_SKIPPED, message);
        if !self.version.announces_itself_in_v3() || self.member.version.stores_term() {
            return Some((finding, Ok(())));
        }
        let harm = format!("it makes every member that still runs {major}.{minor} panic");
        let finding =
            finding.detail("The older members cannot apply this member's first request, and the cluster stops.");
        Some((finding.severity(Severity::Error), wrong_data(harm)))
    }

    fn announced_version(&self, request: &Request<'_>) -> Option<Version> {
        let text: &[u8] = match request {
            Request::ClusterVersion(text) if self.version.stores_term() => text,
            Request::V2(request) if request.path == b"/0/version" => &request.value,
            _ => return None,
        };
        str::from_utf8(text).ok()?.parse().ok()
    }

    /// Up to 3.4 an applied v3 request is skipped unread, so a young directory of 3.6 gets past every check.
    fn unnoticed_downgrade(&self) -> Blocker {
        let cluster =
            self.member.membership().cluster_version.filter(|cluster| cluster.series() > self.version.series())?;
        (self.cluster_version().is_none() && self.storage_version().is_none() && !self.version.stores_term())
            .then_some(())?;
        let message =
            format!("The cluster version is {cluster}; etcd {} will not notice, but does not support it", self.version);
        Some((Finding::new(&VERSION_TOO_OLD, message), Ok(())))
    }

    fn replayed(&self) -> impl Iterator<Item = Logged<'a>> + use<'a> {
        let entries = self.member.log.entries(self.start.index.saturating_add(1)..=self.member.last_to_apply());
        entries.filter(|logged| matches!(logged.topic, Topic::V2 | Topic::Cluster))
    }

    fn fixable(&self, finding: Finding) -> Finding {
        finding.remedied_by(Remedy::Run(Tool::Upgrade), format!("Run `etcdfsck repair --upgrade-to {}`.", self.version))
    }
}

/// etcd's own test for v2 data. It lists the store, and a listing hides every name that begins with `_`.
fn passes_for_empty(store: &V2Store, version: Version) -> bool {
    let mut listed = store.nodes.keys().filter(|path| !path.contains("/_"));
    listed.all(|path| {
        let is_top_of_auth = path.strip_prefix("/2/").is_some_and(|name| !name.contains('/'));
        is_top_of_auth && version.accepts_emptied_v2_auth()
    })
}

/// The two v2 requests by which members up to 3.5 announce themselves and the cluster version.
fn is_announcement(request: &V2Request) -> bool {
    let path = &request.path;
    request.method == "PUT"
        && (path == b"/0/version" || (path.starts_with(b"/0/members/") && path.ends_with(b"/attributes")))
}
