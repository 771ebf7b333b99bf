rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  # A healthy store raises no alert, even with a finding that a Pushgateway has kept.
  - interval: 5m
    input_series:
      - {series: 'etcdfsck_audit_success{store="s"}', values: 1+0x48}
      - {series: 'etcdfsck_audit_timestamp_seconds{store="s"}', values: 0+300x48}
      - {series: 'etcdfsck_audit_usable_backups{store="s",set="s/a"}', values: 3+0x48}
      - {series: 'etcdfsck_audit_stale{store="s",set="s/a"}', values: 0+0x48}
      - {series: 'etcdfsck_audit_findings{store="s",code="backup-missing",severity="error"}', values: 1+0x48}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4h, exp_samples: []}

  # One cluster has no usable backup and another is stale. Then the audits stop.
  - interval: 5m
    input_series:
      - {series: 'etcdfsck_audit_success{store="s"}', values: 0+0x48}
      - {series: 'etcdfsck_audit_timestamp_seconds{store="s"}', values: 0+0x48}
      - {series: 'etcdfsck_audit_usable_backups{store="s",set="s/a"}', values: 0+0x48}
      - {series: 'etcdfsck_audit_stale{store="s",set="s/a"}', values: 1+0x48}
      - {series: 'etcdfsck_audit_usable_backups{store="s",set="s/b"}', values: 2+0x48}
      - {series: 'etcdfsck_audit_stale{store="s",set="s/b"}', values: 1+0x48}
      - {series: 'etcdfsck_audit_findings{store="s",code="backup-missing",severity="error"}', values: 2+0x48}
      - {series: 'etcdfsck_audit_findings{store="s",code="backup-gap",severity="warning"}', values: 1+0x48}
    alert_rule_test:
      - alertname: EtcdHasNoUsableBackup
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, store: s, set: s/a}
            exp_annotations: {summary: No backup in s/a can be restored. Take a new backup now.}
      - alertname: EtcdBackupIsStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, store: s, set: s/b}
            exp_annotations: {summary: The newest usable backup in s/b is older than --max-age.}
      - alertname: EtcdBackupAuditFoundErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, store: s, code: backup-missing}
            exp_annotations:
              summary: "The audit of s found backup-missing (count: 2). See `etcdfsck explain backup-missing`."
      - {alertname: EtcdBackupAuditIsOverdue, eval_time: 2h, exp_alerts: []}
      - alertname: EtcdBackupAuditIsOverdue
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, store: s}
            exp_annotations: {summary: No audit of s has finished for three hours.}

  # Nothing ever reports.
  - interval: 5m
    alert_rule_test:
      - {alertname: EtcdBackupAuditIsAbsent, eval_time: 2h, exp_alerts: []}
      - alertname: EtcdBackupAuditIsAbsent
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No audit has reported for three hours.}
