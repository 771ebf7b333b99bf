//! How releases differ in the configuration that they take.

use super::{Version, v3};

/// The first release of each series that has these flags. All later series have them too, until they are dropped.
const ADDED_FLAGS: &[(&[Version], &str)] = &[
    (&[v3(2, 10)], "grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout max-request-bytes"),
    (&[v3(2, 19), v3(3, 4)], "initial-election-tick-advance"),
    (&[v3(2, 22), v3(3, 7)], "cipher-suites"),
    (&[v3(2, 28), v3(3, 16)], "experimental-peer-skip-client-san-verification"),
    (
        &[v3(3, 0)],
        "auto-compaction-mode client-crl-file experimental-corrupt-check-time experimental-enable-v2v3 \
         experimental-initial-corrupt-check listen-metrics-urls max-txn-ops peer-cert-allowed-cn peer-crl-file",
    ),
    (&[v3(3, 23), v3(4, 10)], "auth-token-ttl"),
    (
        &[v3(4, 0)],
        "backend-batch-interval backend-batch-limit bcrypt-cost client-cert-allowed-hostname discovery-srv-name \
         enable-grpc-gateway experimental-backend-bbolt-freelist-type experimental-compaction-batch-limit \
         experimental-enable-lease-checkpoint host-whitelist log-level log-outputs logger peer-cert-allowed-hostname pre-vote",
    ),
    (&[v3(4, 10)], "unsafe-no-fsync"),
    (&[v3(4, 11)], "experimental-watch-progress-notify-interval"),
    (&[v3(4, 16)], "experimental-warning-apply-duration"),
    (&[v3(4, 20), v3(5, 2)], "experimental-enable-lease-checkpoint-persist"),
    (&[v3(4, 20), v3(5, 5)], "max-concurrent-streams"),
    (&[v3(4, 25), v3(5, 8)], "listen-client-http-urls tls-max-version tls-min-version"),
    (&[v3(4, 31)], "next-cluster-version-compatible"),
    (
        &[v3(5, 0)],
        "backend-bbolt-freelist-type client-cert-file client-key-file enable-log-rotation \
         experimental-bootstrap-defrag-threshold-megabytes experimental-distributed-tracing-address \
         experimental-distributed-tracing-instance-id experimental-distributed-tracing-service-name \
         experimental-downgrade-check-time experimental-enable-distributed-tracing experimental-memory-mlock \
         experimental-txn-mode-write-with-shared-buffer log-rotation-config-json peer-client-cert-file peer-client-key-file \
         raft-read-timeout raft-write-timeout self-signed-cert-validity socket-reuse-address socket-reuse-port v2-deprecation",
    ),
    (&[v3(5, 5)], "experimental-compact-hash-check-enabled experimental-compact-hash-check-time"),
    (&[v3(5, 11)], "experimental-distributed-tracing-sampling-rate"),
    (&[v3(5, 14)], "experimental-snapshot-catchup-entries experimental-stop-grpc-service-on-defrag"),
    (&[v3(5, 16)], "experimental-compaction-sleep-interval"),
    (
        &[v3(6, 0)],
        "bootstrap-defrag-threshold-megabytes compact-hash-check-time compaction-batch-limit compaction-sleep-interval \
         corrupt-check-time discovery-cacert discovery-cert discovery-dial-timeout discovery-endpoints \
         discovery-insecure-skip-tls-verify discovery-insecure-transport discovery-keepalive-time discovery-keepalive-timeout \
         discovery-key discovery-password discovery-request-timeout discovery-token discovery-user distributed-tracing-address \
         distributed-tracing-instance-id distributed-tracing-sampling-rate distributed-tracing-service-name \
         downgrade-check-time enable-distributed-tracing experimental-warning-unary-request-duration feature-gates log-format \
         max-learners memory-mlock peer-skip-client-san-verification snapshot-catchup-entries warning-apply-duration \
         warning-unary-request-duration watch-progress-notify-interval",
    ),
];

const DROPPED_FLAGS: [(Version, &str); 4] = [
    (v3(4, 0), "ca-file peer-ca-file"),
    (
        v3(5, 0),
        "debug log-output log-package-levels experimental-backend-bbolt-freelist-type next-cluster-version-compatible",
    ),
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

    /// Whether only later releases have this flag.
    pub fn predates_flag(self, flag: &str) -> bool {
        ADDED_FLAGS.iter().any(|(first, flags)| !self.since(first) && flags.split(' ').any(|added| added == flag))
    }

    /// Whether all flags of this release are on record, so that any other is a mistake.
    pub fn has_listed_flags(self) -> bool {
        self >= v3(2, 0) && Self::NEWEST.iter().any(|newest| newest.series() == self.series() && self <= *newest)
    }

    /// The values of `--v2-deprecation`.
    pub fn v2_deprecation_stages(self) -> Vec<&'static str> {
        let mut stages = vec!["write-only", "write-only-drop-data", "gone"];
        if self < v3(6, 0) {
            stages.push("not-yet");
        }
        if self.since(&[v3(5, 32), v3(6, 13)]) {
            stages.push("write-only-skip-check");
        }
        stages
    }

    /// It has `--logger=capnslog`.
    pub fn has_capnslog(self) -> bool {
        self < v3(5, 0)
    }

    /// An advertised URL such as `http://:2379` is fatal.
    pub fn refuses_advertising_no_host(self) -> bool {
        self >= v3(4, 0)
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
