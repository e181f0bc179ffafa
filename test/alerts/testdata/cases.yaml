rule_files: [../../../deploy/alerts.yaml]
evaluation_interval: 30s
tests:
  - name: a clean failover opens a ticket, and pages nobody
    interval: 1m
    input_series:
      - {series: 'picket_controller_contact_timestamp_seconds{instance="c1"}', values: 0+60x20}
      - {series: 'picket_node_state{instance="c1", node="a", state="revoked", reason="Isolated"}', values: 1x5 stale}
      - {series: 'picket_node_state{instance="c2", node="a", state="revoked", reason="Isolated"}', values: 1x5 stale}
      - {series: 'picket_node_state{instance="c1", node="b", state="armed"}', values: 1x20}
      - {series: 'picket_fence_incomplete{instance="b"}', values: 0x20}
      - {series: 'picket_would_fence{instance="b"}', values: 0x20}
      - {series: 'picket_trouble{instance="b", kind="refused"}', values: 0x20}
    alert_rule_test:
      - eval_time: 4m
        alertname: PicketNodeFenced
        exp_alerts:
          - {exp_labels: {severity: warning, node: a}, exp_annotations: {summary: a is fenced}}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 4m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: ALERTS, eval_time: 8m, exp_samples: []}

  - name: what leaves pods down or cannot be trusted pages
    interval: 1m
    input_series:
      - {series: 'picket_controller_contact_timestamp_seconds{instance="c1"}', values: 0x10}
      - {series: 'picket_node_fence_incomplete{instance="c1", node="a"}', values: 1x10}
      - {series: 'picket_release_blocked{instance="c1", node="b", reason="TooFewVotes"}', values: 1x10}
      - {series: 'picket_node_state{node="c", state="disarmed", reason="GossipLost"}', values: 1x10}
      - {series: 'picket_node_state{node="d", state="disarmed", reason="GossipUnavailable"}', values: 1x10}
    alert_rule_test:
      - eval_time: 1m
        alertname: PicketFenceIncomplete
        exp_alerts:
          - {exp_labels: {severity: critical, node: a}, exp_annotations: {summary: a cannot verify that its pods have stopped}}
      - eval_time: 2m
        alertname: PicketReleaseBlocked
        exp_alerts:
          - exp_labels: {severity: critical, node: b, reason: TooFewVotes}
            exp_annotations: {summary: "The pods of b look lost and cannot be released: TooFewVotes"}
      - eval_time: 2m
        alertname: PicketGossipLost
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: 2 nodes have disarmed because they cannot gossip}}
      - eval_time: 5m
        alertname: PicketNoController
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: "No picket controller reaches the API, so no pod can be released"}}

  - name: a node without protection opens a ticket, unless that was asked for
    interval: 1m
    input_series:
      - {series: 'picket_node_state{node="a", state="disarmed", reason="FenceUnavailable"}', values: 1x12}
      - {series: 'picket_node_state{node="b", state="disarmed", reason="DryRun"}', values: 1x12}
      - {series: 'picket_node_state{node="c", state="disarmed", reason="CrashLoop"}', values: 1 stale}
      - {series: 'picket_node_state{node="d", state="disarmed", reason="BadConfig"}', values: 1x12}
      - {series: 'picket_would_fence{instance="b"}', values: 0 1 0x10}
      - {series: 'picket_trouble{instance="e", kind="refused"}', values: 1x12}
    alert_rule_test:
      - eval_time: 11m
        alertname: PicketNodeUnprotected
        exp_alerts:
          - {exp_labels: {severity: warning, node: a, reason: FenceUnavailable}, exp_annotations: {summary: "a is disarmed: FenceUnavailable"}}
      - eval_time: 3m
        alertname: PicketAgentCrashLooping
        exp_alerts:
          - {exp_labels: {severity: warning, node: c}, exp_annotations: {summary: "The agent of c keeps crashing, and has disarmed"}}
      - eval_time: 1m
        alertname: PicketBadConfig
        exp_alerts:
          - {exp_labels: {severity: warning}, exp_annotations: {summary: 1 nodes have disarmed because the config was refused}}
      - eval_time: 3m
        alertname: PicketWouldFence
        exp_alerts:
          - {exp_labels: {severity: warning, instance: b}, exp_annotations: {summary: "Without dryRun, the node at b would have fenced"}}
      - eval_time: 3m
        alertname: PicketAPIRefusing
        exp_alerts:
          - {exp_labels: {severity: warning, instance: e, kind: refused}, exp_annotations: {summary: The API refuses the writes of the agent at e}}
