# One object of each kind that a user can create and that a new cluster lacks. The test never deletes these.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: sales}}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.test}
  spec:
    group: example.test
    scope: Namespaced
    names: {plural: widgets, kind: Widget}
    versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: full}
  spec:
    securityContext: {runAsUser: 0, supplementalGroups: [1, 2]}
    containers:
    - name: app
      image: example.test/app:1
      ports: [{name: web, containerPort: 80}]
      env: [{name: EMPTY}, {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
      resources: {limits: {cpu: 1500m, memory: 1.5Gi}}
      livenessProbe: {httpGet: {port: web}}
      readinessProbe: {grpc: {port: 81}}
    volumes: [{name: scratch, emptyDir: {}}, {name: all, projected: {sources: [{configMap: {name: a, optional: false}}]}}]
- apiVersion: v1
  kind: PodTemplate
  metadata: {name: kept}
  template: &pod
    metadata: {labels: &labels {app: kept}}
    spec: {containers: &containers [{name: app, image: example.test/app:1}]}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: kept}, spec: {replicas: 0, template: *pod}}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: kept}, spec: &workload {selector: &selector {matchLabels: *labels}, template: *pod}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kept}, spec: *workload}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: kept}, spec: *workload}
- {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: kept}, revision: 1, data: {spec: {size: 1.5}}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: kept}, spec: &job {template: {spec: {restartPolicy: Never, containers: *containers}}}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: kept}, spec: {schedule: '@daily', jobTemplate: {spec: *job}}}
- {apiVersion: v1, kind: Node, metadata: {name: kept}, spec: {taints: [{key: a, effect: NoSchedule}]}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: kept}, automountServiceAccountToken: false}
- {apiVersion: v1, kind: Endpoints, metadata: {name: kept}, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}
- {apiVersion: v1, kind: Event, metadata: {name: kept}, involvedObject: {kind: Pod, namespace: default, name: full}, reason: Tested}
- {apiVersion: v1, kind: LimitRange, metadata: {name: kept, namespace: kube-public}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: kept, namespace: kube-public}, spec: {hard: {pods: 3}}}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: kept}, spec: {capacity: &size {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: kept}, spec: {accessModes: [ReadWriteOnce], resources: {requests: *size}}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: kept}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: ReplicaSet, name: kept}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: kept}, spec: {minAvailable: 50%, selector: *selector}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kept}, spec: {holderIdentity: '', renewTime: '2024-01-02T03:04:05.000600Z'}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: kept}, addressType: IPv4}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: kept}, spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: kept}, spec: {controller: example.test/ingress}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: kept}, spec: {podSelector: {}, ingress: [{}]}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kept}, handler: runc}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: kept}, provisioner: example.test/disk}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: kept}, spec: {}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: kept}, spec: {drivers: []}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: kept}, storageClassName: kept, capacity: 1Ti}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: kept}, spec: {attacher: kept, nodeName: kept, source: {persistentVolumeName: kept}}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: kept}, driverName: kept, parameters: {speed: fast}}
- {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: kept}, spec: {config: [{opaque: {driver: example.test, parameters: {a: [1]}}}]}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: kept}, spec: &claim {devices: {requests: [{name: a, exactly: {deviceClassName: kept}}]}}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: kept}, spec: {spec: *claim}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: kept}, spec: {driver: example.test, nodeName: kept, devices: [{name: a}], pool: {name: a, generation: 0, resourceSliceCount: 1}}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: kept}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: kept}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: kept}
  spec:
    matchConstraints: {resourceRules: [{apiGroups: [example.test], apiVersions: [v9], operations: [CREATE], resources: [none]}]}
    validations: [{expression: 1 < 2}]
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: kept}, spec: {policyName: kept, validationActions: [Audit]}}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: kept}
  spec:
    signerName: example.test/signer
    usages: [client auth]
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHT01FSUNBUUF3RHpFTk1Bc0dBMVVFQXd3RWEyVndkREFxTUFVR0F5dGxjQU1oQUhKck1zYnIyRndFUmtGZQpoVGhhbE1YbDZqODVmdDkxcHp3Mmc2VkhUZW5Sb0FBd0JRWURLMlZ3QTBFQVdkLy9WUzBNVEhoM2ExSElJUnpTClZNVEVZTUtpWi9TV25VUEZOZDFqM2t0TENSN1pHQ2VPeFhGLzl1em5LNVRNSWhaUjhkNHNsS3hJZjdTcWFJaG8KQXc9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
