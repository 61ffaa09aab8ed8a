# Generated from crds/src by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subscriptions.keylane.dev
spec:
  group: keylane.dev
  names:
    categories:
    - keylane
    kind: Subscription
    plural: subscriptions
    shortNames:
    - klsub
    singular: subscription
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.streamRef.name
      name: Stream
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.inFlight
      name: In-Flight
      type: integer
    - jsonPath: .status.retryingLanes
      name: Retrying
      type: integer
    - jsonPath: .status.deadLetters
      name: DLQ
      type: integer
    - jsonPath: .status.oldestPendingAt
      name: Oldest
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.runnableLanes
      name: Runnable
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
    - jsonPath: .status.expired
      name: Expired
      priority: 1
      type: integer
    - jsonPath: .status.paused
      name: Paused
      priority: 1
      type: boolean
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One independent reader of one Stream, with its own retry policy and dead
          letters.
        properties:
          spec:
            description: >-
              The subscription's settings. A change applies to the next decision, without a
              restart.
            properties:
              deadLetterRetention:
                description: How long a dead letter is kept. The default is 30d.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 36500d, written like 250ms, 30s, 1h30m or 7d
                  rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('1000ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
              deadLetterStream:
                description: >-
                  A Stream of this namespace to which dead letters are published, and so leave
                  the DLQ. By default they stay.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              deletionPolicy:
                description: >-
                  What deleting this resource does. Retain, the default, keeps its place, its
                  dead letters and its state, and refuses receives until it is applied again. Delete
                  removes them.
                enum:
                - Retain
                - Delete
                type: string
              delivery:
                description: >-
                  With All, the default, every message is delivered. With Latest, a newer message
                  replaces the one of its key that waits, retries or is held.
                enum:
                - All
                - Latest
                type: string
              fairness:
                description: Groups of keys take turns, and then the lanes within a group do.
                properties:
                  maxInFlight:
                    description: The most live leases in one group. Left out, there is no limit.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  separator:
                    description: >-
                      A key's group is the part before the first of these, or the whole key if it has
                      none.
                    maxLength: 32
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must have at most 32 bytes
                      rule: size(bytes(self)) <= 32
                required:
                - separator
                type: object
              filter:
                description: >-
                  Only messages that meet every condition enter its lanes. A change applies to
                  later messages, and to a seek.
                properties:
                  headers:
                    additionalProperties:
                      maxLength: 8192
                      type: string
                    description: Headers that the message has, with exactly these values.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: names and values must have at most 8192 bytes in all
                      rule: "[self.map(name, size(bytes(name)) + size(bytes(self[name])))].all(n, [n[?0].orValue(0), n[?1].orValue(0), n[?2].orValue(0), n[?3].orValue(0), n[?4].orValue(0), n[?5].orValue(0), n[?6].orValue(0), n[?7].orValue(0), n[?8].orValue(0), n[?9].orValue(0), n[?10].orValue(0), n[?11].orValue(0), n[?12].orValue(0), n[?13].orValue(0), n[?14].orValue(0), n[?15].orValue(0), n[?16].orValue(0), n[?17].orValue(0), n[?18].orValue(0), n[?19].orValue(0), n[?20].orValue(0), n[?21].orValue(0), n[?22].orValue(0), n[?23].orValue(0), n[?24].orValue(0), n[?25].orValue(0), n[?26].orValue(0), n[?27].orValue(0), n[?28].orValue(0), n[?29].orValue(0), n[?30].orValue(0), n[?31].orValue(0)].sum() <= 8192)"
                  keyPrefix:
                    description: What the message's key starts with.
                    maxLength: 512
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must have at most 512 bytes
                      rule: size(bytes(self)) <= 512
                type: object
              lease:
                description: How long a consumer holds a lane unless it asks otherwise. The default is 30s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 100ms to 12h, written like 250ms, 30s, 1h30m or 7d
                  rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('100ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('43200000ms')"
              maxInFlight:
                description: The most live leases at one time. The default is 500.
                format: int32
                maximum: 1000000
                minimum: 1
                type: integer
              maxLease:
                description: >-
                  No lease lasts longer than this from its start, however it is extended, and the
                  attempt then fails as an expiry does. By default there is no limit.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 100ms to 36500d, written like 250ms, 30s, 1h30m or 7d
                  rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('100ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
              onExpired:
                description: >-
                  What becomes of a message that outlives its ttl or the Stream's retention
                  unsettled. With Drop, the default, it is only counted. With DeadLetter it becomes a
                  dead letter.
                enum:
                - Drop
                - DeadLetter
                type: string
              paused:
                description: >-
                  While it is true, nothing is delivered and only this field can resume. Messages
                  still arrive, and still expire.
                type: boolean
              rateLimit:
                description: >-
                  Token buckets, from which each leased message takes one token. A throttled lane
                  waits without spending attempts.
                properties:
                  perKey:
                    description: The limit for each key on its own.
                    properties:
                      messages:
                        description: How many tokens the bucket holds.
                        format: int32
                        maximum: 1000000000
                        minimum: 1
                        type: integer
                      per:
                        description: How long an empty bucket takes to refill, which it does evenly.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1ms to 365d, written like 250ms, 30s, 1h30m or 7d
                          rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('1ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('31536000000ms')"
                    required:
                    - messages
                    - per
                    type: object
                  total:
                    description: The limit for the whole subscription.
                    properties:
                      messages:
                        description: How many tokens the bucket holds.
                        format: int32
                        maximum: 1000000000
                        minimum: 1
                        type: integer
                      per:
                        description: How long an empty bucket takes to refill, which it does evenly.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1ms to 365d, written like 250ms, 30s, 1h30m or 7d
                          rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('1ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('31536000000ms')"
                    required:
                    - messages
                    - per
                    type: object
                type: object
              retry:
                description: >-
                  After a failed attempt the lane waits min(maxBackoff, initialBackoff *
                  multiplier^(attempt-1)).
                properties:
                  initialBackoff:
                    description: The wait after the first failed attempt. The default is 10s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 36500d, written like 250ms, 30s, 1h30m or 7d
                      rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('0ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
                  jitter:
                    description: >-
                      Wait a random time between half of the backoff and all of it. The default is
                      true.
                    type: boolean
                  maxAttempts:
                    description: "How many attempts a message gets: a number, or unlimited. The default is 5."
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1 to 1000000, or unlimited
                      rule: "type(self) == int ? self >= 1 && self <= 1000000 : self == 'unlimited'"
                  maxBackoff:
                    description: The longest wait between two attempts. The default is 1h.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 36500d, written like 250ms, 30s, 1h30m or 7d
                      rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('0ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
                  multiplier:
                    description: How much longer each wait is than the one before. The default is 2.
                    format: double
                    maximum: 1000
                    minimum: 1
                    type: number
                  onExhausted:
                    description: >-
                      What follows the last attempt. With DeadLetter, the default, the lane moves on.
                      With Hold it stops until someone unblocks it or skips the message.
                    enum:
                    - DeadLetter
                    - Hold
                    type: string
                type: object
                x-kubernetes-validations:
                - message: maxBackoff (by default 1h) must not be below initialBackoff (by default 10s)
                  rule: "(has(self.initialBackoff) && !(self.initialBackoff != '' && self.initialBackoff.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$'))) || (has(self.maxBackoff) && !(self.maxBackoff != '' && self.maxBackoff.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$'))) || (has(self.maxBackoff) ? (duration(self.maxBackoff.replace('d', 'h')) + (timestamp((self.maxBackoff.contains('d') ? int(self.maxBackoff.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) : duration('3600000ms')) >= (has(self.initialBackoff) ? (duration(self.initialBackoff.replace('d', 'h')) + (timestamp((self.initialBackoff.contains('d') ? int(self.initialBackoff.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) : duration('10000ms'))"
              sqs:
                description: >-
                  How it behaves as the SQS queue of its name with .fifo added. Only the SQS
                  endpoint goes by it.
                properties:
                  contentBasedDeduplication:
                    description: >-
                      Whether a message that has no MessageDeduplicationId gets the SHA-256 of its
                      body as one. The default is false.
                    type: boolean
                  deduplicationScope:
                    description: "Where a MessageDeduplicationId counts: in the whole Queue, the default, or only in its MessageGroup."
                    enum:
                    - Queue
                    - MessageGroup
                    type: string
                  delay:
                    description: "DelaySeconds: how long a sent message waits. The default is 0s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 15m, written like 250ms, 30s, 1h30m or 7d
                      rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('0ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('900000ms')"
                  fifoThroughputLimit:
                    description: It is only shown, since a queue has neither limit. The default is PerQueue.
                    enum:
                    - PerQueue
                    - PerMessageGroupId
                    type: string
                  maxMessageSize:
                    description: "MaximumMessageSize: the most bytes of body and attributes. The default is 1Mi."
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size from 1Ki to 1Mi, written like 4096, 512Ki, 1Mi or 1MB
                      rule: "type(self) == int ? self >= 1024 && self <= 1048576 : self.matches('^[0-9]+(B|[kKMG]B?|[KMG]iB?)?$') && int(self.find('^[0-9]+')) * {'': 1, 'k': 1000, 'K': 1000, 'M': 1000000, 'G': 1000000000, 'Ki': 1024, 'Mi': 1048576, 'Gi': 1073741824}[self.find('[kKMG]i?')] >= 1024 && int(self.find('^[0-9]+')) * {'': 1, 'k': 1000, 'K': 1000, 'M': 1000000, 'G': 1000000000, 'Ki': 1024, 'Mi': 1048576, 'Gi': 1073741824}[self.find('[kKMG]i?')] <= 1048576"
                  tags:
                    additionalProperties:
                      maxLength: 256
                      type: string
                    description: What ListQueueTags answers.
                    maxProperties: 50
                    type: object
                    x-kubernetes-validations:
                    - message: names must have 1 to 128 characters
                      rule: self.all(name, size(name) >= 1 && size(name) <= 128)
                  wait:
                    description: "ReceiveMessageWaitTimeSeconds: how long a receive waits unless it says. The default is 0s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 20s, written like 250ms, 30s, 1h30m or 7d
                      rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('0ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('20000ms')"
                type: object
              start:
                description: "Where a new subscription begins: earliest, latest, or a time with a zone. It has no effect once the subscription exists. The default is earliest."
                maxLength: 40
                type: string
                x-kubernetes-validations:
                - message: must be earliest, latest, or a time with a zone such as 2030-01-31T09:00:00Z
                  rule: >-
                    self in ['earliest', 'latest'] || timestamp(self.replace(' ', 'T')) >=
                    timestamp('0001-01-01T00:00:00Z')
              stateRetention:
                description: >-
                  How long a key's state is kept after its last write. By default it stays until
                  it is cleared.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 36500d, written like 250ms, 30s, 1h30m or 7d
                  rule: "self != '' && self.matches('^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) >= duration('1000ms') && (duration(self.replace('d', 'h')) + (timestamp((self.contains('d') ? int(self.split('d')[0]) : 0) * 23 * 3600) - timestamp(0))) <= duration('3153600000000ms')"
              streamRef:
                description: The Stream to read, which also decides the Broker. It cannot change.
                properties:
                  name:
                    description: The Stream's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: >-
                      The Stream's namespace, if it is not this one. That Stream must list this
                      namespace in allowedNamespaces.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: streamRef cannot change; create another Subscription
                  rule: self == oldSelf
            required:
            - streamRef
            type: object
            x-kubernetes-validations:
            - message: deadLetterStream must name another Stream than the one that it reads
              rule: "!has(self.deadLetterStream) || has(self.streamRef.__namespace__) || self.deadLetterStream != self.streamRef.name"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw.
            properties:
              backlog:
                description: Unsettled messages, leased ones included.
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
                description: Messages that it gave up on, and still keeps.
                format: int64
                type: integer
              expired:
                description: Messages that retention dropped while they were unsettled.
                format: int64
                type: integer
              forwarding:
                description: Follow-ups that steps have published, and that are not yet in their stream.
                format: int64
                type: integer
              inFlight:
                description: Live leases.
                format: int64
                type: integer
              lapsed:
                description: Messages that were dropped because their ttl had passed.
                format: int64
                type: integer
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes, or -1 until the operator
                  has seen the resource.
                format: int64
                type: integer
              oldestPendingAt:
                description: When the oldest unsettled message was published. Absent if there is none.
                format: date-time
                type: string
              paused:
                description: Whether the whole subscription is paused, by spec.paused or through the API.
                type: boolean
              redrive:
                description: The redrive that the annotation keylane.dev/redrive asks for.
                properties:
                  count:
                    description: The dead letters that it redrove, once it has ended.
                    format: int64
                    type: integer
                  nonce:
                    description: The annotation's value.
                    type: string
                  operation:
                    description: Its id in the record of operations.
                    type: string
                  state:
                    description: How it stands.
                    enum:
                    - Running
                    - Done
                    - Cancelled
                    type: string
                required:
                - nonce
                - operation
                - state
                type: object
              retryingLanes:
                description: Lanes that are waiting out a backoff.
                format: int64
                type: integer
              runnableLanes:
                description: "How many handlers could work now: the figure to autoscale on."
                format: int64
                type: integer
              stateBytes:
                description: Roughly what its keys' state takes.
                format: int64
                type: integer
              superseded:
                description: Messages that a newer one of their key replaced, under the delivery Latest.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: Subscription
        type: object
    served: true
    storage: true
    subresources:
      status: {}
