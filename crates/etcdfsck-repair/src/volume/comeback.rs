//! `repair` of a volume whose `state` is lost, or names a failed copy.

use std::io;
use std::path::Path;

use etcdfsck_check::catalogue::Concern;
use etcdfsck_check::words::{count, shown_path};
use etcdfsck_check::{Comeback, Diagnosis, version_in_state};
use etcdfsck_model::{Member, Version};
use etcdfsck_source::Files;
use etcdfsck_source::manager::{Node, Volume};
use etcdfsck_source::store::manager::ManagerStore;

use super::{Service, clear, guess_release, nodes_of, retire, token_of};
use crate::error::Result;
use crate::files::{self, contents};
use crate::layout::Layout;
use crate::layout::Place;
use crate::loss::{Loss, LossKind, LostKey};
use crate::plan::{Plan, Voters};
use crate::refusal::Refusal;
use crate::session::Session;

/// `None` if the directory in service is the right one. `release` is the etcd that the operator has named.
pub fn plan(
    session: &mut Session,
    diagnosis: &Diagnosis<'_>,
    store: Option<&ManagerStore>,
    release: Option<Version>,
) -> Result<Option<Plan<'static>>> {
    let (Some(volume), Some(comeback)) = (&diagnosis.member.files.volume, &diagnosis.comeback) else { return Ok(None) };
    let mut plan = Plan::default();
    let comeback = choice_of_operator(diagnosis, volume, comeback, &mut plan)?;
    session.directory.lock_directory_too(&comeback.dir)?;
    let files = Files::open(&comeback.dir, None)?;
    let returning = Diagnosis::of(&files);
    let member = &returning.member;
    let service = Service {
        token: token_of(volume, &comeback.dir),
        nodes: nodes_of(&member.membership(), &known_nodes(diagnosis, volume)),
        version: match release.or_else(|| known_release(diagnosis, store, member.version)) {
            Some(release) => release,
            None => guess_release(member.version, &mut plan),
        },
    };
    let home = service.dir_on(volume)?;
    if let Some(refusal) = obstacle(&returning, &service, &home, &comeback)? {
        return Ok(Some(Plan::refused(refusal)));
    }

    service.begin(session, volume, &mut plan)?;
    if home != comeback.dir {
        let served = member.served().keys;
        let (from, to) = (shown_path(&volume.relative(&comeback.dir)), shown_path(&volume.relative(&home)));
        let (keys, revision) = (count(served.count(), "key"), served.revision());
        plan.step(format!("Copy {from} to {to}: {keys} at revision {revision}, with their leases."));
        copy_member(&Layout::new(&comeback.dir, None)?, session.layout(), &mut plan)?;
        clear(session, &mut plan)?;
        retire(session, volume, &comeback.dir, &mut plan)?;
    }
    if let Some(displaced) = &comeback.displaces {
        retire(session, volume, displaced, &mut plan)?;
        let files = Files::open(displaced, None)?;
        weigh(&Member::read(&files), member, &mut plan);
    } else if let Some(reason) = sign_of_a_successor(volume, &service, home != comeback.dir) {
        plan.losses.push(Loss::new(LossKind::Unproven, reason));
    }
    advise(&service, store, home != comeback.dir, &mut plan);
    plan.voters = Voters::of(member);
    plan.afterwards = Some(diagnosis.report.subject.check_without_copies());
    Ok(Some(plan))
}

/// `--from` with a retired directory of this volume picks that one.
fn choice_of_operator(
    diagnosis: &Diagnosis<'_>,
    volume: &Volume,
    proposed: &Comeback,
    plan: &mut Plan<'_>,
) -> Result<Comeback> {
    let retired = volume.data.iter().chain(&volume.trashcan).map(|dir| &dir.path).chain(&volume.legacy_dir);
    for dir in retired.filter(|dir| Some(dir.as_path()) != volume.live_dir()) {
        for source in &diagnosis.sources {
            if files::resolve(&source.member().files.root)? == *dir {
                plan.uses(source.path());
                let is_in_data = |path: &&Path| volume.data.iter().any(|dir| dir.path == *path);
                let in_service = proposed.displaces.as_deref().or(Some(&*proposed.dir).filter(is_in_data));
                let displaces = in_service.filter(|path| path != dir).map(Path::to_owned);
                return Ok(Comeback { dir: dir.clone(), displaces });
            }
        }
    }
    Ok(proposed.clone())
}

fn known_nodes(diagnosis: &Diagnosis<'_>, volume: &Volume) -> Vec<Node> {
    let peers = diagnosis.sources.iter().filter_map(|source| source.member().files.volume.as_ref());
    let clusters = [volume].into_iter().chain(peers).filter_map(Volume::cluster);
    clusters.flat_map(|cluster| cluster.nodes.clone()).collect()
}

/// A release of this series that the manager is known to have: from a `state`, the cluster spec or a recent backup.
fn known_release(diagnosis: &Diagnosis<'_>, store: Option<&ManagerStore>, series: Version) -> Option<Version> {
    const MOST_META_FILES_READ: usize = 20;
    let members = [&diagnosis.member].into_iter().chain(diagnosis.sources.iter().map(|source| source.member()));
    let mut releases: Vec<Version> =
        members.filter_map(|member| version_in_state(member.files.volume.as_ref()?)).collect();
    if let Some(store) = store {
        let newest = store.backups.iter().rev().take(MOST_META_FILES_READ);
        let written_by = newest.filter_map(|backup| store.version_of(backup).ok()?);
        let named = store.spec.iter().map(|spec| spec.etcd_version.clone()).chain(written_by);
        releases.extend(named.filter_map(|text| text.parse::<Version>().ok()));
    }
    releases.into_iter().find(|release| release.series() == series.series())
}

fn obstacle(returning: &Diagnosis<'_>, service: &Service, home: &Path, comeback: &Comeback) -> Result<Option<Refusal>> {
    let (member, name) = (&returning.member, shown_path(&comeback.dir));
    // Damage to a directory that stays where it is can be repaired once `state` names it.
    let stays = home == comeback.dir && !service.nodes.is_empty();
    if let Some(finding) = returning.error_in(Concern::Identity).or(returning.damage().filter(|_| !stays)) {
        return Ok(Some(Refusal::because_of(
            &format!("{name} has the data, but etcd cannot serve it."),
            finding,
            returning,
        )));
    }
    let reason = if service.nodes.is_empty() {
        format!("{name} does not show who its members are.")
    } else if !member.version.has_backend() {
        format!("{name} is from etcd 2, which etcd-manager does not run.")
    } else if !member.version.leads_to(service.version) {
        format!("etcd {} does not start on {name}.", service.version)
    } else if home != comeback.dir && comeback.displaces.as_deref() != Some(home) && holds_log(home)? {
        format!("{} already holds a member, so {name} cannot be copied there.", shown_path(home))
    } else {
        return Ok(None);
    };
    Ok(Some(Refusal::unrepairable(reason).instead("Restore a backup: `etcdfsck restore BACKUP --out VOLUME`.")))
}

fn holds_log(dir: &Path) -> Result<bool> {
    let layout = Layout::new(dir, None)?;
    Ok(layout.member_files()?.iter().any(|path| layout.is_read_by_etcd(path)))
}

fn copy_member(from: &Layout, to: &Layout, plan: &mut Plan<'_>) -> Result<()> {
    for path in from.member_files()?.into_iter().filter(|path| from.is_read_by_etcd(path)) {
        let Some(target) = from.counterpart(&path, to) else { continue };
        let original = files::resolve(&path)?;
        plan.put(Place::Other(target.clone()), contents::copied_size(&original)?, move |file| {
            contents::copy_into(&original, file, &target).map(drop).map_err(|error| match error {
                crate::error::Error::Io { cause, .. } => cause,
                other => io::Error::other(other.to_string()),
            })
        });
    }
    Ok(())
}

/// Why a later directory may have been in service, of which nothing is left to weigh.
fn sign_of_a_successor(volume: &Volume, service: &Service, comes_back: bool) -> Option<String> {
    if let Some(named) = volume.cluster().filter(|cluster| comes_back || cluster.token != service.token) {
        return Some(format!(
            "`state` names the directory {}, which is gone. All data that it held is lost.",
            named.token
        ));
    }
    // When the manager retires a directory and starts no other, `state` keeps the version and nothing else.
    let is_retired = volume.readable_state().is_some_and(|state| !state.etcd_version.is_empty());
    let was_last = volume.data.is_empty() && (is_retired || (volume.awaits_adoption() && volume.trashcan.is_empty()));
    let message = "Nothing shows that this was the last directory in service. If there was a later one, its data is \
                   lost. `etcdfsck audit` on the backup store shows whether there is a later backup.";
    (comes_back && !was_last).then(|| message.to_owned())
}

/// Names what clients wrote to the directory that goes out of service.
fn weigh(displaced: &Member<'_>, returning: &Member<'_>, plan: &mut Plan<'_>) {
    let (gone, back) = (displaced.logged().keys, returning.served().keys);
    let lost = gone.values_unknown_to(&back);
    if !lost.is_empty() || !gone.is_bare_copy() {
        let message = "The cluster that is being replaced has accepted writes of its own. Those writes are lost, and \
                       keys that it has deleted come back.";
        let keys = lost.iter().map(|row| LostKey::new(row.key, back.get(row.key).map(|old| old.mod_revision)));
        plan.losses.push(Loss::new(LossKind::LaterWrites, message).with_keys(keys));
        plan.note("Restart the Kubernetes components afterwards: they have seen revisions from a different history.");
    }
}

fn advise(service: &Service, store: Option<&ManagerStore>, comes_back: bool, plan: &mut Plan<'_>) {
    match store {
        Some(store) => {
            for command in &store.commands {
                let command = shown_path(&store.locate(&command.key));
                plan.note(format!(
                    "Delete {command} before etcd-manager starts. Otherwise it moves this directory to `data-trashcan`."
                ));
            }
            if store.marker.is_none() {
                let marker = shown_path(&store.locate(etcdfsck_source::store::manager::MARKER));
                plan.note(format!(
                    "Create {marker} before etcd-manager starts. Otherwise it moves this directory to `data-trashcan`."
                ));
            }
        }
        None if comes_back => plan.note(
            "If the backup store has a restore command, or its marker is missing, etcd-manager moves this directory to \
             `data-trashcan` again. Before etcd-manager starts, run `etcdfsck check VOLUME --from STORE`.",
        ),
        None => {}
    }
    if comes_back && service.nodes.len() > 1 {
        plan.note(format!(
            "Do this on every node before any etcd-manager starts, and only if no node has a good live directory. Each \
             node must get the token {}. To verify that, run `etcdfsck check` on all the volumes together.",
            service.token
        ));
    }
}
