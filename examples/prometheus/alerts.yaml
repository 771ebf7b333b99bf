# Alerts on the metrics of an hourly `etcdfsck audit --format prometheus`, from a Pushgateway or the node exporter.
# Test a change with `promtool test rules alerts.test.yaml`.
groups:
  - name: etcd-backups
    rules:
      - alert: EtcdHasNoUsableBackup
        expr: etcdfsck_audit_usable_backups == 0
        labels: {severity: critical}
        annotations:
          summary: "No backup in {{ $labels.set }} can be restored. Take a new backup now."

      - alert: EtcdBackupIsStale
        expr: etcdfsck_audit_stale == 1 and etcdfsck_audit_usable_backups > 0
        labels: {severity: critical}
        annotations:
          summary: "The newest usable backup in {{ $labels.set }} is older than --max-age."

      # The second condition is needed because a Pushgateway keeps old findings when a later run has none.
      - alert: EtcdBackupAuditFoundErrors
        expr: etcdfsck_audit_findings{severity="error"} > 0 and on (store, shard) etcdfsck_audit_success == 0
        labels: {severity: warning}
        annotations:
          summary: >-
            The audit of {{ $labels.store }} found {{ $labels.code }} (count: {{ $value }}).
            See `etcdfsck explain {{ $labels.code }}`.

      - alert: EtcdBackupAuditIsOverdue
        expr: time() - etcdfsck_audit_timestamp_seconds > 3 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No audit of {{ $labels.store }} has finished for three hours."

      - alert: EtcdBackupAuditIsAbsent
        expr: absent(etcdfsck_audit_success)
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: No audit has reported for three hours.
