{{- $name := include "warmstart.name" . }}
{{- $global := include "warmstart.globalName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmstart.metadata" (list . "cache") | nindent 2 }}
  annotations: {{ toJson .Values.cache.serviceAccount.annotations }}
---
# No pod runs as this. Whoever may make its tokens administers the cache.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmstart.metadata" (list . "admin") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}-review-tokens
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # Its UID tells this cluster's pins from those of others that share the bucket.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
# The next two name no object of Kubernetes: the service asks about them before it acts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}-manage-entries
rules:
  - {apiGroups: [warmstart.dev], resources: [cacheentries], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}-pin-entries
rules:
  - {apiGroups: [warmstart.dev], resources: [cachepins], verbs: [update]}
  # For `helm test`.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [vllmdeployments.warmstart.dev], verbs: [get]}
{{- range $role, $account := dict "review-tokens" "cache" "manage-entries" "admin" "pin-entries" "operator" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}-{{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmstart.metadata" (list . "cache") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-cache], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-cache-ca], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmstart.metadata" (list . "operator") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-cache-ca], verbs: [get]}
  # For `helm test`.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}-cache, {{ $name }}-operator], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
{{- range $account := list "cache" "operator" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "warmstart.metadata" (list $ $account) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
