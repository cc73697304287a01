{{- /*
It renders nothing, so the chart is the same whatever the cluster says. Under `helm template` it
finds no namespace either, and passes.
*/}}
{{- $volume := .Values.cache.persistence }}
{{- $needsDefault := and $volume.enabled (not (or .Values.cache.s3.bucket $volume.existingClaim $volume.storageClass)) }}
{{- if and .Release.IsInstall $needsDefault (lookup "v1" "Namespace" "" "kube-system") }}
{{- $kept := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "%s-cache" (include "warmstart.name" .)) }}
{{- $canBind := not (empty $kept) }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- if regexMatch `is-default-class":"true"` (toJson .metadata.annotations) }}{{ $canBind = true }}{{ end }}
{{- end }}
{{- if not $canBind }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- if not (or .spec.storageClassName .spec.claimRef) }}{{ $canBind = true }}{{ end }}
{{- end }}
{{- end }}
{{- if not $canBind }}
{{- fail "the cluster has no default storage class, so the cache would never start: set cache.persistence.storageClass, cache.persistence.existingClaim or cache.s3.bucket" }}
{{- end }}
{{- end }}
