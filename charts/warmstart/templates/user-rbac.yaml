{{- /* Whoever may view or edit a namespace's Deployments may do so with its VllmDeployments. */}}
{{- if not .Values.watchNamespaces }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "warmstart.globalName" . }}-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [warmstart.dev]
    resources: [vllmdeployments, vllmdeployments/scale, vllmdeployments/status, cachedworkloads]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "warmstart.globalName" . }}-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [warmstart.dev]
    resources: [vllmdeployments, vllmdeployments/scale]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
