image:
  # Warmstart's image: the operator, the cache service, and the agent for every vLLM pod.
  repository: vllm-warmstart
  # The default is the chart's version.
  tag: ""
  # For the operator and the cache service.
  pullPolicy: IfNotPresent
# For the operator and the cache service. A VllmDeployment names its own in its template.
imagePullSecrets: []

# The image of a VllmDeployment that names none.
vllmImage: vllm/vllm-openai:v0.32.0

# The namespaces to work in; by default, all. They must exist, since each gets a Role.
watchNamespaces: []

# For the operator and the cache service. On OpenShift, this fsGroup is left out.
podSecurityContext:
  runAsNonRoot: true
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

networkPolicy:
  # Limit who may connect to the operator and the cache service.
  enabled: false
  # Who may use the cache, as in a NetworkPolicy's `from`. The default is any pod.
  cacheFrom: [{namespaceSelector: {}}]
  # Who may scrape the metrics. An empty list is anyone.
  metricsFrom: [{namespaceSelector: {}}]

injection:
  # Give the agent to pods with the label warmstart.dev/inject, through an admission webhook.
  enabled: true
  # The API server must reach this port of the operator's pod. Managed clusters leave this one open.
  port: 10250

monitoring:
  # Labels by which your Prometheus selects the ServiceMonitors and the PrometheusRule.
  labels: {}
  serviceMonitors:
    # Make a ServiceMonitor each for the service and the operator. Needs the Prometheus Operator.
    enabled: false
  vllmMonitor:
    # Make a PodMonitor for vLLM's own metrics, in every resource's pods. Needs the Prometheus Operator.
    enabled: false
  alerts:
    # Make a PrometheusRule. Needs the Prometheus Operator.
    enabled: false
    # Where your team reads the runbook. Each alert links to its section there.
    runbookUrl: docs/runbook.md
  dashboard:
    # Make a ConfigMap with the Grafana dashboard.
    enabled: true
    # Labels by which Grafana's sidecar finds it.
    labels: {grafana_dashboard: "1"}

prewarm:
  # The most prewarm Jobs that run at once in the cluster; 0 is no limit. Rollouts go first.
  maxConcurrent: 4
  # Of prewarms' pods. The default is a class that the chart makes, which gives way to any other pod.
  priorityClassName: ""
  # Prewarm every labelled workload that has zero replicas, unless its annotation says "false".
  labelled: false
  # A node with new values of these is new hardware, and what can run there is prewarmed for it.
  nodeLabels: [nvidia.com/gpu.product, nvidia.com/cuda.driver-version.major, nvidia.com/cuda.driver.major, amd.com/gpu.product-name, cloud.google.com/gke-accelerator, karpenter.k8s.aws/instance-gpu-name]

operator:
  # One of them reconciles, and all serve the webhook.
  replicas: 2
  # As in a container.
  resources: {requests: {cpu: 50m, memory: 160Mi}, limits: {memory: 512Mi}}
  # As in a pod.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

cache:
  # The default is two with s3.bucket. Without it, there can be only one.
  replicas: null
  # As in a container.
  resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 1Gi}}
  # As in a pod.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  serviceAccount:
    # For a cloud identity, in place of s3.existingSecret.
    annotations: {}
  # More variables, as in a container: any option of `warmstart server`, or of boto3.
  env: []
  # Every namespace may read the entries of these, so whoever can make pods there runs code in all.
  sharedNamespaces: []

  tls:
    # Turn it off only where something else, such as a service mesh, encrypts the traffic.
    enabled: true
    # Your own tls.crt, tls.key and, unless a public CA issued them, ca.crt. By default the service
    # makes a CA and renews its certificates.
    existingSecret: ""

  signing:
    # A Secret with signing-keys. By default the service makes a key.
    existingSecret: ""

  retention:
    # Since an entry's last use, in seconds or with a unit; "0" is no limit. Pinned entries stay.
    maxAge: 90d
    # Of all compiled entries; "0" is no limit. On a volume, keep this well under its size.
    maxSize: 15Gi
    # The most that one namespace may store; "0" is no limit. The default is maxSize.
    namespaceQuota: ""

  weights:
    # Of all weights; "0" is no limit. The default is 1Ti with s3.bucket, and 4Gi on a volume.
    maxSize: ""
    # The most weights that one namespace may store; "0" is no limit. The default is maxSize.
    namespaceQuota: ""
    # Send weights through the service, where pods cannot reach the bucket.
    viaService: false

  limits:
    # The largest blob that the service takes.
    blobSize: 16Gi
    # At once, for each replica. Each takes about 15 MiB of memory.
    uploads: 32

  persistence:
    # Keep entries on a claim, unless s3.bucket is set. Without one, they go with the service's pod.
    enabled: true
    # The claim's size.
    size: 20Gi
    # The default is the cluster's default class.
    storageClass: ""
    # A claim of your own, in place of the chart's.
    existingClaim: ""

  s3:
    # Keep entries in this bucket.
    bucket: ""
    # Under this prefix. Clusters that share one need the same signing keys.
    prefix: ""
    # For an S3-compatible server; the default is AWS.
    endpoint: ""
    # The bucket's region.
    region: ""
    # auto, path or virtual.
    addressing: auto
    # AES256 or aws:kms; the default is the bucket's own.
    encryption: ""
    # The key for aws:kms.
    kmsKey: ""
    # A Secret with the endpoint's ca.crt.
    caSecret: ""
    # Each replica keeps copies of blobs on its node's disk, up to this. It requests 8Gi of ephemeral-storage, unless cache.resources says otherwise.
    blobCacheSize: 4Gi
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    existingSecret: ""

  redis:
    # Redis or Valkey: host:port, a redis:// or rediss:// URL, or
    # redis+sentinel://HOST:PORT,HOST:PORT/MASTER. Without it, every look-up reads the store.
    address: ""
    # A Secret with the password.
    existingSecret: ""
    # The password's key in that Secret.
    passwordKey: password
    # If the Secret has this key too, it is Sentinel's password.
    sentinelPasswordKey: sentinel-password
    # A Secret with the server's ca.crt.
    caSecret: ""
