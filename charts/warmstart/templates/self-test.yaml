{{- $test := list . "test" }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "warmstart.metadata" $test | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "warmstart.name" . }}-operator
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson .Values.operator.nodeSelector }}
  tolerations: {{ toJson .Values.operator.tolerations }}
  securityContext: {{ include "warmstart.podSecurityContext" . }}
  containers:
    - name: test
      image: {{ include "warmstart.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      resources: {{ toJson .Values.operator.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      args:
        {{- include "warmstart.operatorArguments" . | nindent 8 }}
        - --self-test={{ .Release.Namespace }}/{{ include "warmstart.name" . }}
{{- if .Values.injection.enabled }}
{{- $name := printf "%s-test" (include "warmstart.globalName" .) }}
{{- $namespace := first (sortAlpha (.Values.watchNamespaces | default (list .Release.Namespace))) }}
---
# For the dry run that calls the webhook. The operator can make Deployments there already.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote $namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "warmstart.name" . }}-operator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
