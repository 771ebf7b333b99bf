//! `.snap` files, for a log that is kept: the newest must load, and none may mislead.

use etcdfsck_model::cluster::Cluster;
use etcdfsck_model::{Member, SnapshotRule};

/// Files to write or, without content, to take away; each with the sentence that says why.
pub(super) type SnapChanges = Vec<(String, Option<Vec<u8>>, String)>;

/// `None` if the newest snapshot cannot be had again, so that the log needs a new base.
pub(super) fn mend(member: &Member<'_>) -> Option<SnapChanges> {
    let (log, mut changes) = (&member.log, SnapChanges::new());
    let index = log.snapshot_index();
    let mut has_newest = index == 0;
    for snap in &member.snaps {
        let name = snap.blob.name().to_owned();
        let Some(snapshot) = snap.snapshot().filter(|snapshot| Cluster::from_snapshot(snapshot).is_some()) else {
            changes.push((name.clone(), None, format!("Remove {name}, which cannot be loaded.")));
            continue;
        };
        has_newest |= (snapshot.index, Some(snapshot.term)) == (index, log.term_at(index));
        if snapshot.index > log.state.commit {
            changes.push((name.clone(), None, format!("Remove {name}, which is ahead of the WAL.")));
        } else if let Some(corrected) = &snap.corrected {
            changes.push((
                name.clone(),
                Some(corrected.clone()),
                format!("Correct the flipped bit in {name}: its checksum shows which bit it is."),
            ));
        }
    }
    match (has_newest, member.cluster_at(index)) {
        (true, _) => {}
        (false, _) if member.version.snapshot_rule() == SnapshotRule::LastRecord => {}
        (false, cluster) => {
            let (name, bytes) = cluster?.snap_file(log.term_at(index)?);
            changes.retain(|(other, ..)| *other != name);
            changes.push((name.clone(), Some(bytes), format!("Write {name} again, from the WAL.")));
        }
    }
    Some(changes)
}
