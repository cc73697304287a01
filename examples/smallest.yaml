# One pod with one GPU, on the chart's vllmImage. A Job compiles the model first.
apiVersion: warmstart.dev/v1alpha1
kind: VllmDeployment
metadata: {name: qwen}
spec: {model: Qwen/Qwen3-8B}
