# A subscription's series move from pod to pod with its stream, so every rule aggregates over pods.
# Their `namespace` is the Broker's. A project is named after the team's, which is the one that its alerts carry.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: keylane
spec:
  groups:
    - name: keylane-subscriptions
      rules:
        - alert: KeylaneMessagesExpired
          expr: >-
            max by (project, subscription) (keylane_subscription_expired)
            > max by (project, subscription) (keylane_subscription_expired offset 15m)
          labels: {severity: critical, namespace: "{{ $labels.project }}"}
          annotations:
            summary: >-
              Retention dropped unsettled messages of {{ $labels.project }}/{{ $labels.subscription }}.
              Raise the Stream's retention, or add consumers.
        - alert: KeylaneBacklogOld
          expr: time() - max by (project, subscription) (keylane_subscription_oldest_pending_timestamp_seconds > 0) > 3600
          for: 5m
          labels: {severity: warning, namespace: "{{ $labels.project }}"}
          annotations:
            summary: >-
              A message of {{ $labels.project }}/{{ $labels.subscription }} has waited for over an hour.
              List its lanes by age.
        - alert: KeylaneLanesHeld
          expr: max by (project, subscription) (keylane_subscription_held_lanes) > 0
          for: 5m
          labels: {severity: warning, namespace: "{{ $labels.project }}"}
          annotations:
            summary: "{{ $labels.project }}/{{ $labels.subscription }} has held lanes. Unblock them, or skip their heads."
        - alert: KeylaneDeadLetters
          expr: max by (project, subscription) (keylane_subscription_dead_letters) > 0
          for: 15m
          labels: {severity: warning, namespace: "{{ $labels.project }}"}
          annotations:
            summary: "{{ $labels.project }}/{{ $labels.subscription }} has dead letters. Redrive or discard them."
        - alert: KeylaneSubscriptionPaused
          # The window bridges a change of owner, which would otherwise start the hour again.
          expr: max by (project, subscription) (max_over_time(keylane_subscription_paused[3m])) > 0
          for: 1h
          labels: {severity: warning, namespace: "{{ $labels.project }}"}
          annotations:
            summary: >-
              {{ $labels.project }}/{{ $labels.subscription }} has been paused for over an hour.
              Resume it before retention drops its backlog.
        - alert: KeylaneFollowUpsStuck
          # A busy subscription always has a few on their way, but then their count keeps falling back.
          expr: >-
            max by (project, subscription) (keylane_subscription_forwarding) > 0
            unless on (project, subscription) (
              resets(keylane_subscription_forwarding[5m]) > 0
              and min_over_time(keylane_subscription_forwarding[5m]) < 1000
            )
          for: 15m
          labels: {severity: warning, namespace: "{{ $labels.project }}"}
          annotations:
            summary: >-
              Follow-ups of {{ $labels.project }}/{{ $labels.subscription }} do not reach their stream.
              Its diagnosis says why. Bring that stream back, or discard them.
    - name: keylane-platform
      rules:
        - alert: KeylaneRequestsFailing
          expr: >-
            sum by (namespace) (rate(keylane_http_request_duration_seconds_count{route=~"/v1/.*|AmazonSQS.*", status=~"5.."}[5m]))
            / sum by (namespace) (rate(keylane_http_request_duration_seconds_count{route=~"/v1/.*|AmazonSQS.*"}[5m])) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Over 1% of requests to the brokers in {{ $labels.namespace }} fail. Check MongoDB.
        - alert: KeylaneCommitsSlow
          expr: histogram_quantile(0.99, sum by (namespace, le) (rate(keylane_commit_duration_seconds_bucket[5m]))) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Commits in {{ $labels.namespace }} take over 500 ms. Check MongoDB's disks and replication lag.
        - alert: KeylaneBrokerNotReady
          expr: sum(keylane_operator_resources{kind="Broker", ready="false"}) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A Broker is not Ready. `kubectl get klbroker -A` says why.
        - alert: KeylaneResourcesNotReady
          expr: sum by (kind, resource_namespace) (keylane_operator_unready_resources{kind!="Broker"}) > 0
          for: 15m
          labels: {severity: warning, namespace: "{{ $labels.resource_namespace }}"}
          annotations:
            summary: Resources of kind {{ $labels.kind }} are not Ready. `kubectl get keylane -A -o wide` says why.
        - alert: KeylaneOperatorAbsent
          expr: absent(keylane_operator_leader == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No operator leads. Messages flow, but resources and their statuses are not updated.
