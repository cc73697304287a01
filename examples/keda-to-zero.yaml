# KEDA scales a labelled Deployment to zero and back. See docs/guides/scale-to-zero.md.
# The metric must come from in front of the pods, since with no pod vLLM reports nothing.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: qwen}
spec:
  # For a VllmDeployment: {apiVersion: warmstart.dev/v1alpha1, kind: VllmDeployment, name: qwen}
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: qwen}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 5
  cooldownPeriod: 900
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(rate(istio_requests_total{destination_service_name="qwen"}[1m]))
        threshold: "5"
