{{- if .Values.injection.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "warmstart.globalName" . }}
webhooks:
  {{- range $service := list "operator" "standby" "leader" }}
  - name: {{ ternary "inject" (printf "inject-by-%s" $service) (eq $service "operator") }}.warmstart.dev
    admissionReviewVersions: [v1]
    # A pod that misses the webhook starts as it would without it.
    failurePolicy: Ignore
    timeoutSeconds: 2
    # Another webhook may put a sitecustomize ahead of ours.
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
    # The operator sets the caBundle.
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace | quote }}
        name: {{ include "warmstart.name" $ }}-{{ $service }}
        path: /pods
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: warmstart.dev/inject, operator: In, values: ["true", prewarm]}
    {{- with $.Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ uniq . | toJson }}}
    {{- end }}
    {{- if ne $service "operator" }}
    # A Service sends calls to a dead replica for a while, so each replica is then tried in turn.
    matchConditions:
      - name: missed
        expression: "!has(object.metadata.annotations) || !('warmstart.dev/injected' in object.metadata.annotations)"
    {{- end }}
  {{- end }}
{{- range $role := list "standby" "leader" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" (list $ $role) | nindent 2 }}
spec:
  # So the route is there by the time that `helm install --wait` returns.
  publishNotReadyAddresses: true
  selector:
    {{- include "warmstart.selector" (list $ "operator") | nindent 4 }}
    warmstart.dev/replica: {{ $role }}
  ports:
    - {name: https-webhook, port: 443, targetPort: webhook}
{{- end }}
---
# The operator fills it at run time. It has no data here, so a sync leaves that alone.
apiVersion: v1
kind: Secret
metadata:
  {{- include "warmstart.metadata" (list . "operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "warmstart.globalName" . }}-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "warmstart.globalName" . }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "warmstart.globalName" . }}-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "warmstart.globalName" . }}-webhook}
subjects:
  - {kind: ServiceAccount, name: {{ include "warmstart.name" . }}-operator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
