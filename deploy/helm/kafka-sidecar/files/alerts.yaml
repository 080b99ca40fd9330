# Prometheus alert rules. `critical`: delivery has stopped, or records are being lost.
# `warning`: investigate within the day.
groups:
  - name: kafka-sidecar
    rules:
      # `absent`: unreachable. `failing`: reachable but accepting nothing, as when a proxy returns 503.
      - alert: SidecarTargetDown
        expr: max by (namespace, group, route) (sidecar_route_health{health=~"absent|failing"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} of {{ $labels.group }} is unreachable or accepts no record."
          description: Its records wait, and no attempt is counted. `sidecar status` shows the last error.

      - alert: SidecarKafkaTrouble
        expr: max by (namespace, group) (sidecar_kafka_problems + sidecar_lease_expired) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has Kafka errors."
          description: "`sidecar status` names the error, and `sidecar check` says what to fix."

      - alert: SidecarCopiesRefused
        expr: max by (namespace, group) (sidecar_side_refusing) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Writes to an internal topic of {{ $labels.group }} fail."
          description: The records stay uncommitted until a write succeeds. `sidecar status` names the topic and the reason.

      - alert: SidecarBacklogNearRetention
        expr: max by (namespace, group, tier) (sidecar_backlog_age_seconds / sidecar_retention_seconds) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.group }} has used {{ $value | humanizePercentage }} of its retention."
          description: Kafka deletes records whether they were delivered or not. Add capacity or raise the retention.

      # The last operand covers copies that a new pod found missing before its first scrape.
      - alert: SidecarRecordsLost
        expr: |
          sum by (namespace, group) (increase(sidecar_dropped_total[15m])) > 0
          or sum by (namespace, group) (
            increase(sidecar_side_missing_copies_total[15m]) > 0
            or sidecar_side_missing_copies_total > 0
            unless last_over_time(sidecar_side_missing_copies_total[1h] offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has lost records."
          description: SIDECAR_WHEN_FULL=drop dropped them, or they were deleted from an internal topic.

      # The second operand covers dead letters that a new pod wrote before its first scrape.
      - alert: SidecarDeadLetters
        expr: |
          sum by (namespace, group, route) (
            increase(sidecar_dead_letters_total[15m]) > 0
            or sidecar_dead_letters_total > 0 unless last_over_time(sidecar_dead_letters_total[1h] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} of {{ $labels.group }} has new dead letters."
          description: See `sidecar dead list`, then replay or discard them.

      # In an outage every scope fails, and SidecarTargetDown covers it.
      - alert: SidecarScopeFailing
        expr: |
          max by (namespace, group, route, topic, type, tenant, reason) (sidecar_scope_failing_seconds) > 300
          unless on (namespace, group, route)
          min by (namespace, group, route) (
            sum without (health) (sidecar_route_health{health=~"absent|failing"})
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            Topic {{ $labels.topic }}
            {{- with $labels.type }}, type {{ . }}{{ end }}
            {{- with $labels.tenant }}, tenant {{ . }}{{ end }}
            gets {{ $labels.reason }} on route {{ $labels.route }} of {{ $labels.group }}.
          description: The route is up, but these records fail or hang. See `sidecar status`.

      # A pause silences the next three alerts, but not SidecarBacklogNearRetention.
      - alert: SidecarPaused
        expr: max by (namespace, group) (sidecar_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has been paused for an hour."
          description: "`sidecar group status` shows what is paused, and `sidecar resume` ends the pause."

      - alert: SidecarRecordsDelayed
        expr: |
          max by (namespace, group, tier) (sidecar_oldest_unprocessed_age_seconds) > 300
          unless on (namespace, group, tier) sidecar_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tier {{ $labels.tier }} of {{ $labels.group }} has a record unprocessed for {{ $value | humanizeDuration }}."
          description: It waits in a source or internal topic. `sidecar status` shows where and why.

      - alert: SidecarTopTierBehind
        expr: |
          max by (namespace, group) (sidecar_backlog_work_seconds{tier="1"}) > 60
          unless on (namespace, group) sidecar_paused{tier="1"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The top tier of {{ $labels.group }} is {{ $value | humanizeDuration }} behind."
          description: Add pods or capacity in the app.

      - alert: SidecarRetriesOverdue
        expr: |
          max by (namespace, group, purpose) (sidecar_side_overdue_seconds) > 60
          unless on (namespace, group) sidecar_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Retry topic {{ $labels.purpose }} of {{ $labels.group }} is {{ $value | humanizeDuration }} late."
          description: The target is unhealthy or has no capacity for retries.

      - alert: SidecarTooManyBlockedKeys
        expr: max by (namespace, group) (sidecar_lanes_at_key_cap) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has paused partitions because too many keys are blocked."
          description: Fix the failures, shorten SIDECAR_RETRY_DELAYS or give the sidecar more memory.
