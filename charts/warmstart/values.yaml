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
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    existingSecret: ""

  redis:
    # host:port, or a redis:// or rediss:// URL. Without it, every look-up reads the store.
    address: ""
    # A Secret with the password.
    existingSecret: ""
    passwordKey: password
