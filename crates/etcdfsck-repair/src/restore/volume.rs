//! `restore` onto an etcd-manager volume, in place. Unlike the manager's own restore it keeps leases and revisions.

use std::path::{Path, PathBuf};

use etcdfsck_check::{Command, Diagnosis, version_in_state};
use etcdfsck_model::cluster::Membership;
use etcdfsck_model::replay::Keyspace;
use etcdfsck_model::{Member, Overlap};
use etcdfsck_source::manager::{Node, Volume};
use etcdfsck_source::{Files, Kind};

use super::{Founding, Names, Written, found_cluster};
use crate::build::Contents;
use crate::error::{Error, Result};
use crate::loss::{Loss, LossKind, LostKey, RevisionRange};
use crate::outcome::Made;
use crate::plan::{Plan, Voters};
use crate::refusal::{Refusal, RefusalKind};
use crate::session::{Begun, Call, Session};
use crate::volume::{Service, clear, guess_release, nodes_of, retire, token_of};
use crate::write::Request;

/// A locked volume.
pub struct OnVolume {
    session: Session,
    volume: Volume,
    names: Names,
    /// The directory that the result replaces: the live one, or the one that a lost `state` would name.
    replaced: Option<PathBuf>,
    /// The directory that tells most about the members.
    witness: Option<PathBuf>,
}

impl OnVolume {
    /// `None` if `out` is no volume.
    pub fn lock(out: &Path, names: Names, undo_dir: Option<PathBuf>, no_undo: bool) -> Result<Option<Self>> {
        if !matches!(Volume::open(out), Ok(Some(_))) {
            return Ok(None);
        }
        let call = Call {
            // Never equal to an interrupted one, which is thus finished before this one goes on.
            request: Request::new("restore", [jiff::Timestamp::now().to_string().into()].into_iter()),
            command_line: Command::new(["restore"]),
            apply: true,
            // Consent is asked for before there is a plan.
            accept_loss: true,
            out: None,
            undo_dir,
            no_undo,
            wal_dir: None,
        };
        let unfinished = || Error::unusable(out, "an earlier write had to be finished first; run this again");
        let Begun::Ready(session) = Session::begin(Files::open(out, None)?, call)? else { return Err(unfinished()) };
        let files = session.open()?;
        let last = (files.kind == Kind::Empty).then(|| Diagnosis::of(&files).comeback).flatten();
        let volume = files.volume.ok_or_else(unfinished)?;
        let witness = match last {
            Some(last) => Some(last.displaces.unwrap_or(last.dir)),
            None => volume.live_dir().filter(|_| files.kind != Kind::Empty).map(Path::to_owned),
        };
        let is_in_service = |dir: &PathBuf| volume.trashcan.iter().all(|retired| retired.path != *dir);
        let replaced = witness.clone().filter(is_in_service);
        Ok(Some(Self { session: *session, volume, names, replaced, witness }))
    }

    /// Names in `account` what the volume has and `restored` lacks.
    pub(super) fn require_consent(
        &self,
        restored: &Keyspace<'_>,
        consents: bool,
        account: &mut Plan<'_>,
    ) -> Result<()> {
        let Some(dir) = &self.replaced else { return Ok(()) };
        let files = Files::open(dir, None)?;
        let losses = losses(&Diagnosis::of(&files), restored);
        let is_refused = !losses.is_empty() && !consents;
        account.losses.extend(losses);
        if !is_refused {
            return Ok(());
        }
        let refusal =
            Refusal::new(RefusalKind::NeedsAcceptLoss, "The volume may hold writes that the backup does not have.")
                .offering(
                    "To see whether it can be repaired instead:",
                    Command::new(["repair"]).with_path(&self.volume.root),
                )
                .instead("To restore anyway, add --accept-loss. The old files are saved in the undo record.");
        Err(Error::Refused(refusal))
    }

    pub(super) fn write<'a>(
        mut self,
        contents: Contents<'a>,
        backup: &Member<'_>,
        made: Made,
        mut plan: Plan<'a>,
        account: &mut Plan<'_>,
    ) -> Result<Written> {
        let witness_files = self.witness.as_deref().map(|dir| Files::open(dir, None)).transpose()?;
        let witness = witness_files.as_ref().map(Member::read);
        let token = self.token()?;
        let founding = self.founding(&token, witness.as_ref(), backup, made)?;
        let version = match version_in_state(&self.volume).filter(|declared| backup.version.leads_to(*declared)) {
            Some(declared) => declared,
            None => guess_release(backup.version, &mut plan),
        };
        let service = Service { token, nodes: nodes_of(&founding.membership, self.known_nodes()), version };
        let home = service.dir_on(&self.volume)?;
        if self.replaced.as_ref() != Some(&home) && home.join("member").exists() {
            return Err(Error::unusable(&home, "already exists; name another --initial-cluster-token"));
        }
        service.begin(&mut self.session, &self.volume, &mut plan)?;
        found_cluster(contents, backup, &founding, &mut plan);
        clear(&self.session, &mut plan)?;
        if let Some(replaced) = &self.replaced {
            retire(&mut self.session, &self.volume, replaced, &mut plan)?;
        }
        if service.nodes.len() > 1 {
            plan.note(format!(
                "Restore the same backup with the same flags on every other node, before any etcd-manager starts. Each \
                 node must get the cluster ID {:x}.",
                founding.identity.cluster_id
            ));
        } else if witness.is_none_or(|old| old.membership().members.len() <= 1) {
            plan.voters = Voters::Sole;
        }
        plan.note(
            "If the backup store has a restore command, or its marker is missing, etcd-manager moves the restored \
             directory to `data-trashcan`. Before etcd-manager starts, run `etcdfsck check VOLUME --from STORE`.",
        );
        plan.losses.clone_from(&account.losses);
        let mut outcome = self.session.prepare(plan)?.run()?;
        if let Some(refusal) = outcome.refusal {
            return Err(Error::Refused(refusal));
        }
        account.steps.append(&mut outcome.steps);
        account.notes.append(&mut outcome.notes);
        Ok(Written { made, identity: founding.identity, applied: outcome.applied.unwrap_or_default() })
    }

    fn known_nodes(&self) -> &[Node] {
        self.volume.cluster().map_or(&[], |cluster| &cluster.nodes)
    }

    fn token(&self) -> Result<String> {
        let in_state = self.volume.cluster().map(|cluster| cluster.token.clone());
        let of_dir = self.witness.as_ref().map(|dir| token_of(&self.volume, dir));
        let token = self.names.token.clone().or(in_state).or(of_dir);
        token.ok_or_else(|| self.lacks("the token of its cluster", "--initial-cluster-token"))
    }

    fn founding(&self, token: &str, witness: Option<&Member<'_>>, backup: &Member<'_>, made: Made) -> Result<Founding> {
        let membership = witness.map(Member::membership).unwrap_or_default();
        let nodes = self.nodes(&membership, &backup.membership());
        let peers = nodes.iter().flat_map(|node| node.peer_urls.iter().map(|url| format!("{}={url}", node.name)));
        let peers = Some(peers.collect::<Vec<_>>().join(",")).filter(|peers| !peers.is_empty());
        let peers = self.names.initial_cluster.clone().or(peers);
        let peers = peers.ok_or_else(|| self.lacks("the members of its cluster", "--initial-cluster"))?;

        let own = witness.and_then(Member::id).and_then(|id| membership.members.get(&id));
        let own = own.map(|own| own.name.clone()).filter(|name| !name.is_empty());
        let sole = if let [node] = &nodes[..] { Some(node.name.clone()) } else { None };
        let name = self.names.name.clone().or(own).or(self.volume.node_name.clone()).or(sole);
        let name = name.ok_or_else(|| self.lacks("which node it belongs to", "--name"))?;

        // With the old IDs, a node that was not restored, or from another backup, would pass for a peer.
        let salted = format!("{token}@{}.{}", backup.backend.records.consistent_index, made.revision);
        Founding::new(&name, Some(&peers), self.names.peer_urls.as_deref(), &salted)
            .map_err(|problem| Error::unusable(&self.volume.root, problem))
    }

    /// `state` lists only those who were there when this node joined, so etcd's own lists come first. None if one of
    /// those has a member without a name: leaving it out would found another cluster than the other nodes do.
    fn nodes(&self, on_volume: &Membership, in_backup: &Membership) -> Vec<Node> {
        let known = self.known_nodes();
        let has_node = |node: &Node| in_backup.members.values().any(|member| member.peer_urls == node.peer_urls);
        let members = if !on_volume.members.is_empty() {
            on_volume
        } else if !known.is_empty() && known.iter().all(has_node) {
            in_backup
        } else {
            return known.to_vec();
        };
        let nodes = nodes_of(members, known);
        if nodes.len() == members.members.len() { nodes } else { Vec::new() }
    }

    fn lacks(&self, what: &str, flag: &str) -> Error {
        Error::unusable(&self.volume.root, format!("nothing on this volume shows {what}; give {flag}"))
    }
}

fn losses(old: &Diagnosis<'_>, restored: &Keyspace<'_>) -> Vec<Loss> {
    let keys = old.member.logged().keys;
    let is_one_history = Overlap::of(keys.rows(), restored.rows()).is_related();
    let is_ahead = is_one_history && keys.revision() > restored.revision();
    let lost = keys.values_unknown_to(restored);
    let mut losses = Vec::new();
    if !lost.is_empty() || is_ahead || !(is_one_history || keys.is_bare_copy()) {
        let message = "The volume has writes that the backup does not have. Keys that were deleted on the volume after \
                       the backup come back.";
        let named = lost.iter().map(|row| LostKey::new(row.key, restored.get(row.key).map(|old| old.mod_revision)));
        let mut loss = Loss::new(LossKind::LaterWrites, message).with_keys(named);
        loss.revisions
            .extend(is_ahead.then(|| RevisionRange { first: restored.revision() + 1, last: keys.revision() }));
        losses.push(loss);
    }
    if old.damage().is_some() {
        let message = "The volume's directory is damaged, so not all of its later writes can be listed.";
        losses.push(Loss::new(LossKind::Unproven, message));
    }
    losses
}
