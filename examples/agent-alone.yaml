# The agent in a Deployment of your own, with the chart's cache service and no VllmDeployment.
# The first pod compiles and publishes. Replace REGISTRY, and copy the service's CA here first:
#
#   kubectl get configmap warmstart-cache-ca -n warmstart -o jsonpath='{.data.ca\.crt}' >ca.crt
#   kubectl create configmap warmstart-cache-ca --from-file=ca.crt
apiVersion: apps/v1
kind: Deployment
metadata: {name: qwen}
spec:
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen}
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 2000, seccompProfile: {type: RuntimeDefault}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: warmstart
          image: REGISTRY/vllm-warmstart:0.2.0
          args: [install, /warmstart/agent]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: warmstart, mountPath: /warmstart}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.32.0
          command: [python3, /warmstart/agent, run, --, vllm, serve, Qwen/Qwen3-8B]
          env:
            - {name: HOME, value: /home/vllm}
            - {name: USER, value: vllm}
            - {name: WARMSTART_CACHE, value: "https://warmstart-cache.warmstart.svc:8470"}
            - {name: WARMSTART_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: WARMSTART_TOKEN_FILE, value: /identity/token}
            - {name: WARMSTART_CA_FILE, value: /identity/ca.crt}
            - {name: WARMSTART_WORK_DIR, value: /warmstart/work}
            - {name: WARMSTART_REPORT, value: /warmstart/report.json}
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 1
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: warmstart, mountPath: /warmstart}
            - {name: identity, mountPath: /identity, readOnly: true}
            - {name: home, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: warmstart, emptyDir: {}}
        - {name: home, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: warmstart.dev/serve}
              - configMap: {name: warmstart-cache-ca, optional: true}
