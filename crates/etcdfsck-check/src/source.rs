//! Vets what is given with `--from`. Every command takes a source for what is decided here.

use std::path::Path;

use etcdfsck_model::past::Journal;
use etcdfsck_model::{Kinship, Member, Overlap, Tie};
use etcdfsck_source::{Files, Kind};

use crate::Diagnosis;
use crate::catalogue::Concern;
use crate::words::shown_path;

/// A backup, a peer, or an earlier copy of the member.
pub struct Source<'a> {
    pub diagnosis: Diagnosis<'a>,
    pub rows: Rows,
    pub log: LogOwner,
    /// Of a member of the target's cluster ID: whether it is of its history too.
    pub tie: Option<Tie>,
    /// With the backend of the target.
    pub overlap: Overlap,
}

/// What the rows of a source are good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// They are of the target's history.
    Related,
    /// Too few are shared to tell. They verify nothing, but may replace a backend that is gone.
    Unproven,
    OtherHistory,
    /// Its own files contradict them.
    Damaged,
    /// Any byte may be wrong, in its log too.
    FailedChecksum,
    /// It is the target.
    Itself,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogOwner {
    /// It has no log.
    Nobody,
    /// Another member of the target's cluster.
    Peer,
    /// It has a peer's IDs, but has run as another cluster, or cannot be shown not to have.
    Namesake,
    /// An earlier copy of the target, which must not pass for a witness of how far its log went.
    SameMember,
    OtherCluster,
}

/// What decides [`Rows`].
#[derive(Clone, Copy, Debug)]
struct Facts {
    is_target: bool,
    fails_checksum: bool,
    has_wrong_rows: bool,
    kinship: Kinship,
}

impl Facts {
    fn judge(self) -> Rows {
        match self {
            Self { is_target: true, .. } => Rows::Itself,
            Self { fails_checksum: true, .. } => Rows::FailedChecksum,
            Self { has_wrong_rows: true, .. } => Rows::Damaged,
            Self { kinship: Kinship::Same | Kinship::Mostly, .. } => Rows::Related,
            Self { kinship: Kinship::Unknown, .. } => Rows::Unproven,
            Self { kinship: Kinship::Other, .. } => Rows::OtherHistory,
        }
    }
}

impl<'a> Source<'a> {
    pub fn vet_all(target: &Member<'_>, all: &'a [Files]) -> Vec<Self> {
        let own = target.log.identity;
        // A target that has lost its log is of the cluster of the first source that has one.
        let mut cluster_id = own.map(|identity| identity.cluster_id);
        let mut sources = Vec::new();
        for files in all {
            let diagnosis = Diagnosis::of(files);
            let copy = &diagnosis.member;
            let log = match copy.log.identity {
                None => LogOwner::Nobody,
                Some(identity) if Some(identity) == own => LogOwner::SameMember,
                Some(identity) if *cluster_id.get_or_insert(identity.cluster_id) == identity.cluster_id => {
                    LogOwner::Peer
                }
                Some(_) => LogOwner::OtherCluster,
            };
            let overlap = Overlap::of(target.backend.history.decoded(), copy.served().keys.rows());
            let facts = Facts {
                is_target: target
                    .backend_file
                    .zip(copy.backend_file)
                    .is_some_and(|(own, other)| own.is_same_file(other)),
                fails_checksum: diagnosis.failed_checksum().is_some(),
                has_wrong_rows: diagnosis.as_backup().iter().any(|it| it.is_error() && it.concern() == Concern::Rows),
                kinship: overlap.kinship(),
            };
            let tie = matches!(log, LogOwner::Peer | LogOwner::SameMember).then(|| target.tie_to(copy));
            sources.push(Self { rows: facts.judge(), log, tie, overlap, diagnosis });
        }
        tie_through_peers(&mut sources);
        for source in &mut sources {
            if source.log == LogOwner::Peer && is_namesake(source.tie, target.is_blank()) {
                source.log = LogOwner::Namesake;
            }
            // The member's own directory from before a restore stays good for the rows that it is seen to share.
            let is_shared = source.log == LogOwner::SameMember && source.rows == Rows::Related;
            if source.tie == Some(Tie::Broken) && matches!(source.rows, Rows::Related | Rows::Unproven) && !is_shared {
                source.rows = Rows::OtherHistory;
            }
        }
        sources
    }

    pub fn member(&self) -> &Member<'a> {
        &self.diagnosis.member
    }

    pub fn path(&self) -> &Path {
        &self.member().files.name
    }

    /// For a sentence.
    pub fn name(&self) -> String {
        shown_path(self.path())
    }

    pub fn has_usable_rows(&self) -> bool {
        // A peer's own directory would be tied to the member, so one that is not stands in for no backend.
        let may_stand_in = self.rows == Rows::Unproven && self.log != LogOwner::Namesake;
        (self.rows == Rows::Related || may_stand_in) && self.member().backend_file.is_some()
    }

    /// As [`Self::rows`]. Where compaction has left the two no row in common, the target's log may still tell.
    pub fn rows_by_the_log_of<'t>(&self, target: &'t Member<'t>) -> Rows {
        if self.rows != Rows::Unproven {
            return self.rows;
        }
        let kinship = Journal::of(target).overlap_with(&self.member().backend.history).kinship();
        Facts { is_target: false, fails_checksum: false, has_wrong_rows: false, kinship }.judge()
    }

    pub fn is_peer(&self) -> bool {
        self.log == LogOwner::Peer && self.rows != Rows::FailedChecksum
    }

    /// Whether it may be used without being named: a backup of `target`'s history, or an earlier copy of that member.
    pub fn is_copy_of(&self, target: &Member<'_>) -> bool {
        is_own_copy(self.log, self.rows, self.tie.unwrap_or_else(|| target.tie_to(self.member())))
    }

    pub fn is_of_use(&self) -> bool {
        self.has_usable_rows() || self.is_peer()
    }

    /// Why its rows are left out, as the rest of a sentence that begins with its name.
    pub fn flaw(&self) -> Option<String> {
        let damage = self.diagnosis.failed_checksum().or(self.diagnosis.error_in(Concern::Rows));
        match (self.rows, damage) {
            (Rows::Itself, _) => Some("is the same file as this db".to_owned()),
            (Rows::FailedChecksum | Rows::Damaged, Some(damage)) => Some(format!("is damaged. {}", damage.message)),
            (Rows::OtherHistory, _) => Some("has a different history".to_owned()),
            _ if self.member().backend_file.is_none() && self.member().files.kind != Kind::DataDir => {
                Some("has no db".to_owned())
            }
            _ => None,
        }
    }
}

/// A peer that is too far from the target to be tied to it may be tied to another that is.
fn tie_through_peers(sources: &mut [Source<'_>]) {
    let mut tied: Vec<usize> = (0..sources.len()).filter(|at| sources[*at].tie == Some(Tie::Shown)).collect();
    while let Some(known) = tied.pop() {
        for other in 0..sources.len() {
            if sources[other].tie == Some(Tie::Unproven)
                && sources[known].log == LogOwner::Peer
                && sources[known].member().tie_to(sources[other].member()) == Tie::Shown
            {
                sources[other].tie = Some(Tie::Shown);
                tied.push(other);
            }
        }
    }
}

/// A backup from long ago is tied by nothing but the old rows that it shares, and is just what holds those.
fn is_own_copy(log: LogOwner, rows: Rows, tie: Tie) -> bool {
    // An old copy of a peer must not pass for a witness of how far the cluster went.
    !matches!(log, LogOwner::Peer | LogOwner::Namesake)
        && (tie == Tie::Shown || (tie == Tie::Unproven && rows == Rows::Related))
}

/// A blank target has nothing that a peer could replace, and nothing by which one could ever be tied to it.
fn is_namesake(tie: Option<Tie>, is_target_blank: bool) -> bool {
    tie == Some(Tie::Broken) || (tie == Some(Tie::Unproven) && !is_target_blank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_must_be_tied_to_a_target_that_holds_anything() {
        for (tie, of_a_blank_target, of_another) in
            [(Tie::Shown, false, false), (Tie::Unproven, false, true), (Tie::Broken, true, true)]
        {
            assert_eq!([true, false].map(|is_blank| is_namesake(Some(tie), is_blank)), [of_a_blank_target, of_another]);
        }
    }

    #[test]
    fn only_the_members_own_copies_of_this_history_are_used_unasked() {
        for (log, rows, tie, expected) in [
            (LogOwner::Nobody, Rows::Related, Tie::Unproven, true),
            (LogOwner::Nobody, Rows::Unproven, Tie::Shown, true),
            (LogOwner::Nobody, Rows::Unproven, Tie::Unproven, false),
            (LogOwner::SameMember, Rows::Related, Tie::Shown, true),
            (LogOwner::SameMember, Rows::Related, Tie::Broken, false),
            (LogOwner::Peer, Rows::Related, Tie::Shown, false),
        ] {
            assert_eq!(is_own_copy(log, rows, tie), expected, "{log:?} {rows:?} {tie:?}");
        }
    }

    #[test]
    fn only_sound_rows_of_the_same_history_count() {
        let sound = Facts { is_target: false, fails_checksum: false, has_wrong_rows: false, kinship: Kinship::Same };
        for (facts, rows) in [
            (sound, Rows::Related),
            (Facts { kinship: Kinship::Mostly, ..sound }, Rows::Related),
            (Facts { kinship: Kinship::Unknown, ..sound }, Rows::Unproven),
            (Facts { kinship: Kinship::Other, ..sound }, Rows::OtherHistory),
            (Facts { has_wrong_rows: true, ..sound }, Rows::Damaged),
            (Facts { fails_checksum: true, ..sound }, Rows::FailedChecksum),
            (Facts { fails_checksum: true, has_wrong_rows: true, ..sound }, Rows::FailedChecksum),
            (Facts { is_target: true, ..sound }, Rows::Itself),
        ] {
            assert_eq!(facts.judge(), rows, "{facts:?}");
        }
    }
}
