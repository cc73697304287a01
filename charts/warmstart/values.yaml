# Warmstart's image: the operator, the cache service, and the agent for every vLLM pod.
image:
  repository: vllm-warmstart
  # The default is the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator and the cache service. A VllmDeployment names its own in its template.
imagePullSecrets: []

# The image of a VllmDeployment that names none.
vllmImage: vllm/vllm-openai:v0.32.0

# The namespaces to work in; by default, all. They must exist, since each gets a Role.
watchNamespaces: []

operator:
  resources:
    requests: {cpu: 50m, memory: 160Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

cache:
  # More than one needs s3.bucket.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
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

  tls:
    # Turn it off only where something else, such as a service mesh, encrypts the traffic.
    enabled: true
    # Your own tls.crt, tls.key and, unless a public CA issued them, ca.crt. By default the service
    # makes a CA and renews its certificates.
    existingSecret: ""

  signing:
    # A Secret with signing-keys. By default the service makes a key.
    existingSecret: ""

  # Entries that a VllmDeployment needs are kept regardless. "0" is no limit.
  retention:
    # Since the last use.
    maxAge: 90d
    # On a volume, keep this well under its size.
    maxSize: 15Gi

  limits:
    blobSize: 16Gi
    # At once, for each replica. Each takes about 15 MiB of memory.
    uploads: 32

  # Where entries are kept unless s3.bucket is set.
  persistence:
    # Without a claim, entries last only as long as the service's pod.
    enabled: true
    size: 20Gi
    # The default is the cluster's default class.
    storageClass: ""
    existingClaim: ""

  s3:
    bucket: ""
    prefix: ""
    # For an S3-compatible server; the default is AWS.
    endpoint: ""
    region: ""
    # auto, path or virtual.
    addressing: auto
    # AES256 or aws:kms; the default is the bucket's own.
    encryption: ""
    kmsKey: ""
    # A Secret with the endpoint's ca.crt.
    caSecret: ""
    # Each replica keeps copies of blobs on its node's disk, up to this.
    blobCacheSize: 4Gi
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    existingSecret: ""

  redis:
    # Redis or Valkey: host:port, a redis:// or rediss:// URL, or
    # redis+sentinel://HOST:PORT,HOST:PORT/MASTER. Without it, every look-up reads the store.
    address: ""
    # A Secret with the password.
    existingSecret: ""
    passwordKey: password
    # If the Secret has this key too, it is Sentinel's password.
    sentinelPasswordKey: sentinel-password
    # A Secret with the server's ca.crt.
    caSecret: ""
