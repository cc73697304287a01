# A gated model. First: kubectl create secret generic hub --from-literal=token=hf_...
apiVersion: warmstart.dev/v1alpha1
kind: VllmDeployment
metadata: {name: llama}
spec:
  model: meta-llama/Llama-3.1-8B-Instruct
  args: [--max-model-len, "8192"]
  template:
    spec:
      containers:
        - name: vllm
          env:
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
