# Prometheus rules for picket. Scrape the agents on port 9958 and the controllers
# on port 9959. Each alert has a runbook in docs/alerts.md.
groups:
  - name: picket.page
    rules:
      - alert: PicketFenceIncomplete
        expr: picket_fence_incomplete == 1 or max by (node) (picket_node_fence_incomplete)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.node $labels.instance }} cannot verify that its pods have stopped"
      - alert: PicketReleaseBlocked
        expr: max by (node, reason) (picket_release_blocked)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The pods of {{ $labels.node }} look lost and cannot be released: {{ $labels.reason }}"
      - alert: PicketGossipLost
        expr: count(max by (node) (picket_node_state{state="disarmed", reason=~"GossipLost|GossipUnavailable"})) > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes have disarmed because they cannot gossip"
      - alert: PicketNoController
        expr: absent(time() - picket_controller_contact_timestamp_seconds < 120)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No picket controller reaches the API, so no pod can be released
  - name: picket.ticket
    rules:
      - alert: PicketNodeFenced
        expr: max by (node) (picket_node_state{state=~"fenced|revoked"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is fenced"
      - alert: PicketNodeUnprotected
        expr: max by (node, reason) (picket_node_state{state="disarmed", reason!~"DryRun|CrashLoop|BadConfig"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is disarmed: {{ $labels.reason }}"
      - alert: PicketAgentCrashLooping
        expr: max by (node) (max_over_time(picket_node_state{state="disarmed", reason="CrashLoop"}[5m]))
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.node }} keeps crashing, and has disarmed"
      - alert: PicketBadConfig
        expr: count(max by (node) (picket_node_state{state="disarmed", reason="BadConfig"}))
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have disarmed because the config was refused"
      - alert: PicketAPIRefusing
        expr: picket_trouble{kind="refused"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The API refuses the writes of the agent at {{ $labels.instance }}"
      - alert: PicketWouldFence
        expr: max_over_time(picket_would_fence[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "Without dryRun, the node at {{ $labels.instance }} would have fenced"
