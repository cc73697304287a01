{{/* Leaves room for "-operator" within a label's 63 characters. */}}
{{- define "warmstart.name" -}}
{{- $name := ternary .Release.Name (printf "warmstart-%s" .Release.Name) (hasPrefix "warmstart" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "warmstart.cacheUrl" -}}
http{{ if .Values.cache.tls.enabled }}s{{ end }}://{{ include "warmstart.name" . }}-cache.{{ .Release.Namespace }}.svc:8470
{{- end -}}

{{- define "warmstart.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/* For what has no namespace, or is in another: releases of one name must not collide. */}}
{{- define "warmstart.globalName" -}}
{{ include "warmstart.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* These three take a list of the root context and the component. */}}
{{- define "warmstart.selector" -}}
app.kubernetes.io/name: warmstart
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "warmstart.metadata" -}}
name: {{ include "warmstart.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "warmstart.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* OpenShift gives each namespace its own groups, and refuses any other. */}}
{{- define "warmstart.podSecurityContext" -}}
{{- $context := .Values.podSecurityContext | default dict -}}
{{- if and (.Capabilities.APIVersions.Has "security.openshift.io/v1") (eq (int $context.fsGroup) 65532) -}}
{{- $context = omit $context "fsGroup" -}}
{{- end -}}
{{ toJson $context }}
{{- end -}}

{{- define "warmstart.cacheReplicas" -}}
{{- $given := .Values.cache.replicas -}}
{{ if kindIs "invalid" $given }}{{ if .Values.cache.s3.bucket }}2{{ else }}1{{ end }}{{ else }}{{ $given }}{{ end }}
{{- end -}}

{{/* A mesh reads the protocol from a Service's port name. */}}
{{- define "warmstart.cachePort" -}}
{{ ternary "https" "http" .Values.cache.tls.enabled }}
{{- end -}}

{{- define "warmstart.operatorArguments" -}}
- operator
- --cache={{ include "warmstart.cacheUrl" . }}
{{- if .Values.cache.tls.enabled }}
- --ca-config-map={{ .Release.Namespace }}/{{ include "warmstart.name" . }}-cache-ca
{{- end }}
- {{ printf "--agent-image=%s" (include "warmstart.image" .) | quote }}
- {{ printf "--vllm-image=%s" .Values.vllmImage | quote }}
{{- if .Values.injection.enabled }}
- --webhook={{ .Release.Namespace }}/{{ include "warmstart.name" . }}
- --webhook-port={{ .Values.injection.port }}
{{- end }}
{{- end -}}

{{/* A pod template, up to the fields that only its one container has. */}}
{{- define "warmstart.pod" -}}
{{- $root := first . }}
{{- $values := get $root.Values (last .) }}
{{- $role := ternary (dict "warmstart.dev/replica" "standby") dict (eq (last .) "operator") }}
{{- $scheme := ternary "HTTPS" "HTTP" (and (eq (last .) "cache") $root.Values.cache.tls.enabled) -}}
metadata:
  labels: {{ merge (include "warmstart.selector" . | fromYaml) $role $values.podLabels | toJson }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  serviceAccountName: {{ include "warmstart.name" $root }}-{{ last . }}
  # A Service's variables could pass for our options: WARMSTART_PORT, for one.
  enableServiceLinks: false
  imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  affinity: {{ toJson $values.affinity }}
  priorityClassName: {{ quote $values.priorityClassName }}
  securityContext: {{ include "warmstart.podSecurityContext" $root }}
  topologySpreadConstraints:
    # Not by zone too: the scheduler would then spread nothing over nodes without that label.
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels: {{ include "warmstart.selector" . | fromYaml | toJson }}
  containers:
    - name: {{ last . }}
      image: {{ include "warmstart.image" $root | quote }}
      imagePullPolicy: {{ $root.Values.image.pullPolicy }}
      {{- $resources := deepCopy ($values.resources | default dict) }}
      {{- if and (eq (last .) "cache") $root.Values.cache.s3.bucket (not (dig "limits" "ephemeral-storage" "" $resources)) }}
      {{- /* For its copies of blobs, and uploads. GKE Autopilot evicts a pod at what it requests, by default 1Gi. */}}
      {{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" "8Gi")) }}
      {{- end }}
      resources: {{ toJson $resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      startupProbe:
        httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 1
        failureThreshold: 180
      livenessProbe:
        httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: {{ ternary "/readyz" "/healthz" (eq (last .) "cache") }}, port: http, scheme: {{ $scheme }}}
        periodSeconds: 5
        timeoutSeconds: 5
{{- end -}}
