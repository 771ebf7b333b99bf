//! What etcd-manager will do to a volume when it next starts, going by its store.

use etcdfsck_model::{Member, Version};
use etcdfsck_source::Files;
use etcdfsck_source::manager::Volume;
use etcdfsck_source::store::manager::{Command, MARKER, META_FILE, ManagerStore, SPEC};

use super::{Comeback, REPAIR, declared_version};
use crate::catalogue::migration::{MANAGER_LEGACY, MANAGER_SPEC};
use crate::catalogue::store::{CONTROL_FILE, RESTORE_DANGLING, RESTORE_PENDING};
use crate::words::{count, quote};
use crate::{Diagnosis, Finding, Findings, Severity};

const KEYS_AS_EVIDENCE: usize = 10;

/// Gives the legacy directory, if the store is there and the manager will not take that into service by itself.
pub(super) fn check(
    volume: &Volume,
    live: &Member<'_>,
    store: Option<&ManagerStore>,
    findings: &mut Findings,
) -> Option<Comeback> {
    let legacy = volume.legacy_dir.as_ref().filter(|_| volume.awaits_adoption());
    if let Some(dir) = legacy {
        let message = "etcd-manager v3.0.20260512 and later will not adopt this directory, and will not serve its keys";
        let finding = Finding::new(&MANAGER_LEGACY, message).in_file(volume.relative(dir));
        findings.push(match store {
            Some(_) => finding.severity(Severity::Error).remedied_by(REPAIR, "Run `etcdfsck repair` to adopt it."),
            None => finding,
        });
    }
    let store = store?;
    findings.extend(marker(live, store));
    for command in &store.commands {
        findings.push(restore(live, store, command).in_file(store.locate(&command.key)));
    }
    for finding in spec(volume, live, store) {
        findings.push(finding.in_file(store.locate(SPEC)));
    }
    legacy.map(|dir| Comeback { dir: dir.clone(), displaces: None })
}

fn marker(live: &Member<'_>, store: &ManagerStore) -> Option<Finding> {
    let keys = live.served().keys.count();
    let finding = match store.marker {
        Some(0) => Finding::new(&CONTROL_FILE, "It is empty, so the manager will fail, and take no backup"),
        Some(_) => return None,
        None if keys == 0 => {
            let finding = Finding::new(&CONTROL_FILE, "It is missing, so the manager will create a new, empty cluster");
            finding.severity(Severity::Note)
        }
        None => {
            let keys = count(keys, "key");
            let message =
                format!("It is missing, so the manager will replace this cluster and its {keys} with an empty cluster");
            Finding::new(&CONTROL_FILE, message).severity(Severity::Error)
        }
    };
    let step = "Before the manager next starts, create this file with the content {}. Or name the right store.";
    Some(finding.in_file(store.locate(MARKER)).next_step(step))
}

fn restore(live: &Member<'_>, store: &ManagerStore, command: &Command) -> Finding {
    let Some(name) = &command.restores else {
        return Finding::new(&CONTROL_FILE, "It is not a command that etcd-manager writes");
    };
    let shown = quote(name.as_bytes());
    let dangling = |why: String| {
        let keys = count(live.served().keys.count(), "key");
        Finding::new(&RESTORE_DANGLING, format!("The manager will try to restore {shown}, which {why}")).detail(
            format!("It will first take this cluster and its {keys} out of service, and then fail again and again."),
        )
    };
    let Some(backup) = store.backups.iter().find(|backup| backup.name == *name && backup.has_data) else {
        return dangling("is not in the store".into());
    };
    match store.version_of(backup) {
        Ok(Some(version)) if version.starts_with("2.") => return dangling("is a backup of etcd 2".into()),
        Ok(Some(_)) => {}
        Ok(None) => return dangling(format!("has no usable {META_FILE}")),
        Err(error) => return dangling(format!("cannot be read: {error}")),
    }
    let files = match Files::open(&store.path_of(backup), None) {
        Ok(files) => files,
        Err(error) => return dangling(format!("cannot be read: {error}")),
    };
    let diagnosis = Diagnosis::of(&files);
    if let Some(error) = diagnosis.as_backup().iter().find(|finding| finding.is_error()) {
        return dangling(format!("is damaged: {}", error.message));
    }
    cost(live, &diagnosis.member, &shown)
}

fn cost(live: &Member<'_>, backup: &Member<'_>, name: &str) -> Finding {
    let (now, then) = (live.served(), backup.served());
    let (keys, revision) = (then.keys.count(), then.keys.revision());
    let message = format!("The manager will restore {name}, with {} at revision {revision}", count(keys, "key"));
    let mut finding = Finding::new(&RESTORE_PENDING, message).revision(revision);
    let given_up = now.keys.values_unknown_to(&then.keys);
    finding = finding.detail(match given_up.first() {
        Some(first) => {
            format!("That loses the current value of {}, such as {}.", count(given_up.len(), "key"), quote(first.key))
        }
        None => "It has every value that this cluster has.".to_owned(),
    });
    for row in given_up.iter().take(KEYS_AS_EVIDENCE) {
        finding = finding.key(row.key);
    }
    let leased = then.keys.live().filter(|row| row.lease != 0).count();
    if leased > 0 {
        finding = finding.detail(format!("{} will lose their lease, and never expire.", count(leased, "key")));
    }
    finding = finding.detail(format!("The revision will be {}; it is now {}.", keys + 1, now.keys.revision()));
    if keys == 0 && !given_up.is_empty() { finding.severity(Severity::Error) } else { finding }
}

fn spec(volume: &Volume, live: &Member<'_>, store: &ManagerStore) -> Vec<Finding> {
    let Some(spec) = &store.spec else {
        let finding = Finding::new(&CONTROL_FILE, "It is missing or damaged, so the manager will take no backup");
        return vec![finding.next_step("Run `kops update cluster`, so that kOps writes it again.")];
    };
    let mut findings = Vec::new();
    if let (Some(running), Ok(wanted)) = (declared_version(volume), spec.etcd_version.parse::<Version>())
        && running != wanted
    {
        let finding = Finding::new(&MANAGER_SPEC, format!("The manager will go from etcd {running} to {wanted}"));
        findings.push(if running.leads_to(wanted) {
            finding.severity(Severity::Note).detail("It does that in place, which keeps leases and revisions.")
        } else {
            finding.detail("It does that by copying each key into a new cluster, which drops leases and revisions.")
        });
    }
    let members = live.membership().members.len();
    if members > spec.member_count {
        let (wanted, members) = (spec.member_count, count(members, "member"));
        findings.push(Finding::new(
            &MANAGER_SPEC,
            format!("The manager will reduce the cluster from {members} to {wanted}"),
        ));
    }
    findings
}
