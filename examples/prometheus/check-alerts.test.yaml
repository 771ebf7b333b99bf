rule_files: [check-alerts.yaml]
evaluation_interval: 5m
tests:
  # A note raises no alert.
  - interval: 5m
    input_series:
      - {series: 'etcdfsck_check_success{scope="files"}', values: 1+0x12}
      - {series: 'etcdfsck_check_timestamp_seconds{scope="files"}', values: 0+0x12}
      - {series: 'etcdfsck_check_findings{scope="files",target="/d",member="a",code="dir-mode",severity="note"}', values: 1+0x12}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 1h, exp_samples: []}

  # A member has diverged, another is nearly full, and the files could not be read. Then the checks stop.
  - interval: 5m
    input_series:
      - {series: 'etcdfsck_check_success{scope="cluster"}', values: 0+0x400}
      - {series: 'etcdfsck_check_success{scope="files"}', values: 0+0x400}
      - {series: 'etcdfsck_check_timestamp_seconds{scope="cluster"}', values: 0+0x400}
      - {series: 'etcdfsck_check_findings{scope="cluster",target="x",member="a",code="member-diverged",severity="error"}', values: 1+0x400}
      - {series: 'etcdfsck_check_findings{scope="cluster",target="y",member="b",code="quota-near",severity="warning"}', values: 1+0x400}
    alert_rule_test:
      - alertname: EtcdCheckFoundErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, scope: cluster, target: x, member: a, code: member-diverged}
            exp_annotations: {summary: member-diverged on a. See `etcdfsck explain member-diverged`.}
      - alertname: EtcdIsNearItsQuota
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, scope: cluster, target: "y", member: b, code: quota-near}
            exp_annotations: {summary: The db of b is near its quota.}
      - alertname: EtcdCheckCouldNotRun
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, scope: files}
            exp_annotations: {summary: The check of the files failed. See its journal for the reason.}
      - alertname: EtcdCheckIsOverdue
        eval_time: 31h
        exp_alerts:
          - exp_labels: {severity: warning, scope: cluster}
            exp_annotations: {summary: No check of the cluster has finished for 30 hours.}

  - interval: 5m
    alert_rule_test:
      - alertname: EtcdCheckIsAbsent
        eval_time: 31h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No check has reported for 30 hours.}
