# For `promtool test rules`, where rules.json is the spec of alerts.yaml. The cluster suite runs it.
rule_files: [rules.json]
tests:
  - name: a healthy installation raises nothing, even as a stream changes owner
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader{pod="a"}', values: 1x90}
      - {series: 'keylane_operator_leader{pod="b"}', values: 0x90}
      - {series: 'keylane_operator_resources{kind="Broker",ready="true"}', values: 1x90}
      - {series: 'keylane_operator_resources{kind="Broker",ready="false"}', values: 0x90}
      - {series: 'keylane_subscription_oldest_pending_timestamp_seconds{subscription="s"}', values: 0x90}
      - {series: 'keylane_subscription_dead_letters{subscription="s"}', values: 0x90}
      - {series: 'keylane_subscription_paused{subscription="s"}', values: 0x90}
      - {series: 'keylane_subscription_forwarding{subscription="s"}', values: 0x90}
      - {series: 'keylane_subscription_expired{subscription="s",pod="a"}', values: 4x80 stale}
      - {series: 'keylane_subscription_expired{subscription="s",pod="b"}', values: _x80 4x10}
      - {series: 'keylane_http_request_duration_seconds_count{route="/readyz",status="503"}', values: 0+60x90}
      - {series: 'keylane_http_request_duration_seconds_count{route="/v1/streams",status="404"}', values: 0+60x90}
      - {series: 'keylane_commit_duration_seconds_bucket{le="0.256"}', values: 0+60x90}
      - {series: 'keylane_commit_duration_seconds_bucket{le="+Inf"}', values: 0+60x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 85m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader{pod="b"}', values: 0x90}
      - {series: 'keylane_operator_resources{kind="Broker",ready="false"}', values: 1x90}
      - {series: 'keylane_operator_unready_resources{kind="Stream",resource_namespace="shop"}', values: 1x90}
      - {series: 'keylane_subscription_oldest_pending_timestamp_seconds{subscription="s"}', values: 60x90}
      - {series: 'keylane_subscription_dead_letters{subscription="s"}', values: 2x90}
      - {series: 'keylane_subscription_held_lanes{subscription="s"}', values: 1x90}
      - {series: 'keylane_subscription_paused{subscription="s"}', values: 1x90}
      - {series: 'keylane_subscription_forwarding{subscription="s"}', values: 3x90}
      - {series: 'keylane_subscription_expired{subscription="s"}', values: 0x80 4x10}
      - {series: 'keylane_http_request_duration_seconds_count{route="/v1/streams",status="503"}', values: 0+2x90}
      - {series: 'keylane_http_request_duration_seconds_count{route="/v1/streams",status="200"}', values: 0+98x90}
      - {series: 'keylane_commit_duration_seconds_bucket{le="0.512"}', values: 0+30x90}
      - {series: 'keylane_commit_duration_seconds_bucket{le="1.024"}', values: 0+60x90}
      - {series: 'keylane_commit_duration_seconds_bucket{le="+Inf"}', values: 0+60x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="KeylaneMessagesExpired"}', value: 1}
          - {labels: '{alertname="KeylaneBacklogOld"}', value: 1}
          - {labels: '{alertname="KeylaneLanesHeld"}', value: 1}
          - {labels: '{alertname="KeylaneDeadLetters"}', value: 1}
          - {labels: '{alertname="KeylaneSubscriptionPaused"}', value: 1}
          - {labels: '{alertname="KeylaneFollowUpsStuck"}', value: 1}
          - {labels: '{alertname="KeylaneRequestsFailing"}', value: 1}
          - {labels: '{alertname="KeylaneCommitsSlow"}', value: 1}
          - {labels: '{alertname="KeylaneBrokerNotReady"}', value: 1}
          - {labels: '{alertname="KeylaneResourcesNotReady"}', value: 1}
          - {labels: '{alertname="KeylaneOperatorAbsent"}', value: 1}

  - name: requests to the SQS endpoint count as requests
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader', values: 1x90}
      - {series: 'keylane_http_request_duration_seconds_count{route="AmazonSQS.SendMessage",status="503"}', values: 0+2x90}
      - {series: 'keylane_http_request_duration_seconds_count{route="AmazonSQS.SendMessage",status="200"}', values: 0+98x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="KeylaneRequestsFailing"}', value: 1}

  - name: an alert about a subscription has the team's namespace, not the Broker's
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader', values: 1x90}
      - series: 'keylane_subscription_expired{namespace="brokers",project="shop",subscription="s"}'
        values: 0x80 4x10
      - series: 'keylane_subscription_oldest_pending_timestamp_seconds{namespace="brokers",project="shop",subscription="s"}'
        values: 60x90
      - series: 'keylane_subscription_held_lanes{namespace="brokers",project="shop",subscription="s"}'
        values: 1x90
      - series: 'keylane_subscription_paused{namespace="brokers",project="shop",subscription="s"}'
        values: 1x90
      - series: 'keylane_subscription_forwarding{namespace="brokers",project="shop",subscription="s"}'
        values: 3x90
      - series: 'keylane_subscription_dead_letters{namespace="brokers",project="shop",subscription="s"}'
        values: 2x90
      - series: 'keylane_subscription_dead_letters{namespace="brokers",project="maps",subscription="s"}'
        values: 2x90
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="KeylaneMessagesExpired",namespace="shop"}', value: 1}
          - {labels: '{alertname="KeylaneBacklogOld",namespace="shop"}', value: 1}
          - {labels: '{alertname="KeylaneLanesHeld",namespace="shop"}', value: 1}
          - {labels: '{alertname="KeylaneSubscriptionPaused",namespace="shop"}', value: 1}
          - {labels: '{alertname="KeylaneFollowUpsStuck",namespace="shop"}', value: 1}
          - {labels: '{alertname="KeylaneDeadLetters",namespace="shop"}', value: 1}
          - {labels: '{alertname="KeylaneDeadLetters",namespace="maps"}', value: 1}

  - name: only a long pause warns, through a change of owner and until it ends
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader', values: 1x90}
      - {series: 'keylane_subscription_paused{subscription="short"}', values: 0x20 1x50 0x20}
      - {series: 'keylane_subscription_paused{subscription="long",pod="a"}', values: 1x40 stale}
      - {series: 'keylane_subscription_paused{subscription="long",pod="b"}', values: _x42 1x30 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 55m, exp_samples: []}
      - expr: count by (subscription) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{subscription="long"}', value: 1}]
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}

  - name: follow-ups warn if they stand still, grow or pile up, and not while they come and go
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader', values: 1x30}
      - series: 'keylane_subscription_forwarding{subscription="busy"}'
        values: 3 1 4 1 5 9 2 6 5 3 5 8 9 7 9 3 2 3 8 4 6 2 6 4 3 3 8 3 2 7 9
      - {series: 'keylane_subscription_forwarding{subscription="brief"}', values: 0x7 5x12 0x10}
      - {series: 'keylane_subscription_forwarding{subscription="still"}', values: 1x22 0x7}
      - {series: 'keylane_subscription_forwarding{subscription="growing"}', values: 1+2x22 0x7}
      - {series: 'keylane_subscription_forwarding{subscription="piled"}', values: 5000-3x22 0x7}
    promql_expr_test:
      - expr: count by (subscription) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{subscription="still"}', value: 1}
          - {labels: '{subscription="growing"}', value: 1}
          - {labels: '{subscription="piled"}', value: 1}
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: the alerts of a subscription end when its series do, as when it is pruned
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader', values: 1x90}
      - {series: 'keylane_subscription_expired{subscription="s"}', values: 0+1x80 stale}
      - {series: 'keylane_subscription_oldest_pending_timestamp_seconds{subscription="s"}', values: 60x80 stale}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 80m, exp_samples: [{labels: '{}', value: 2}]}
      - {expr: ALERTS, eval_time: 82m, exp_samples: []}

  - name: an alert about a resource has the team's namespace, not the operator's
    interval: 1m
    input_series:
      - {series: 'keylane_operator_leader', values: 1x90}
      - series: 'keylane_operator_unready_resources{namespace="operator",kind="Stream",resource_namespace="shop"}'
        values: 1x90
      - series: 'keylane_operator_unready_resources{namespace="operator",kind="Stream",resource_namespace="well"}'
        values: 0x90
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="KeylaneResourcesNotReady",namespace="shop"}', value: 1}
