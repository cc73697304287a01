# The Job downloads the weights to the volume, and every pod finds them there.
# For weights that are on a volume already, mount it and give their folder as the model.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: weights}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 100Gi}}
---
apiVersion: warmstart.dev/v1alpha1
kind: VllmDeployment
metadata: {name: qwen}
spec:
  model: Qwen/Qwen3-8B
  template:
    spec:
      # Makes the volume writable, without going through its files at every start.
      securityContext: {fsGroup: 2000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: vllm
          env:
            - {name: HF_HOME, value: /weights}
          volumeMounts:
            - {name: weights, mountPath: /weights}
      volumes:
        - {name: weights, persistentVolumeClaim: {claimName: weights}}
