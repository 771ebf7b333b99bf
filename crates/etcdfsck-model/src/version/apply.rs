//! How releases differ in what they do with a committed entry.

use super::{Version, v3};

impl Version {
    /// With no client waiting, a transaction's top-level reads are dropped before they can fail it.
    pub fn strips_unawaited_reads(self) -> bool {
        self < v3(7, 0)
    }

    /// In a user's tree of grants, the end decides between two with one key.
    pub fn orders_grants_by_end_too(self) -> bool {
        self >= v3(7, 0)
    }

    /// NOSPACE also stops puts inside nested transactions.
    pub fn caps_nested_puts(self) -> bool {
        self.since(&[v3(5, 33), v3(6, 14), v3(7, 1)])
    }

    /// Permissions are checked inside nested transactions.
    pub fn authorises_nested_txns(self) -> bool {
        self.since(&[v3(4, 42), v3(5, 28), v3(6, 9)])
    }

    /// Permissions are checked for the lease and previous value of puts inside transactions.
    pub fn authorises_txn_put_options(self) -> bool {
        self.since(&[v3(4, 44), v3(5, 30), v3(6, 11)])
    }

    /// Using or revoking a lease needs write permission on all its keys.
    pub fn authorises_leases(self) -> bool {
        self >= v3(3, 0)
    }

    /// Only the kind of alarm that was raised last is in force, and clearing one kind lifts both, until a restart.
    pub fn obeys_only_the_last_alarm(self) -> bool {
        self < v3(6, 0)
    }

    /// An alarm that is raised at run time switches permission checks off.
    pub fn skips_permissions_under_alarm(self) -> bool {
        self < v3(5, 34)
    }

    /// A permission with an empty key, or with an end that is not above its key, is logged and then refused.
    pub fn refuses_empty_permissions(self) -> bool {
        self.since(&[v3(4, 25), v3(5, 8)])
    }

    /// A password that is logged in clear is refused if it is longer than the 72 bytes that bcrypt reads.
    pub fn refuses_long_passwords(self) -> bool {
        self >= v3(4, 28)
    }

    pub fn refuses_nameless_roles(self) -> bool {
        self >= v3(4, 0)
    }

    pub fn stores_lease_checkpoints(self) -> bool {
        self >= v3(6, 0)
    }
}
