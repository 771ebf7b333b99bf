//! Users, roles and what they allow.

mod grant_tree;

use std::collections::BTreeMap;

use base64::Engine;
use etcdfsck_format::mvcc::KeyRange;
use etcdfsck_format::request::{AuthChange, Password};
use etcdfsck_format::schema::{Permission, Role, User, UserOptions};

use crate::Version;

const ROOT: &[u8] = b"root";
/// bcrypt reads no more bytes than this.
const LONGEST_PASSWORD: usize = 72;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Auth {
    pub enabled: bool,
    pub revision: u64,
    pub users: BTreeMap<Vec<u8>, User>,
    pub roles: BTreeMap<Vec<u8>, Role>,
    /// By user: passwords that the log holds in clear, which each member hashes for itself up to 3.4.
    pub unhashed_passwords: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// Shows no password and no hash.
impl std::fmt::Debug for Auth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Auth(enabled: {}, {} users, {} roles)", self.enabled, self.users.len(), self.roles.len())
    }
}

impl Auth {
    pub fn is_root(&self, user: &[u8]) -> bool {
        self.users.get(user).is_some_and(|user| user.roles.iter().any(|role| role == ROOT))
    }

    /// Whether somebody could manage users with authentication on.
    pub fn has_root(&self) -> bool {
        self.is_root(ROOT)
    }

    /// Whether `range` lies wholly within the union of the user's grants for this kind of access.
    pub(crate) fn permits(&self, user: &[u8], range: KeyRange<'_>, access: i32, version: Version) -> bool {
        let roles =
            self.users.get(user).into_iter().flat_map(|user| &user.roles).filter_map(|role| self.roles.get(role));
        let grants = roles
            .flat_map(|role| &role.permissions)
            .filter(|grant| [access, Permission::READ_WRITE].contains(&grant.access));
        let mut grants: Vec<_> = grants.map(|grant| KeyRange { key: &grant.key, end: &grant.range_end }).collect();
        let (mut covered_up_to, wanted) = (range.key.to_vec(), exclusive_end(range));
        if wanted.as_ref().is_some_and(|wanted| *wanted <= covered_up_to) {
            return grant_tree::permits_empty_range(&grants, range, version);
        }
        // The releases that take a grant without a key let it cover nothing.
        grants.retain(|grant| !grant.key.is_empty());
        grants.sort_by_key(|grant| grant.key);
        for grant in grants {
            if grant.contains(&covered_up_to) {
                let Some(end) = exclusive_end(grant) else { return true };
                if wanted.as_ref().is_some_and(|wanted| end >= *wanted) {
                    return true;
                }
                covered_up_to = end;
            }
        }
        false
    }

    /// For a change that some releases refuse and others take: whether this one refuses it.
    pub(crate) fn is_refused_by(change: &AuthChange<'_>, version: Version) -> Option<bool> {
        let is_long =
            |password: &Password<'_>| password.hash_base64.is_empty() && password.clear.len() > LONGEST_PASSWORD;
        match change {
            AuthChange::GrantPermission { permission, .. } if is_empty_range(permission) => {
                Some(version.refuses_empty_permissions())
            }
            AuthChange::AddUser { options: Some(UserOptions { no_password: true }), .. } => None,
            AuthChange::AddUser { password, .. } | AuthChange::ChangePassword { password, .. } if is_long(password) => {
                Some(version.refuses_long_passwords())
            }
            AuthChange::AddRole { role: [] } => Some(version.refuses_nameless_roles()),
            _ => None,
        }
    }

    /// Says whether the change took effect. See also [`Self::is_refused_by`].
    pub(crate) fn apply(&mut self, change: &AuthChange<'_>) -> bool {
        let changed = self.try_apply(change).is_some();
        if changed && *change != AuthChange::Enable {
            self.revision = self.revision.wrapping_add(1);
        }
        changed
    }

    fn try_apply(&mut self, change: &AuthChange<'_>) -> Option<()> {
        let require = |condition: bool| condition.then_some(());
        let is_protected = |name: &[u8]| self.enabled && name == ROOT;
        match *change {
            AuthChange::Enable => self.enabled = require(!self.enabled && self.has_root()).map(|()| true)?,
            AuthChange::Disable => self.enabled = require(self.enabled).map(|()| false)?,
            AuthChange::AddUser { user, password, options } => {
                require(!user.is_empty() && !self.users.contains_key(user))?;
                self.store_user(User { name: user.to_vec(), options, ..User::default() }, password)?;
            }
            AuthChange::ChangePassword { user, password } => {
                self.store_user(self.users.get(user)?.clone(), password)?;
                // From 3.5 an empty password is stored as no hash, with which nobody can log in.
                if password.clear.is_empty() {
                    self.unhashed_passwords.remove(user);
                }
            }
            AuthChange::DeleteUser { user } => {
                require(!is_protected(user))?;
                self.users.remove(user)?;
                self.unhashed_passwords.remove(user);
            }
            AuthChange::GrantRole { user, role } => {
                require(role == ROOT || self.roles.contains_key(role))?;
                let roles = &mut self.users.get_mut(user)?.roles;
                roles.insert(roles.binary_search_by(|other| other[..].cmp(role)).err()?, role.to_vec());
            }
            AuthChange::RevokeRole { user, role } => {
                require(!(is_protected(user) && role == ROOT))?;
                let roles = &mut self.users.get_mut(user)?.roles;
                roles.remove(roles.iter().position(|other| other == role)?);
            }
            AuthChange::AddRole { role } => {
                require(!self.roles.contains_key(role))?;
                self.roles.insert(role.to_vec(), Role { name: role.to_vec(), permissions: Vec::new() });
            }
            AuthChange::DeleteRole { role } => {
                require(!is_protected(role))?;
                self.roles.remove(role)?;
                self.users.values_mut().for_each(|user| user.roles.retain(|other| other != role));
            }
            AuthChange::GrantPermission { role, ref permission } => {
                let grants = &mut self.roles.get_mut(role)?.permissions;
                // etcd looks only at the first grant of that key for one to replace.
                match grants.iter_mut().find(|grant| grant.key == permission.key) {
                    Some(grant) if grant.range_end == permission.range_end => grant.access = permission.access,
                    _ => grants.insert(grants.partition_point(|grant| grant.key <= permission.key), permission.clone()),
                }
            }
            AuthChange::RevokePermission { role, range } => {
                let grants = &mut self.roles.get_mut(role)?.permissions;
                let before = grants.len();
                grants.retain(|grant| (&grant.key[..], &grant.range_end[..]) != (range.key, range.end));
                require(grants.len() < before)?;
            }
        }
        Some(())
    }

    /// `None` if the hash is not base64.
    fn store_user(&mut self, mut user: User, password: Password<'_>) -> Option<()> {
        let has_password = !user.options.is_some_and(|options| options.no_password);
        user.password.clear();
        if has_password {
            user.password = base64::prelude::BASE64_STANDARD.decode(password.hash_base64).ok()?;
        }
        self.unhashed_passwords.remove(&user.name);
        if has_password && user.password.is_empty() {
            self.unhashed_passwords.insert(user.name.clone(), password.clear.to_vec());
        }
        self.users.insert(user.name.clone(), user);
        Some(())
    }
}

fn is_empty_range(Permission { key, range_end, .. }: &Permission) -> bool {
    key.is_empty() || !(range_end.is_empty() || range_end == &[0] || range_end > key)
}

/// `None` for a range without an end.
fn exclusive_end(range: KeyRange<'_>) -> Option<Vec<u8>> {
    match range.end {
        [] => Some([range.key, &[0]].concat()),
        [0] => None,
        end => Some(end.to_vec()),
    }
}
