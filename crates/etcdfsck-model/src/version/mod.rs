//! etcd releases, and the one table of how they differ: here in how they start.

mod apply;
mod flags;

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u8,
    pub minor: u8,
    pub patch: u16,
}

/// How a release picks the snapshot that it starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotRule {
    /// The newest `.snap` file that loads.
    NewestFile,
    /// The newest that loads and has a record in the log.
    NewestConfirmedFile,
    /// The log's last record; files are not read.
    LastRecord,
}

const fn v3(minor: u8, patch: u16) -> Version {
    Version { major: 3, minor, patch }
}

impl Version {
    /// The newest known release of each series.
    pub const NEWEST: [Self; 9] = [
        Self { major: 2, minor: 3, patch: 8 },
        v3(0, 17),
        v3(1, 20),
        v3(2, 32),
        v3(3, 27),
        v3(4, 45),
        v3(5, 37),
        v3(6, 18),
        v3(7, 5),
    ];

    /// The newest known release of this series.
    pub fn newest_of(major: u8, minor: u8) -> Self {
        let known = Self::NEWEST.into_iter().find(|known| known.series() == (major, minor));
        known.unwrap_or(Self { major, minor, patch: 0 })
    }

    /// The release of this series that current etcd-managers bundle. They run no other.
    pub fn bundled_by_manager(self) -> Self {
        let bundled = [v3(1, 12), v3(2, 24), v3(3, 17), v3(4, 13), v3(5, 30), v3(6, 11)];
        bundled.into_iter().find(|release| release.series() == self.series()).unwrap_or(self)
    }

    /// Whether `later` starts on the files of this release: it is of the same series, or of the next.
    pub fn leads_to(self, later: Self) -> bool {
        self.major == later.major && matches!(later.minor.checked_sub(self.minor), Some(0 | 1))
    }

    pub fn series(self) -> (u8, u8) {
        (self.major, self.minor)
    }

    /// Whether this is one of `first_releases` or later in its series, or of a later series than all of them.
    fn since(self, first_releases: &[Self]) -> bool {
        match first_releases.iter().find(|first| first.series() == self.series()) {
            Some(first) => self >= *first,
            None => first_releases.iter().all(|first| self > *first),
        }
    }

    /// The first release after this one from which a series is free of a defect.
    pub fn first_without(self, has_defect: fn(Self) -> bool) -> Self {
        let mut mended = Self::NEWEST.into_iter().filter(|newest| *newest > self && !has_defect(*newest));
        let Some(mut first) = mended.next() else { return Self { patch: self.patch.saturating_add(1), ..self } };
        while first.patch > 0 && !has_defect(Self { patch: first.patch - 1, ..first }) {
            first.patch -= 1;
        }
        first
    }

    pub fn has_backend(self) -> bool {
        self >= v3(0, 0)
    }

    pub fn snapshot_rule(self) -> SnapshotRule {
        if self >= v3(7, 0) {
            SnapshotRule::LastRecord
        } else if self.since(&[v3(3, 21), v3(4, 8)]) {
            SnapshotRule::NewestConfirmedFile
        } else {
            SnapshotRule::NewestFile
        }
    }

    /// Any entry of the WAL directory counts as a log, not only a `.wal` name.
    pub fn takes_any_file_for_a_log(self) -> bool {
        self < v3(4, 0)
    }

    /// A bad last record with a sector of zeros passes as torn.
    pub fn detects_torn_writes(self) -> bool {
        self >= v3(0, 0)
    }

    /// Its protobuf library reports a record that ends inside a field as an early end of the file.
    pub fn takes_short_records_for_torn(self) -> bool {
        self < v3(7, 0)
    }

    /// It takes the checksum that its first segment continues for a mismatch.
    pub fn refuses_purged_log(self) -> bool {
        self == v3(3, 21) || self == v3(4, 8)
    }

    /// A length word of 10 MiB or more is fatal, even where it wrote that record itself.
    pub fn caps_record_size(self) -> bool {
        self.since(&[v3(2, 32), v3(3, 23), v3(4, 10)]) && self < v3(5, 5)
    }

    /// A frame that runs past the end of the file is fatal instead of torn.
    pub fn refuses_cut_frames(self) -> bool {
        (v3(5, 5)..v3(5, 7)).contains(&self)
    }

    pub fn refuses_loose_directory_mode(self) -> bool {
        (v3(3, 23)..=v3(3, 24)).contains(&self) || (v3(4, 10)..=v3(4, 12)).contains(&self)
    }

    /// Even a backend that never stored a consistent index must be as new as the snapshot.
    pub fn needs_backend_at_snapshot(self) -> bool {
        self >= v3(2, 0)
    }

    /// No freelist is stored, so opening the backend walks every page.
    pub fn walks_backend_at_start(self) -> bool {
        self >= v3(3, 0)
    }

    /// It has bbolt 1.3.7 or later, where that walk also tests the order of keys, and every read the ID of its page.
    pub fn checks_key_order_at_start(self) -> bool {
        self.since(&[v3(4, 24), v3(5, 8)])
    }

    /// Having moved a leader's `.snap.db` into place at start, it goes on reading the backend that it has closed.
    pub fn panics_after_installing_backend(self) -> bool {
        (v3(5, 0)..v3(5, 2)).contains(&self)
    }

    /// Where an interrupted compaction has taken the newest rows, it counts on from the rows that are left.
    pub fn overlooks_unfinished_compaction(self) -> bool {
        !self.since(&[v3(4, 32), v3(5, 14)])
    }

    pub fn overlooks_negative_leases(self) -> bool {
        !self.since(&[v3(4, 20), v3(5, 3)])
    }

    /// After a start only `root` has any right, until a user or role changes.
    pub fn forgets_permissions_at_start(self) -> bool {
        self == v3(4, 20)
    }

    pub fn reads_users_at_start(self) -> bool {
        self.since(&[v3(4, 21), v3(5, 5)])
    }

    /// At its own announcement it reads the backend's members, and removes those that raft does not know.
    pub fn removes_zombies(self) -> bool {
        (v3(5, 26)..v3(6, 0)).contains(&self)
    }

    /// All buckets are exact at the consistent index, and its term and the voters are stored with it.
    pub fn stores_term(self) -> bool {
        self >= v3(5, 0)
    }

    /// Members come from the backend, not from the v2 store.
    pub fn trusts_backend_membership(self) -> bool {
        self >= v3(6, 0) || self == v3(5, 0)
    }

    /// It makes each change that it replays to its list of members, even one that the backend has applied.
    pub fn repeats_applied_member_changes(self) -> bool {
        self < v3(6, 0)
    }

    /// It cannot replay the removal of a member that the backend no longer lists.
    pub fn panics_on_repeated_removal(self) -> bool {
        self == v3(5, 0)
    }

    /// Nor the promotion or the new peer URLs of such a member.
    pub fn panics_on_change_of_removed_member(self) -> bool {
        self == v3(5, 0) || self == v3(6, 0)
    }

    /// It passes over that promotion, and counts the member as a learner until the replay comes to its removal.
    pub fn skips_promotion_of_removed_member(self) -> bool {
        (v3(6, 1)..v3(6, 4)).contains(&self)
    }

    /// Replaying a learner's new peer URLs makes it a voter too early, so that its promotion never reaches raft.
    pub fn forgets_promotion_after_update(self) -> bool {
        (v3(6, 12)..v3(7, 0)).contains(&self)
    }

    /// A change after the consistent index reaches raft only if it fits the backend's members, which raft does not count.
    pub fn validates_member_changes_by_backend(self) -> bool {
        self.series() == (3, 6)
    }

    /// Later ones take v2 requests only with `--enable-v2`.
    pub fn serves_v2_by_default(self) -> bool {
        self < v3(4, 0)
    }

    pub fn has_v2_store(self) -> bool {
        self < v3(6, 0)
    }

    /// Its test for v2 data passes what v2 auth leaves behind once every user and role is deleted.
    pub fn accepts_emptied_v2_auth(self) -> bool {
        self.since(&[v3(5, 22), v3(6, 3)])
    }

    /// Later ones drop the v2 requests by which older members announce themselves, if they can read them at all.
    pub fn applies_v2_announcements(self) -> bool {
        self < v3(7, 0)
    }

    /// Copes with the v2 requests by which older members announce themselves and the cluster version.
    pub fn decodes_v2_requests(self) -> bool {
        !(v3(7, 0)..v3(7, 4)).contains(&self)
    }

    pub fn checks_storage_version(self) -> bool {
        self >= v3(6, 0) || (v3(4, 31)..v3(5, 0)).contains(&self)
    }

    /// While a downgrade is enabled it starts if, and only if, it is the target.
    pub fn joins_only_as_downgrade_target(self) -> bool {
        self.series() == (3, 5)
    }

    /// Raft's voters are the backend's members, not the snapshot's.
    pub fn takes_voters_from_backend(self) -> bool {
        self >= v3(7, 0)
    }

    /// Two members with the same consistent index hold the same leases, alarms and users too.
    pub fn commits_index_with_data(self) -> bool {
        self >= v3(5, 5)
    }

    /// A follower that is catching up applies committed entries while it is still writing them to its log.
    pub fn applies_before_logging(self) -> bool {
        self >= v3(6, 0) || !self.since(&[v3(4, 21), v3(5, 5)])
    }

    /// It announces itself with a v3 request, on which members of 3.4 and older panic.
    pub fn announces_itself_in_v3(self) -> bool {
        self >= v3(6, 0)
    }
}

impl Default for Version {
    fn default() -> Self {
        Self::newest_of(3, 5)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected a version such as 3.5 or 3.5.16")]
pub struct NotAVersion;

impl FromStr for Version {
    type Err = NotAVersion;

    /// `X.Y` stands for the newest release of that series.
    fn from_str(text: &str) -> Result<Self, NotAVersion> {
        let mut parts = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default().split('.');
        let mut number = || parts.next().and_then(|part| part.parse().ok()).ok_or(NotAVersion);
        let series = Self::newest_of(number()?, number()?);
        match (parts.next(), parts.next()) {
            (None, _) => Ok(series),
            (Some(patch), None) => Ok(Self { patch: patch.parse().map_err(|_| NotAVersion)?, ..series }),
            _ => Err(NotAVersion),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backported_behaviour_starts_separately_in_each_series() {
        let caps = |text: &str| text.parse::<Version>().unwrap().caps_record_size();
        assert_eq!(
            ["3.1", "3.3.15", "3.3", "3.4.9", "v3.5.4", "3.5"].map(caps),
            [false, false, true, false, true, false]
        );
        assert!("3".parse::<Version>().is_err());
    }

    #[test]
    fn the_release_to_move_to_is_not_followed_by_the_same_defect() {
        assert_eq!(v3(3, 21).first_without(Version::refuses_purged_log), v3(3, 22));
        assert_eq!(v3(6, 1).first_without(Version::skips_promotion_of_removed_member), v3(6, 4));
        // 3.4.0 to 3.4.9 read a large record too, but their series ends with the defect.
        assert_eq!(v3(3, 27).first_without(Version::caps_record_size), v3(5, 5));
        assert_eq!(v3(6, 99).first_without(Version::validates_member_changes_by_backend), v3(7, 0));
    }
}
