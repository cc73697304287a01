{{- /* The service fills both at run time. They have no data here, so a sync leaves that alone. */}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "warmstart.metadata" (list . "cache") | nindent 2 }}
  annotations:
    # A bucket outlives the release, and its entries need their signing key.
    helm.sh/resource-policy: keep
{{- if .Values.cache.tls.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warmstart.metadata" (list . "cache-ca") | nindent 2 }}
{{- end }}
