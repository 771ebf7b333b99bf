//! Changes to users and roles, of which some go one way or the other by patch release.
//!
//! No file names the patch release, so replay follows both ways. Each later request carries the auth revision that its
//! server had, and that shows which way is right.

use etcdfsck_format::request::AuthChange;

use super::{Barrier, Cause, Effect, Refusal, Refused, State};
use crate::{Auth, Version};

const MOST_WAYS: usize = 16;

/// The users and roles as they would be under other releases.
#[derive(Clone, Default)]
pub(super) struct OtherUsers {
    ways: Vec<Auth>,
    /// There were too many to follow.
    has_lost_track: bool,
}

impl OtherUsers {
    pub fn are_possible(&self) -> bool {
        self.has_lost_track || !self.ways.is_empty()
    }

    pub fn may_have_auth_on(&self) -> bool {
        self.has_lost_track || self.ways.iter().any(|way| way.enabled)
    }

    fn add(&mut self, way: Auth) {
        if self.ways.len() == MOST_WAYS {
            self.has_lost_track = true;
        } else if !self.ways.contains(&way) {
            self.ways.push(way);
        }
    }
}

impl State<'_> {
    /// Keeps the ways that lead to this auth revision, if any does.
    pub(crate) fn heed_auth_revision(&mut self, revision: u64) {
        let ways = &mut self.guessed.other_users.ways;
        if ways.is_empty() {
            return;
        }
        if self.auth.revision != revision {
            let Some(right) = ways.iter().position(|way| way.revision == revision) else { return };
            self.auth = ways.remove(right);
        }
        ways.retain(|way| way.revision == revision);
        if !self.guessed.other_users.are_possible() {
            self.refused.retain(|refused| refused.cause != Cause::Release);
        }
    }

    /// `effect` says whether `sender` was allowed to ask, and is told if the change is refused after all.
    pub(super) fn change_users(&mut self, change: &AuthChange<'_>, sender: &[u8], effect: &mut Effect<'_>) {
        if self.guessed.auth {
            if matches!(change, AuthChange::Enable | AuthChange::Disable) && effect.refusal.is_none() {
                self.auth.enabled = *change == AuthChange::Enable;
            }
            return;
        }
        let by_release = Auth::is_refused_by(change, self.version);
        let may_skip_permissions = matches!(self.barrier, Barrier::Raised(_)) && !self.alarms.is_empty();
        let outcomes = |before: Auth| {
            let is_intruder = before.enabled && !before.is_root(sender);
            if is_intruder && !may_skip_permissions {
                return vec![before];
            }
            let mut after = before.clone();
            after.apply(change);
            if by_release.is_some() || is_intruder { vec![before, after] } else { vec![after] }
        };
        let mut ways = std::mem::take(&mut self.guessed.other_users.ways);
        if by_release.is_some() || may_skip_permissions {
            ways.insert(0, self.auth.clone());
        }

        let is_taken = effect.refusal.is_none() && by_release != Some(true);
        if !(is_taken && self.auth.apply(change)) {
            effect.refusal.get_or_insert(Refusal::AuthChange);
        }
        let first_release = Version { patch: 0, ..self.version };
        if effect.refusal == Some(Refusal::AuthChange)
            && by_release != Auth::is_refused_by(change, first_release)
            && self.auth.clone().apply(change)
        {
            self.refused.push(Refused { index: self.index, revision: self.keys.revision(), cause: Cause::Release });
        }
        for way in ways.into_iter().flat_map(outcomes) {
            if way != self.auth {
                self.guessed.other_users.add(way);
            }
        }
    }
}
