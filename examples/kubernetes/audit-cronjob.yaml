# Audits a fleet's backup store every hour, in four pods. A pod that finds a problem fails the Job.
# Each pod logs its report and pushes its metrics to a Pushgateway, for ../prometheus/alerts.yaml.
# The image is the target with-shell of ../Containerfile.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: etcd-backup-audit
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 4
      parallelism: 4
      # A second try would give the same verdict, and the other shards should finish.
      backoffLimitPerIndex: 0
      activeDeadlineSeconds: 3300
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: audit
              image: registry.example.com/etcdfsck:0.1.0-shell
              command: [sh, -c]
              args:
                - |
                  audit() {
                    etcdfsck audit "$STORE" --max-age=2h --jobs=2 --shard="$JOB_COMPLETION_INDEX/4" \
                      --cache="$TMPDIR/cache" "$@"
                  }
                  audit
                  status=$?
                  # The cache avoids a second download. A store that cannot be listed counts as having no usable backup.
                  audit --format=prometheus >"$TMPDIR/metrics"
                  wget -q -O - --header="Content-Type: text/plain" --post-file="$TMPDIR/metrics" \
                    "$PUSHGATEWAY/metrics/job/etcd-backup-audit/shard/$JOB_COMPLETION_INDEX" || exit 2
                  exit "$status"
              env:
                - {name: STORE, value: "s3://etcd-backups/fleet"}
                - {name: PUSHGATEWAY, value: "http://pushgateway.monitoring:9091"}
                - {name: TMPDIR, value: /scratch}
              envFrom:
                # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, allowed only to list and read.
                - secretRef: {name: etcd-backup-reader}
              resources:
                requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 20Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /scratch}
          volumes:
            # Space for --jobs unpacked backups at the same time.
            - name: scratch
              emptyDir: {sizeLimit: 20Gi}
