# An init container for etcd's static pod: it blocks the start if etcd would fail on its files or serve wrong data.
# With kubeadm, put this file, under this name, in the --patches directory. Otherwise copy initContainers
# into /etc/kubernetes/manifests/etcd.yaml. Read the verdict with `crictl logs`.
#
# - Put the image on every control plane node first, or etcd waits for it. ../Containerfile builds it.
# - It runs when the pod starts, for example after a reboot. It does not run when only etcd's container restarts.
# - --allow-empty allows the first start, but also a volume that failed to mount. Remove it once the member exists.
spec:
  initContainers:
    - name: etcdfsck
      image: registry.example.com/etcdfsck:0.1.0
      imagePullPolicy: IfNotPresent
      command: [etcdfsck, check, --fail-on=restart, --allow-empty, /var/lib/etcd]
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        # The directory has mode 0700, and may belong to the user etcd.
        capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
      volumeMounts:
        - {name: etcd-data, mountPath: /var/lib/etcd, readOnly: true}
