//! An etcd-manager volume: `state` against the data, the live directory against the one that it replaced, the store
//! against both, and several volumes against each other.

mod next_start;
mod retired;
mod state;
mod succession;
mod together;

use std::path::PathBuf;

use etcdfsck_model::Member;
use etcdfsck_source::Kind;
use etcdfsck_source::manager::Volume;
use etcdfsck_source::store::manager::ManagerStore;

use self::retired::Retired;
pub use self::state::declared_version;
pub use self::together::against_volume;
use crate::Findings;
use crate::catalogue::migration::MANAGER_STATE;
use crate::catalogue::{Remedy, Tool};

/// The directory of a volume that should be in service, and is not.
#[derive(Clone, Debug)]
pub struct Comeback {
    pub dir: PathBuf,
    /// The failed copy, or the new cluster, that stands in its place.
    pub displaces: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub allow_empty: bool,
    pub store: Option<&'a ManagerStore>,
    /// What the live directory lacks may be due to damage, or be on its way from a peer.
    pub is_live_in_doubt: bool,
}

pub(crate) fn check(
    volume: &Volume,
    live: &Member<'_>,
    context: Context<'_>,
    findings: &mut Findings,
) -> Option<Comeback> {
    let retired = Retired::survey(volume, findings);
    let mut comeback = None;
    state::check_unfinished(volume, findings);
    if live.files.kind != Kind::Empty {
        state::check(volume, live, findings);
        if !context.is_live_in_doubt
            && let Some(better) = succession::check(volume, live, &retired, context.store, findings)
        {
            comeback = Some(Comeback { dir: better, displaces: volume.live_dir().map(PathBuf::from) });
        }
    } else if !(context.allow_empty && retired.dirs.is_empty()) {
        comeback = without_live_directory(volume, &retired, context.store);
        let finding = state::in_state(&MANAGER_STATE, state::why_no_live_directory(volume));
        findings.push(match comeback {
            Some(_) => finding,
            None => finding.next_step(
                "No directory here holds data. If other nodes have it, empty this volume, and the manager fills it \
                 from them. Otherwise restore a backup: `etcdfsck restore BACKUP --out VOLUME`.",
            ),
        });
    }
    let adoption = next_start::check(volume, live, context.store, findings);
    comeback.or(adoption)
}

/// The directory that `state` named, or most likely did, unless that is a failed copy of an earlier one.
fn without_live_directory(volume: &Volume, retired: &Retired, store: Option<&ManagerStore>) -> Option<Comeback> {
    let Some(last) = retired.last_in_service(volume) else {
        return retired.predecessor().map(|dir| Comeback { dir: dir.path.clone(), displaces: None });
    };
    let better = last.read(|diagnosis| {
        let (others, mut unheard) = (retired.without(last), Findings::default());
        let is_sound = diagnosis.damage().is_none();
        is_sound.then(|| succession::check(volume, &diagnosis.member, &others, store, &mut unheard)).flatten()
    });
    Some(match better.flatten() {
        Some(dir) => Comeback { dir, displaces: Some(last.path.clone()) },
        None => Comeback { dir: last.path.clone(), displaces: None },
    })
}

const REPAIR: Remedy = Remedy::Run(Tool::Repair);
