//! What stops a release that is not the one which wrote the directory.

use etcdfsck_format::request::{Request, Topic};
use etcdfsck_model::{Member, Version};

use super::wal::Start;
use super::{Gate, refuses};
use crate::catalogue::directory as codes;
use crate::{Finding, Findings};

pub(super) fn admit(member: &Member<'_>, version: Version, start: &Start, findings: &mut Findings) -> Gate {
    let records = &member.backend.records;
    let mut stop = |code, message: String, logged: &str| {
        findings.push(Finding::new(code, message));
        refuses(logged)
    };
    if let Some(storage) = records.storage_version.filter(|storage| storage.series() > version.series()) {
        let message = format!("The backend's storage version is {storage}, newer than etcd {version}");
        return stop(&codes::VERSION_TOO_OLD, message, "Failed to validate schema");
    }
    if let Some(cluster) = member.membership().cluster_version.filter(|cluster| cluster.series() > version.series()) {
        let message = format!("The cluster version is {cluster}, newer than etcd {version}");
        return stop(&codes::VERSION_TOO_OLD, message, "invalid downgrade");
    }
    if version.has_v2_store() {
        return Ok(());
    }
    if start.cluster.as_ref().is_some_and(|cluster| cluster.store.has_custom_content()) {
        return stop(
            &codes::V2_CONTENT,
            "The snapshot holds v2 keys".into(),
            "detected disallowed custom content in v2store",
        );
    }
    let replayed = member.log.entries(start.index.saturating_add(1)..=member.last_to_apply());
    let is_refused = |request: Request<'_>| match request {
        Request::V2(request) => {
            !(version.decodes_v2_requests() && request.method == "PUT" && request.path.starts_with(b"/0/"))
        }
        _ => false,
    };
    if let Some(logged) = replayed
        .filter(|logged| logged.topic == Topic::V2)
        .find(|logged| is_refused(logged.request().unwrap_or_default().request))
    {
        return stop(
            &codes::V2_CONTENT,
            format!("Entry {} is a v2 request", logged.index),
            "detected disallowed v2 WAL",
        );
    }
    if member.backend_membership().learners().count() > 1 && !member.version.trusts_backend_membership() {
        let message = "The backend lists more learners than --max-learners allows by default".into();
        return stop(&codes::MEMBERSHIP_DIFFERS, message, "too many learner members in cluster");
    }
    Ok(())
}
