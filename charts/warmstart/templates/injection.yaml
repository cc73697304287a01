{{- if .Values.injection.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "warmstart.globalName" . }}
webhooks:
  {{- range $name := list "inject" "inject-again" }}
  - name: {{ $name }}.warmstart.dev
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
        name: {{ include "warmstart.name" $ }}-operator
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
    {{- if eq $name "inject-again" }}
    # A second try, for a pod whose first call met a replica that had just died.
    matchConditions:
      - name: missed
        expression: "!has(object.metadata.annotations) || !('warmstart.dev/injected' in object.metadata.annotations)"
    {{- end }}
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
