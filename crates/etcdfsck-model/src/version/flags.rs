//! How releases differ in the configuration that they take.

use super::{Version, v3};

const DROPPED_FLAGS: [(Version, &str); 4] = [
    (v3(4, 0), "ca-file peer-ca-file"),
    (v3(5, 0), "debug log-output log-package-levels experimental-backend-bbolt-freelist-type"),
    (
        v3(6, 0),
        "enable-v2 experimental-enable-v2v3 proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout \
         proxy-refresh-interval proxy-write-timeout",
    ),
    (
        v3(7, 0),
        "discovery discovery-proxy experimental-bootstrap-defrag-threshold-megabytes \
         experimental-compact-hash-check-enabled experimental-compact-hash-check-time \
         experimental-compaction-batch-limit experimental-compaction-sleep-interval experimental-corrupt-check-time \
         experimental-distributed-tracing-address experimental-distributed-tracing-instance-id \
         experimental-distributed-tracing-sampling-rate experimental-distributed-tracing-service-name \
         experimental-downgrade-check-time experimental-enable-distributed-tracing \
         experimental-enable-lease-checkpoint experimental-enable-lease-checkpoint-persist \
         experimental-initial-corrupt-check experimental-memory-mlock experimental-peer-skip-client-san-verification \
         experimental-snapshot-catchup-entries experimental-stop-grpc-service-on-defrag \
         experimental-txn-mode-write-with-shared-buffer experimental-warning-apply-duration \
         experimental-warning-unary-request-duration experimental-watch-progress-notify-interval",
    ),
];

impl Version {
    /// The flags that an earlier series took, and this one no longer does.
    pub fn dropped_flags(self) -> impl Iterator<Item = &'static str> {
        DROPPED_FLAGS.iter().filter(move |(since, _)| self >= *since).flat_map(|(_, flags)| flags.split(' '))
    }

    pub fn refuses_unparsable_variables(self) -> bool {
        self >= v3(3, 0)
    }

    /// A setting given both as a flag and as a variable is fatal.
    pub fn refuses_shadowed_variables(self) -> bool {
        self >= v3(4, 0)
    }

    /// Naming a trusted CA demands client certificates, even without `--client-cert-auth`.
    pub fn demands_certificates_of_any_ca(self) -> bool {
        self >= v3(4, 0)
    }

    /// It has `/livez` and `/readyz`.
    pub fn serves_livez(self) -> bool {
        self.since(&[v3(4, 29), v3(5, 11)])
    }
}
