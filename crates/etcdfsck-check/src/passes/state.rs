//! What etcd would serve: no alarm raised, every lease that a key names alive, users and roles fitting together.

use etcdfsck_model::Member;
use etcdfsck_model::replay::State;

use super::in_backend;
use crate::Findings;
use crate::catalogue::backend as codes;
use crate::words::quote;

pub(crate) fn check(member: &Member<'_>, served: &State<'_>, findings: &mut Findings) {
    for alarm in &served.alarms {
        findings.push(in_backend(
            member,
            &codes::ALARM_ACTIVE,
            format!("{} is raised for member {:x}", alarm.name(), alarm.member_id),
        ));
    }
    if !member.backend.is_whole() {
        return;
    }
    let named = member.backend.history.leased().chunk_by(|left, right| left.0 == right.0).map(|rows| rows[0].0);
    for lease in named.filter(|lease| !served.leases.contains_key(lease)) {
        for key in served.keys.keys_of_lease(lease) {
            let message = format!("Key {} names lease {lease:x}, which does not exist", quote(key));
            findings.push(in_backend(member, &codes::LEASE_MISSING, message).key(key));
        }
    }
    let auth = &served.auth;
    if auth.enabled && !auth.has_root() {
        findings.push(in_backend(
            member,
            &codes::AUTH_INCONSISTENT,
            "Authentication is on, but no user root has the role root",
        ));
    }
    for user in auth.users.values() {
        for role in user.roles.iter().filter(|role| *role != b"root" && !auth.roles.contains_key(*role)) {
            let message = format!("User {} has the role {}, which does not exist", quote(&user.name), quote(role));
            findings.push(in_backend(member, &codes::AUTH_INCONSISTENT, message));
        }
    }
}
