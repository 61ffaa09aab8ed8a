# The operator's image, and the default for the pods that it runs.
image:
  repository: keylane
  # Empty means the chart's appVersion.
  tag: ""
  # For the operator's pods. Empty leaves it to Kubernetes.
  pullPolicy: ""
# For the operator's pods. A Broker has its own.
imagePullSecrets: []

# The default image of `mongodb.evaluation`. It needs only mongod.
mongodbImage: docker.io/library/mongo:8.0

# A Secret in each Broker's namespace whose `key` is its master key for SQS, for Brokers that have no
# `sqs.keySecretRef`. Empty means that the operator generates one for each.
sqsKeySecretName: ""

# The namespaces to watch, which must exist. Empty means all. With a list, the operator has rights only in those.
namespaces: []
clusterDomain: cluster.local

# One replica leads and the others stand by.
replicas: 1
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}
# For the operator's pods, and every object of the chart but the CRDs. They cannot replace the chart's own labels.
commonLabels: {}
commonAnnotations: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# One without a labelSelector spreads the operator's pods among themselves.
topologySpreadConstraints: []
priorityClassName: ""

serviceAccount:
  # If false, the account must exist. The chart grants it its rights either way.
  create: true
  # Empty means <release>-operator.
  name: ""
  annotations: {}

# As in a container. A variable in `env` replaces the chart's own of that name.
env: []
envFrom: []
# As in a pod and its container, beside the volume `scratch`.
volumes: []
volumeMounts: []

# Merged over runAsNonRoot and the RuntimeDefault seccomp profile.
podSecurityContext: {}
# The container's. Merged over a read-only root, no privilege escalation and no capabilities.
securityContext: {}

# Set maxUnavailable or minAvailable, as a number or a percentage. With neither, maxUnavailable is 1.
podDisruptionBudget:
  enabled: false

deletionProtection:
  # Have the API server refuse to delete a Broker that has spec.deletionProtection. Needs Kubernetes 1.30, and is
  # left out before that.
  admissionPolicy: true

crds:
  # Install and upgrade the CRDs. Uninstalling leaves them.
  install: true

rbac:
  # Add Keylane's resources to the built-in view, edit and admin roles. A Broker can only be viewed.
  aggregate: true
