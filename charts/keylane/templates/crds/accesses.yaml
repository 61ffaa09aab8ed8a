{{- if .Values.crds.install }}
# Generated from crds/src by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: accesses.keylane.dev
spec:
  group: keylane.dev
  names:
    categories:
    - keylane
    kind: Access
    plural: accesses
    shortNames:
    - klaccess
    singular: access
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.secretName
      name: Secret
      type: string
    - jsonPath: .spec.serviceAccountName
      name: Account
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.keyId
      name: Key
      priority: 1
      type: string
    - jsonPath: .status.broker.name
      name: Broker
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Scopes for an API key, a service account or groups of people. Deleting the
          Access revokes them.
        properties:
          spec:
            description: Who may do what in this namespace. Lists hold names, prefix* or *.
            properties:
              brokerRef:
                description: >-
                  The Broker to use. Needed only if several admit this namespace. It cannot
                  change.
                properties:
                  name:
                    description: The Broker's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: The Broker's namespace, if it is not this one.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              consume:
                description: Subscriptions to receive from.
                items:
                  pattern: ^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$
                  type: string
                maxItems: 200
                type: array
              groups:
                description: >-
                  Groups of the Broker's OIDC provider. Their members get the scopes in the
                  dashboard.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
              manage:
                description: >-
                  Everything in this namespace, including API keys and the settings that no
                  resource declares.
                type: boolean
              observe:
                description: "Subscriptions whose counts may be read, but no payloads: for autoscalers and monitors."
                items:
                  pattern: ^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$
                  type: string
                maxItems: 200
                type: array
              operate:
                description: Subscriptions to pause, seek, redrive and so on.
                items:
                  pattern: ^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$
                  type: string
                maxItems: 200
                type: array
              publish:
                description: Streams to publish to.
                items:
                  pattern: ^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$
                  type: string
                maxItems: 200
                type: array
              read:
                description: Streams to browse and trace.
                items:
                  pattern: ^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$
                  type: string
                maxItems: 200
                type: array
              secretName:
                description: >-
                  The Secret to create, with KEYLANE_URL and KEYLANE_API_KEY, ready for envFrom.
                  It cannot change.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: secretName cannot change; create another Access
                  rule: self == oldSelf
              serviceAccountName:
                description: >-
                  A service account of this namespace. Its pods show a projected token with
                  audience keylane, and need no Secret.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              sqs:
                description: >-
                  Adds the key's AWS credentials, a region and AWS_ENDPOINT_URL_SQS to that
                  Secret, so that an AWS SDK uses Keylane.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: >-
                this Access could do nothing; give publish, read, consume, observe, operate or
                manage
              rule: >-
                (has(self.publish) && size(self.publish) > 0) || (has(self.read) &&
                size(self.read) > 0) || (has(self.consume) && size(self.consume) > 0) || (has(self.observe)
                && size(self.observe) > 0) || (has(self.operate) && size(self.operate) > 0) ||
                (has(self.manage) && self.manage)
            - message: give one of secretName, serviceAccountName and groups
              rule: "[has(self.secretName), has(self.serviceAccountName), has(self.groups)].exists_one(given, given)"
            - message: >-
                cannot change between secretName, serviceAccountName and groups; create another
                Access
              rule: >-
                has(self.secretName) == has(oldSelf.secretName) && has(self.groups) ==
                has(oldSelf.groups)
            - message: sqs goes with secretName, since AWS credentials belong to an API key
              rule: "!has(self.sqs) || !self.sqs || has(self.secretName)"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw.
            properties:
              broker:
                description: The Broker whose database holds this. The first binding is kept.
                properties:
                  name:
                    description: The Broker's name.
                    type: string
                  namespace:
                    description: The Broker's namespace.
                    type: string
                required:
                - name
                - namespace
                type: object
              conditions:
                description: "Ready is True while this generation is served. Otherwise Reconciling or Stalled is True, with the same reason. Each of the others warns while it is False: CountsCurrent, ResolvedRefs, PodsHealthy, NamespacesAdmitted and Flowing."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              keyId:
                description: The public half of the key in the Secret, as the API lists it.
                type: string
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes, or -1 until the operator
                  has seen the resource.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: Access
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.brokerRef
          message: >-
            brokerRef cannot change, and once bound can only repeat status.broker; to use
            another Broker, delete this and create it again
          rule: "has(oldSelf.spec.brokerRef) ? has(self.spec.brokerRef) && self.spec.brokerRef == oldSelf.spec.brokerRef : !has(self.spec.brokerRef) || !has(oldSelf.status) || !has(oldSelf.status.broker) || (self.spec.brokerRef.name == oldSelf.status.broker.name && has(self.spec.brokerRef.__namespace__) && self.spec.brokerRef.__namespace__ == oldSelf.status.broker.__namespace__)"
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
