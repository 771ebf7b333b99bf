# An init container for etcd's static pod: etcd does not start on files that it would refuse or serve wrongly.
# With kubeadm, put this file, under this name, in the directory that --patches names. Otherwise copy initContainers
# into /etc/kubernetes/manifests/etcd.yaml. Read the verdict with `crictl logs`.
#
# - Put the image on every control plane node first, or etcd waits for it. ../Containerfile builds it.
# - It runs when the pod starts, as after a reboot, and not when only etcd's container restarts.
# - --allow-empty lets the first start pass, but also a volume that failed to mount. Drop it once the member exists.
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
        # The directory has mode 0700, and may belong to a user etcd.
        capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
      volumeMounts:
        - {name: etcd-data, mountPath: /var/lib/etcd, readOnly: true}
