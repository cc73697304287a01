# Pods may land on either kind of GPU, so each kind gets a prewarm Job of its own.
# The label comes from NVIDIA's GPU feature discovery: kubectl get nodes -L nvidia.com/gpu.product
apiVersion: warmstart.dev/v1alpha1
kind: VllmDeployment
metadata: {name: qwen}
spec:
  model: Qwen/Qwen3-8B
  replicas: 4
  prewarm:
    pools:
      - {name: a100, nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}}
      - {name: h100, nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}}
