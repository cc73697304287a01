{{- $account := printf "%s-operator" (include "warmstart.name" .) }}
{{- $name := printf "%s-operator" (include "warmstart.globalName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmstart.metadata" (list . "operator") | nindent 2 }}
{{- /* A Role in each named namespace, or else one ClusterRole. */}}
{{- range $namespace := uniq .Values.watchNamespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
rules:
  - apiGroups: [warmstart.dev]
    resources: [vllmdeployments]
    verbs: [get, list, watch]
  - apiGroups: [warmstart.dev]
    resources: [vllmdeployments/status]
    verbs: [patch]
  - apiGroups: [warmstart.dev]
    resources: [startreports] # no object of Kubernetes: the cache service asks about it
    verbs: [get, update] # the second vouches for a check that a report tells of
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete] # that of a deleted resource of the same name
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch] # annotations, and an ended Job's labels
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
  {{- if or $.Values.cache.tls.enabled $.Values.injection.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "warmstart.name" $ }}-cache-ca, {{ include "warmstart.name" $ }}-agent]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
