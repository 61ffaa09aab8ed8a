# The chart's optional values all at once, so that an API server sees every branch of its templates.
image: {pullPolicy: Always}
imagePullSecrets: [{name: registry}]
sqsKeySecretName: sqs-key
namespaces: [keylane-system, default]
replicas: 2
commonLabels: {team: platform, app.kubernetes.io/name: other}
commonAnnotations: {example.com/owner: platform}
podLabels: {tier: control}
podAnnotations: {example.com/owner: operators}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: dedicated, operator: Exists}]}}
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}}
priorityClassName: system-cluster-critical
serviceAccount: {name: platform, annotations: {example.com/role: keylane}}
env: [{name: KEYLANE_LOG_FORMAT, value: text}, {name: REGION, value: north}]
envFrom: [{configMapRef: {name: settings, optional: true}}]
volumes: [{name: extra, emptyDir: {}}]
volumeMounts: [{name: extra, mountPath: /extra}]
podSecurityContext: {runAsUser: 1000, fsGroup: 1000680000}
securityContext: {readOnlyRootFilesystem: false}
podDisruptionBudget: {enabled: true, minAvailable: 50%}
