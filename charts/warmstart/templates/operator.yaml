{{- $operator := list . "operator" }}
{{- $ownClass := printf "%s-prewarm" (include "warmstart.globalName" .) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" $operator | nindent 2 }}
spec:
  selector:
    {{- include "warmstart.selector" $operator | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
    {{- if .Values.injection.enabled }}
    - {name: https-webhook, port: 443, targetPort: webhook}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" $operator | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector:
    matchLabels:
      {{- include "warmstart.selector" $operator | nindent 6 }}
  template:
    {{- include "warmstart.pod" $operator | nindent 4 }}
          args:
            {{- include "warmstart.operatorArguments" . | nindent 12 }}
            - --token-file=/identity/token
            {{- with .Values.watchNamespaces }}
            - --namespaces={{ uniq . | join "," }}
            {{- end }}
            - --lease={{ .Release.Namespace }}/{{ include "warmstart.name" . }}-operator
            - --max-prewarms={{ .Values.prewarm.maxConcurrent }}
            - --prewarm-priority-class={{ .Values.prewarm.priorityClassName | default $ownClass }}
            {{- if .Values.prewarm.labelled }}
            - --prewarm-labelled
            {{- end }}
            {{- with .Values.prewarm.nodeLabels }}
            - --node-labels={{ join "," . }}
            {{- end }}
            - --health-port=8080
            - --metrics-port=9090
          env:
            - {name: WARMSTART_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.injection.enabled }}
            - {name: webhook, containerPort: {{ .Values.injection.port }}}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: identity, mountPath: /identity, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: warmstart.dev/manage}
{{- if gt (int .Values.operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "warmstart.metadata" $operator | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "warmstart.selector" $operator | nindent 6 }}
{{- end }}
{{- if not .Values.prewarm.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $ownClass }}
description: Warmstart's prewarms, which give way to serving pods.
# For a lower one, the Cluster Autoscaler adds no node.
value: -10
preemptionPolicy: Never
{{- end }}
