{{- define "keylane.env" -}}
- {name: KEYLANE_IMAGE, value: {{ include "keylane.image" . | quote }}}
- {name: KEYLANE_MONGODB_IMAGE, value: {{ .Values.mongodbImage | quote }}}
- {name: KEYLANE_CLUSTER_DOMAIN, value: {{ .Values.clusterDomain | quote }}}
{{- with .Values.sqsKeySecretName }}
- {name: KEYLANE_SQS_KEY_SECRET_NAME, value: {{ quote . }}}
{{- end }}
{{- with .Values.namespaces }}
- {name: KEYLANE_NAMESPACES, value: {{ join "," . | quote }}}
{{- end }}
- {name: KEYLANE_LEASE_NAME, value: {{ include "keylane.operator" . }}}
- {name: KEYLANE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: KEYLANE_LISTEN, value: "0.0.0.0:7700"}
- {name: KEYLANE_METRICS_LISTEN, value: "0.0.0.0:7701"}
- {name: KEYLANE_DUAL_STACK, value: "true"}
- {name: KEYLANE_LOG_FORMAT, value: json}
- {name: TMPDIR, value: /var/run/keylane/scratch}
{{- end }}

{{- /* These defaults are not in values.yaml, where `helm upgrade --reuse-values` would not see them. */}}
{{- define "keylane.podSecurityContext" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "keylane.securityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- if dig "create" true (.Values.serviceAccount | default dict) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "keylane.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace }}
  {{- include "keylane.metadata" (dict "root" . "annotations" (.Values.serviceAccount).annotations) | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "keylane.operator" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "keylane.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "keylane.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- mergeOverwrite (dict) (.Values.commonLabels | default dict) (.Values.podLabels | default dict) (include "keylane.selector" . | fromYaml) | toYaml | nindent 8 }}
      {{- with mergeOverwrite (dict) (.Values.commonAnnotations | default dict) (.Values.podAnnotations | default dict) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "keylane.serviceAccount" . | quote }}
      enableServiceLinks: false
      securityContext: {{- mergeOverwrite (include "keylane.podSecurityContext" . | fromYaml) (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $own := dict "matchLabels" (include "keylane.selector" $ | fromYaml) }}
        {{- range . }}
        {{- list (hasKey . "labelSelector" | ternary . (set (deepCopy .) "labelSelector" $own)) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "keylane.image" . | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [operator]
          env:
            {{- /* Server-side apply refuses a name that comes twice, so one in `env` replaces the chart's. */}}
            {{- $replaced := dict }}
            {{- range .Values.env }}
            {{- $_ := set $replaced .name true }}
            {{- end }}
            {{- range include "keylane.env" . | fromYamlArray }}
            {{- if not (hasKey $replaced .name) }}
            {{- list . | toYaml | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: scratch, mountPath: /var/run/keylane/scratch}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 7700}
            - {name: metrics, containerPort: 7701}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- mergeOverwrite (include "keylane.securityContext" . | fromYaml) (.Values.securityContext | default dict) | toYaml | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      volumes:
        # MongoDB's driver takes certificates only from files.
        - name: scratch
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "keylane.operator" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "keylane.metadata" (dict "root" .) | nindent 2 }}
spec:
  {{- if hasKey $budget "minAvailable" }}
  minAvailable: {{ toJson $budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ dig "maxUnavailable" 1 $budget | toJson }}
  {{- end }}
  # An operator that is not ready must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "keylane.selector" . | nindent 6 }}
{{- end }}
