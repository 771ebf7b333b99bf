//! Judging something as a source to restore from, which asks less than starting etcd on it.

use etcdfsck_model::Member;
use etcdfsck_source::container::{self, Stop, Stream};
use etcdfsck_source::store::gardener::{Change, MAX_DELTA_LEN, SnapshotName, decode_delta};
use etcdfsck_source::{Files, Kind};

use crate::catalogue::{Code, backend, directory, log, store};
use crate::{Finding, passes};

/// The findings that do not matter to a restore, which gives the data a new directory and new members.
pub fn immaterial(member: &Member<'_>) -> Vec<&'static Code> {
    let mut immaterial = vec![
        &directory::DIR_MODE,
        &directory::DIR_OWNER,
        &directory::MEMBER_UNKNOWN,
        &directory::MEMBERSHIP_DIFFERS,
        &directory::PATCH_RELEASE,
        &directory::STRAY_FILE,
    ];
    // OpenShift 3 runs `etcdctl backup` and copies the live `db` in afterwards, by when it has moved on.
    if passes::membership::is_outcast(member) && member.backend.records.consistent_index > member.log.last_index() {
        immaterial.extend([&backend::DB_CONSISTENT_INDEX, &log::WAL_ENTRIES_LOST]);
    }
    immaterial
}

/// A failed checksum, after which any value may be wrong. What is left of a file that was only cut can be believed.
pub fn corruption(files: &Files) -> Option<Finding> {
    let damage = files.container_damage();
    let trailer = || (files.kind == Kind::Backup).then(|| passes::backup::check(files)).flatten();
    let container = damage.filter(|damage| !damage.cut).map(passes::container::finding);
    container.or_else(|| trailer().filter(|finding| finding.code == &backend::BACKUP_CHECKSUM))
}

/// The changes in one of Gardener's deltas, or what is wrong with it.
pub fn read_delta(
    stream: Stream<'_>,
    name: Option<&SnapshotName>,
) -> Result<Result<Vec<Change>, Box<Finding>>, container::Error> {
    Ok(match stream.into_bytes(MAX_DELTA_LEN) {
        Ok(bytes) => decode_delta(&bytes, name).map_err(|fault| Finding::new(&store::DELTA_CORRUPT, fault.to_string())),
        Err(Stop::Damaged(damage)) => Err(passes::container::finding(&damage)),
        Err(Stop::Failed(error)) => return Err(error),
    }
    .map_err(Box::new))
}
