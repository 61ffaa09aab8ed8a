{{- if .Values.crds.install }}
# Generated from crds/src by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: streams.keylane.dev
spec:
  group: keylane.dev
  names:
    categories:
    - keylane
    kind: Stream
    plural: streams
    shortNames:
    - klstream
    singular: stream
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.messages
      name: Messages
      type: integer
    - jsonPath: .status.scheduled
      name: Scheduled
      type: integer
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.deadLetters
      name: DLQ
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.bytes
      name: Bytes
      priority: 1
      type: integer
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
          A durable log of messages. Its name is its name in the API, and its namespace
          is its project.
        properties:
          spec:
            default: {}
            description: The stream's settings. A change takes effect without a restart.
            properties:
              allowedNamespaces:
                description: >-
                  Other namespaces that may subscribe. Taking one away stops its receives and
                  keeps its place.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                type: array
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
              dedupWindow:
                description: How long an idempotency key is remembered. The default is 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 36500d, written like 250ms, 30s, 1h30m or 7d
                  rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('1000ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
              deletionPolicy:
                description: >-
                  What deleting this resource does. Retain, the default, keeps the messages and
                  refuses publishes until it is applied again. Delete removes the messages and the
                  data of every subscription to them.
                enum:
                - Retain
                - Delete
                type: string
              indexedHeaders:
                description: >-
                  Up to 4 headers by whose value a search finds the messages that are published
                  from now on.
                items:
                  maxLength: 256
                  minLength: 1
                  type: string
                maxItems: 4
                type: array
                x-kubernetes-list-type: set
              limits:
                description: When publishes are refused.
                properties:
                  maxBacklog:
                    description: >-
                      Publishes are refused while any one subscription in this namespace has this
                      many unsettled messages. Those of other namespaces do not count. Left out, there is
                      no limit.
                    format: int64
                    maximum: 9007199254740991
                    minimum: 1
                    type: integer
                  maxBacklogPerKey:
                    description: >-
                      Publishes to a key are refused while any one of its lanes in this namespace has
                      this many unsettled messages. Left out, there is no limit.
                    format: int64
                    maximum: 9007199254740991
                    minimum: 1
                    type: integer
                  maxMessageSize:
                    description: The most bytes in one payload. The default is 1Mi.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size from 1 byte to 8Mi, written like 4096, 512Ki, 1Mi or 1MB
                      rule: "type(self) == int ? self >= 1 && self <= 8388608 : self.matches('^[0-9]+(B|[kKMG]B?|[KMG]iB?)?$') && int(self.find('^[0-9]+')) * {'': 1, 'k': 1000, 'K': 1000, 'M': 1000000, 'G': 1000000000, 'Ki': 1024, 'Mi': 1048576, 'Gi': 1073741824}[self.find('[kKMG]i?')] >= 1 && int(self.find('^[0-9]+')) * {'': 1, 'k': 1000, 'K': 1000, 'M': 1000000, 'G': 1000000000, 'Ki': 1024, 'Mi': 1048576, 'Gi': 1073741824}[self.find('[kKMG]i?')] <= 8388608"
                type: object
              retention:
                description: How long a message stays in the log, acked or not. The default is 7d.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 36500d, written like 250ms, 30s, 1h30m or 7d
                  rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('1000ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw.
            properties:
              backlog:
                description: Unsettled messages, summed over this namespace's subscriptions.
                format: int64
                type: integer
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
              bytes:
                description: The size of their keys, headers and payloads.
                format: int64
                type: integer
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
              deadLetters:
                description: Dead letters, summed over this namespace's subscriptions.
                format: int64
                type: integer
              messages:
                description: Messages in the log.
                format: int64
                type: integer
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes, or -1 until the operator
                  has seen the resource.
                format: int64
                type: integer
              scheduled:
                description: Messages that wait for their time.
                format: int64
                type: integer
            type: object
        title: Stream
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
