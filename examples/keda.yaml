# KEDA scales the resource by vLLM's queue. Leave out spec.replicas, or a GitOps sync would reset it.
# Prometheus must scrape vLLM's pods: set monitoring.vllmMonitor.enabled in the chart.
# To scale to zero, see keda-to-zero.yaml.
apiVersion: warmstart.dev/v1alpha1
kind: VllmDeployment
metadata: {name: qwen}
spec:
  model: Qwen/Qwen3-8B
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: qwen}
spec:
  scaleTargetRef: {apiVersion: warmstart.dev/v1alpha1, kind: VllmDeployment, name: qwen}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(vllm:num_requests_waiting{model_name="Qwen/Qwen3-8B"})
        threshold: "5"
