//! The flags of etcd 3.2 and later, by the kind of value that each takes. The version table says which release has which.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlagKind {
    /// Go takes its value only after an `=`.
    Switch,
    Signed,
    Unsigned,
    Duration,
    /// With commas between them, in etcd's YAML too.
    Urls,
    /// With commas between them, but a real list in etcd's YAML.
    List,
    Text,
    /// A flag of etcd 0.4, which is taken like a switch, with any value.
    Ignored,
}

const KINDS: [(FlagKind, &str); 8] = [
    (
        FlagKind::Switch,
        "auto-tls client-cert-auth debug discovery-insecure-skip-tls-verify discovery-insecure-transport \
         enable-distributed-tracing enable-grpc-gateway enable-log-rotation enable-pprof enable-v2 \
         experimental-compact-hash-check-enabled experimental-enable-distributed-tracing \
         experimental-enable-lease-checkpoint experimental-enable-lease-checkpoint-persist \
         experimental-initial-corrupt-check experimental-memory-mlock experimental-peer-skip-client-san-verification \
         experimental-stop-grpc-service-on-defrag experimental-txn-mode-write-with-shared-buffer force-new-cluster \
         initial-election-tick-advance memory-mlock next-cluster-version-compatible peer-auto-tls peer-client-cert-auth \
         peer-skip-client-san-verification pre-vote socket-reuse-address socket-reuse-port strict-reconfig-check \
         unsafe-no-fsync",
    ),
    (
        FlagKind::Signed,
        "backend-batch-limit compaction-batch-limit distributed-tracing-sampling-rate experimental-compaction-batch-limit \
         experimental-distributed-tracing-sampling-rate max-learners quota-backend-bytes",
    ),
    (
        FlagKind::Unsigned,
        "auth-token-ttl bcrypt-cost bootstrap-defrag-threshold-megabytes election-timeout \
         experimental-bootstrap-defrag-threshold-megabytes experimental-snapshot-catchup-entries heartbeat-interval \
         max-concurrent-streams max-request-bytes max-snapshots max-txn-ops max-wals proxy-dial-timeout proxy-failure-wait \
         proxy-read-timeout proxy-refresh-interval proxy-write-timeout self-signed-cert-validity snapshot-catchup-entries \
         snapshot-count",
    ),
    (
        FlagKind::Duration,
        "backend-batch-interval compact-hash-check-time compaction-sleep-interval corrupt-check-time discovery-dial-timeout \
         discovery-keepalive-time discovery-keepalive-timeout discovery-request-timeout downgrade-check-time \
         experimental-compact-hash-check-time experimental-compaction-sleep-interval experimental-corrupt-check-time \
         experimental-downgrade-check-time experimental-warning-apply-duration experimental-warning-unary-request-duration \
         experimental-watch-progress-notify-interval grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout \
         raft-read-timeout raft-write-timeout warning-apply-duration warning-unary-request-duration \
         watch-progress-notify-interval",
    ),
    (
        FlagKind::Urls,
        "advertise-client-urls initial-advertise-peer-urls listen-client-http-urls listen-client-urls listen-metrics-urls \
         listen-peer-urls",
    ),
    (FlagKind::List, "cipher-suites log-outputs"),
    (
        FlagKind::Text,
        "auth-token auto-compaction-mode auto-compaction-retention backend-bbolt-freelist-type ca-file cert-file \
         client-cert-allowed-hostname client-cert-file client-crl-file client-key-file config-file cors data-dir discovery \
         discovery-cacert discovery-cert discovery-endpoints discovery-fallback discovery-key discovery-password \
         discovery-proxy discovery-srv discovery-srv-name discovery-token discovery-user distributed-tracing-address \
         distributed-tracing-instance-id distributed-tracing-service-name experimental-backend-bbolt-freelist-type \
         experimental-distributed-tracing-address experimental-distributed-tracing-instance-id \
         experimental-distributed-tracing-service-name experimental-enable-v2v3 feature-gates host-whitelist initial-cluster \
         initial-cluster-state initial-cluster-token key-file log-format log-level log-output log-package-levels \
         log-rotation-config-json logger metrics name peer-ca-file peer-cert-allowed-cn peer-cert-allowed-hostname \
         peer-cert-file peer-client-cert-file peer-client-key-file peer-crl-file peer-key-file peer-trusted-ca-file proxy \
         tls-max-version tls-min-version trusted-ca-file v2-deprecation wal-dir",
    ),
    (
        FlagKind::Ignored,
        "cluster-active-size cluster-remove-delay cluster-sync-interval config force max-result-buffer max-retry-attempts \
         peer-election-timeout peer-heartbeat-interval retry-interval snapshot test.coverprofile test.outputdir v vv",
    ),
];

/// Every flag, without the dashes in front.
pub fn all_flags() -> impl Iterator<Item = (&'static str, FlagKind)> {
    KINDS.into_iter().flat_map(|(kind, flags)| flags.split(' ').map(move |flag| (flag, kind)))
}

impl FlagKind {
    /// `None` if no release has such a flag.
    pub fn of(flag: &str) -> Option<Self> {
        all_flags().find(|(name, _)| *name == flag).map(|(_, kind)| kind)
    }
}

/// The flag that a variable such as `ETCD_DATA_DIR` sets.
pub(super) fn of_variable(name: &str) -> Option<String> {
    let name = name.strip_prefix("ETCD_").filter(|name| !name.contains(char::is_lowercase))?;
    Some(name.to_lowercase().replace('_', "-")).filter(|flag| FlagKind::of(flag).is_some())
}
