//! How releases differ in what they do with a committed entry.

use super::{Version, v3};

impl Version {
    /// With no client waiting, a transaction's top-level reads are dropped before they can fail it.
    pub fn strips_unawaited_reads(self) -> bool {
        self < v3(7, 0)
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

    pub fn stores_lease_checkpoints(self) -> bool {
        self >= v3(6, 0)
    }
}
