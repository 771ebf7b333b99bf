# Alerts on the metrics of a daily `etcdfsck check --format prometheus`, written by ../systemd/etcdfsck-check.service.
# Test a change with `promtool test rules check-alerts.test.yaml`.
groups:
  - name: etcd-members
    rules:
      - alert: EtcdCheckFoundErrors
        expr: etcdfsck_check_findings{severity="error"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.code }} on {{ $labels.member }}. See `etcdfsck explain {{ $labels.code }}`."

      - alert: EtcdIsNearItsQuota
        expr: etcdfsck_check_findings{code="quota-near"} > 0
        labels: {severity: warning}
        annotations:
          summary: "The db of {{ $labels.member }} is near its quota."

      - alert: EtcdCheckCouldNotRun
        expr: etcdfsck_check_success == 0 unless on (instance, scope) etcdfsck_check_findings{severity="error"}
        labels: {severity: warning}
        annotations:
          summary: "The check of the {{ $labels.scope }} failed. See its journal for the reason."

      - alert: EtcdCheckIsOverdue
        expr: time() - etcdfsck_check_timestamp_seconds > 30 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No check of the {{ $labels.scope }} has finished for 30 hours."

      - alert: EtcdCheckIsAbsent
        expr: absent(etcdfsck_check_success)
        for: 30h
        labels: {severity: warning}
        annotations:
          summary: No check has reported for 30 hours.
