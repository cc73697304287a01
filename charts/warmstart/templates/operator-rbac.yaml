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
    resources: [cachedworkloads]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [warmstart.dev]
    resources: [vllmdeployments/status, cachedworkloads/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions] # they show labelled workloads that have no pod
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmstart.metadata" (list . "replicas") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $account }}]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $account }}] # the webhook's certificate
    verbs: [get, patch]
  {{- if .Values.injection.enabled }}
  - apiGroups: [""]
    resources: [pods] # each replica labels its own, for the webhook's Services
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "warmstart.metadata" (list . "replicas") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "warmstart.name" . }}-replicas}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.prewarm.nodeLabels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "warmstart.globalName" . }}-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "warmstart.globalName" . }}-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "warmstart.globalName" . }}-nodes}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
