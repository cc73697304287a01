# Each pod splits the model over its four GPUs: --tensor-parallel-size follows from gpus.
apiVersion: warmstart.dev/v1alpha1
kind: VllmDeployment
metadata: {name: qwen-32b}
spec:
  model: Qwen/Qwen3-32B
  gpus: 4
  args: [--max-model-len, "16384"]
