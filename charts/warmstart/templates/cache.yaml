{{- $cache := list . "cache" }}
{{- $s3 := .Values.cache.s3 }}
{{- $redis := .Values.cache.redis }}
{{- $tls := .Values.cache.tls }}
{{- $keys := .Values.cache.signing.existingSecret }}
{{- $volume := .Values.cache.persistence }}
{{- $weights := .Values.cache.weights | default dict }}
{{- $unset := list "" "<nil>" }}
{{- $replicas := int (include "warmstart.cacheReplicas" .) }}
{{- if and (gt $replicas 1) (not $s3.bucket) }}
{{- fail "cache.replicas above 1 needs cache.s3.bucket: a volume serves one pod" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
spec:
  selector:
    {{- include "warmstart.selector" $cache | nindent 4 }}
  ports:
    - {name: {{ include "warmstart.cachePort" . }}, appProtocol: {{ include "warmstart.cachePort" . }}, port: 8470, targetPort: http}
    - {name: metrics, port: 9090, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    rollingUpdate:
      # A volume cannot be on two nodes, so there the old pod goes first.
      maxSurge: {{ if $s3.bucket }}1{{ else }}0{{ end }}
      maxUnavailable: {{ if $s3.bucket }}0{{ else }}1{{ end }}
  selector:
    matchLabels:
      {{- include "warmstart.selector" $cache | nindent 6 }}
  template:
    {{- include "warmstart.pod" $cache | nindent 4 }}
          {{- if $s3.bucket }}
          # Services go on sending requests for a moment after a pod is told to end.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          {{- end }}
          args:
            - server
            - --host=*
            - --metrics-port=9090
            - --kubernetes={{ include "warmstart.name" . }}-cache
            - --max-age={{ .Values.cache.retention.maxAge }}
            - --max-size={{ .Values.cache.retention.maxSize }}
            {{- if not (has (toString .Values.cache.retention.namespaceQuota) $unset) }}
            - --namespace-quota={{ .Values.cache.retention.namespaceQuota }}
            {{- end }}
            {{- if has (toString $weights.maxSize) $unset }}
            - --weights-max-size={{ if $s3.bucket }}1Ti{{ else }}4Gi{{ end }}
            {{- else }}
            - --weights-max-size={{ $weights.maxSize }}
            {{- end }}
            {{- if not (has (toString $weights.namespaceQuota) $unset) }}
            - --weights-namespace-quota={{ $weights.namespaceQuota }}
            {{- end }}
            {{- if $weights.viaService }}
            - --weights-via-service
            {{- end }}
            - --max-blob-size={{ .Values.cache.limits.blobSize }}
            - --max-uploads={{ .Values.cache.limits.uploads }}
            {{- with .Values.cache.sharedNamespaces }}
            - --shared-namespaces={{ uniq . | join "," }}
            {{- end }}
            {{- if $keys }}
            - --signing-keys=/signing/signing-keys
            {{- end }}
            {{- if and $tls.enabled $tls.existingSecret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --tls-ca=/tls/ca.crt
            {{- else if $tls.enabled }}
            - --tls-auto
            {{- end }}
            {{- if $s3.bucket }}
            - {{ printf "--store=s3://%s/%s" $s3.bucket $s3.prefix | quote }}
            - --blob-cache-size={{ $s3.blobCacheSize }}
            {{- range $flag, $value := dict "endpoint" $s3.endpoint "region" $s3.region "addressing" $s3.addressing "encryption" $s3.encryption "kms-key" $s3.kmsKey }}
            {{- if $value }}
            - {{ printf "--s3-%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- if $s3.caSecret }}
            - --s3-ca-file=/s3-ca/ca.crt
            {{- end }}
            {{- else }}
            - --store=/store
            {{- end }}
            {{- with $redis.address }}
            - {{ printf "--redis=%s" . | quote }}
            {{- end }}
            {{- if $redis.caSecret }}
            - --redis-ca-file=/redis-ca/ca.crt
            {{- end }}
          {{- with $s3.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            {{- with $redis.existingSecret }}
            - name: WARMSTART_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $redis.passwordKey }}}
            - name: WARMSTART_REDIS_SENTINEL_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $redis.sentinelPasswordKey }}, optional: true}
            {{- end }}
            # glibc would keep freed upload buffers in an arena for each thread.
            - {name: MALLOC_ARENA_MAX, value: "2"}
            {{- range .Values.cache.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8470}
            - {name: metrics, containerPort: 9090}
          {{- $secrets := dict "signing" $keys "tls" (ternary $tls.existingSecret "" $tls.enabled) "s3-ca" $s3.caSecret "redis-ca" $redis.caSecret }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if not $s3.bucket }}
            - {name: store, mountPath: /store}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
        {{- if not $s3.bucket }}
        - name: store
          {{- if $volume.enabled }}
          persistentVolumeClaim:
            claimName: {{ $volume.existingClaim | default (printf "%s-cache" (include "warmstart.name" .)) | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "warmstart.selector" $cache | nindent 6 }}
{{- end }}
{{- if and (not $s3.bucket) $volume.enabled (not $volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
  annotations:
    # It may hold weights that no hub will give again. The next install takes it over.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $volume.size }}
{{- end }}
