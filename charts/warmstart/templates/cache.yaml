{{- $cache := list . "cache" }}
{{- $s3 := .Values.cache.s3 }}
{{- $redis := .Values.cache.redis }}
{{- $volume := .Values.cache.persistence }}
{{- if and (gt (int .Values.cache.replicas) 1) (not $s3.bucket) }}
{{- fail "cache.replicas above 1 needs cache.s3.bucket: a volume serves one pod" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
  annotations: {{ toJson .Values.cache.serviceAccount.annotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
spec:
  selector:
    {{- include "warmstart.selector" $cache | nindent 4 }}
  ports:
    - {name: http, port: 8470, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
spec:
  replicas: {{ .Values.cache.replicas }}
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
          args:
            - server
            - --host=*
            {{- if $s3.bucket }}
            - {{ printf "--store=s3://%s/%s" $s3.bucket $s3.prefix | quote }}
            {{- with $s3.endpoint }}
            - {{ printf "--s3-endpoint=%s" . | quote }}
            {{- end }}
            {{- with $s3.region }}
            - {{ printf "--s3-region=%s" . | quote }}
            {{- end }}
            {{- else }}
            - --store=/store
            {{- end }}
            {{- with $redis.address }}
            - {{ printf "--redis=%s" . | quote }}
            {{- end }}
          {{- with $s3.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          {{- with $redis.existingSecret }}
          env:
            - name: WARMSTART_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $redis.passwordKey }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8470}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          {{- if not $s3.bucket }}
          volumeMounts:
            - {name: store, mountPath: /store}
      volumes:
        - name: store
          {{- if $volume.enabled }}
          persistentVolumeClaim:
            claimName: {{ $volume.existingClaim | default (printf "%s-cache" (include "warmstart.name" .)) | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
          {{- end }}
{{- if and (not $s3.bucket) $volume.enabled (not $volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "warmstart.metadata" $cache | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $volume.size }}
{{- end }}
