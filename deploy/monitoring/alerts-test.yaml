# promtool test rules deploy/monitoring/alerts-test.yaml
# In each test the group `unhealthy` must raise the alert and the group `healthy` must not.
rule_files: [../helm/kafka-sidecar/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a target that stays unreachable alerts, and one that restarts or is busy does not
    interval: 1m
    input_series:
      - {series: 'sidecar_route_health{group="unhealthy",route="bank",health="absent"}', values: 1+0x20}
      - {series: 'sidecar_route_health{group="healthy",route="main",health="absent"}', values: 0+0x7 1 1 1 0+0x9}
      - {series: 'sidecar_route_health{group="healthy",route="main",health="busy"}', values: 1+0x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: SidecarTargetDown
        exp_alerts:
          - exp_labels: {severity: critical, group: unhealthy, route: bank}
            exp_annotations:
              summary: Route bank of unhealthy is unreachable or accepts no record.
              description: Its records wait, and no attempt is counted. `sidecar status` shows the last error.

  - name: an outage fires SidecarTargetDown and no scope alert, also when it alternates with an unreachable target
    interval: 1m
    input_series:
      - {series: 'sidecar_route_health{group="unhealthy",route="main",health="failing"}', values: 1+0x6 0 0 1+0x11}
      - {series: 'sidecar_route_health{group="unhealthy",route="main",health="absent"}', values: 0+0x6 1 1 0+0x11}
      - {series: 'sidecar_scope_failing_seconds{group="unhealthy",route="main",topic="payments",reason="http_503"}', values: 0+60x20}
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarTargetDown",alertstate="firing",severity="critical",group="unhealthy",route="main"}'
            value: 1

  - name: a scope that keeps failing is named, and one that recovers does not alert
    interval: 1m
    input_series:
      - {series: 'sidecar_route_health{group="unhealthy",route="main",health="failing"}', values: 0+0x20}
      - {series: 'sidecar_scope_failing_seconds{group="unhealthy",route="main",topic="invoices",type="invoice.voided",reason="http_404"}', values: 0+60x20}
      - {series: 'sidecar_scope_failing_seconds{group="unhealthy",route="main",topic="invoices",tenant="acme",reason="no_response"}', values: 0+60x20}
      - {series: 'sidecar_scope_failing_seconds{group="healthy",route="main",topic="invoices",reason="http_500"}', values: _x7 0 60 120 stale}
    alert_rule_test:
      - eval_time: 10m
        alertname: SidecarScopeFailing
        exp_alerts:
          - exp_labels: {severity: warning, group: unhealthy, route: main, topic: invoices, type: invoice.voided, reason: http_404}
            exp_annotations:
              summary: Topic invoices, type invoice.voided gets http_404 on route main of unhealthy.
              description: The route is up, but these records fail or hang. See `sidecar status`.
          - exp_labels: {severity: warning, group: unhealthy, route: main, topic: invoices, tenant: acme, reason: no_response}
            exp_annotations:
              summary: Topic invoices, tenant acme gets no_response on route main of unhealthy.
              description: The route is up, but these records fail or hang. See `sidecar status`.

  - name: an old record in an internal topic alerts although the source backlog is recent
    interval: 1m
    input_series:
      - {series: 'sidecar_backlog_age_seconds{group="unhealthy",tier="1"}', values: 8+0x20}
      - {series: 'sidecar_oldest_unprocessed_age_seconds{group="unhealthy",tier="1"}', values: 0+60x20}
      - {series: 'sidecar_oldest_unprocessed_age_seconds{group="healthy",tier="1"}', values: 0+0x9 3600 1800 600 0+0x7}
    alert_rule_test:
      - eval_time: 12m
        alertname: SidecarRecordsDelayed
        exp_alerts:
          - exp_labels: {severity: warning, group: unhealthy, tier: "1"}
            exp_annotations:
              summary: Tier 1 of unhealthy has a record unprocessed for 12m 0s.
              description: It waits in a source or internal topic. `sidecar status` shows where and why.

  - name: a pause silences the delay alerts of its own tier, and alerts after an hour
    interval: 1m
    input_series:
      - {series: 'sidecar_paused{group="unhealthy",tier="1"}', values: 1+0x70}
      - {series: 'sidecar_paused{group="unhealthy",tier="2"}', values: 0+0x70}
      - {series: 'sidecar_oldest_unprocessed_age_seconds{group="unhealthy",tier="1"}', values: 0+60x70}
      - {series: 'sidecar_oldest_unprocessed_age_seconds{group="unhealthy",tier="2"}', values: 0+60x70}
      - {series: 'sidecar_backlog_work_seconds{group="unhealthy",tier="1"}', values: 0+60x70}
      - {series: 'sidecar_side_overdue_seconds{group="unhealthy",purpose="retry.5s"}', values: 0+60x70}
      - {series: 'sidecar_paused{group="healthy",tier="1"}', values: 0+0x29 1+0x40}
    promql_expr_test:
      - eval_time: 65m
        expr: count by (alertname, group, tier) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="SidecarPaused",group="unhealthy"}', value: 1}
          - {labels: '{alertname="SidecarRecordsDelayed",group="unhealthy",tier="2"}', value: 1}

  - name: an expired lease alerts, and a short broker outage does not
    interval: 1m
    input_series:
      - {series: 'sidecar_kafka_problems{group="unhealthy"}', values: 0+0x20}
      - {series: 'sidecar_lease_expired{group="unhealthy"}', values: 1+0x20}
      - {series: 'sidecar_kafka_problems{group="healthy"}', values: 0+0x7 1 1 1 0+0x9}
      - {series: 'sidecar_lease_expired{group="healthy"}', values: 0+0x20}
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarKafkaTrouble",alertstate="firing",severity="critical",group="unhealthy"}'
            value: 1

  - name: failing writes to an internal topic alert
    interval: 1m
    input_series:
      - {series: 'sidecar_side_refusing{group="unhealthy"}', values: 1+0x20}
      - {series: 'sidecar_side_refusing{group="healthy"}', values: 0+0x20}
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarCopiesRefused",alertstate="firing",severity="critical",group="unhealthy"}'
            value: 1

  - name: the same age alerts only against a short retention
    interval: 1m
    input_series:
      - {series: 'sidecar_backlog_age_seconds{group="unhealthy",tier="3"}', values: 3000+0x20}
      - {series: 'sidecar_backlog_age_seconds{group="healthy",tier="3"}', values: 3000+0x20}
      - {series: 'sidecar_retention_seconds{group="unhealthy",tier="3"}', values: 3600+0x20}
      - {series: 'sidecar_retention_seconds{group="healthy",tier="3"}', values: 604800+0x20}
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarBacklogNearRetention",alertstate="firing",severity="critical",group="unhealthy",tier="3"}'
            value: 1

  - name: a dropped record alerts, and so does a deleted copy
    interval: 1m
    input_series:
      - {series: 'sidecar_dropped_total{group="unhealthy",tier="3"}', values: 0+0x5 1+0x60}
      - {series: 'sidecar_side_missing_copies_total{group="unhealthy"}', values: 0+0x45 1+0x20}
      - {series: 'sidecar_dropped_total{group="healthy",tier="3"}', values: 0+0x60}
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarRecordsLost",alertstate="firing",severity="critical",group="unhealthy"}'
            value: 1
      - eval_time: 30m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []
      - eval_time: 50m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarRecordsLost",alertstate="firing",severity="critical",group="unhealthy"}'
            value: 1

  - name: copies that are missing at a pod's first scrape alert for 15 minutes
    interval: 1m
    input_series:
      - {series: 'sidecar_side_missing_copies_total{group="unhealthy"}', values: _x25 3+0x40}
    promql_expr_test:
      - eval_time: 30m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarRecordsLost",alertstate="firing",severity="critical",group="unhealthy"}'
            value: 1
      - eval_time: 50m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []

  - name: new dead letters alert, also from before a pod's first scrape, and old ones do not
    interval: 1m
    input_series:
      - {series: 'sidecar_dead_letters_total{group="unhealthy",route="main"}', values: 0+0x25 1+0x40}
      - {series: 'sidecar_dead_letters_total{group="unhealthy",route="bank"}', values: _x25 3+0x40}
      - {series: 'sidecar_dead_letters_total{group="healthy",route="main"}', values: 7+0x60}
    promql_expr_test:
      - eval_time: 30m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarDeadLetters",alertstate="firing",severity="warning",group="unhealthy",route="main"}'
            value: 1
          - labels: 'ALERTS{alertname="SidecarDeadLetters",alertstate="firing",severity="warning",group="unhealthy",route="bank"}'
            value: 1
      - eval_time: 50m
        expr: ALERTS{alertstate="firing"}
        exp_samples: []

  - name: a backlog alerts in the top tier only
    interval: 1m
    input_series:
      - {series: 'sidecar_backlog_work_seconds{group="unhealthy",tier="1"}', values: 120+0x20}
      - {series: 'sidecar_backlog_work_seconds{group="healthy",tier="3"}', values: 3600+0x20}
    promql_expr_test:
      - eval_time: 15m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarTopTierBehind",alertstate="firing",severity="warning",group="unhealthy"}'
            value: 1

  - name: overdue retries alert, and waiting ones do not
    interval: 1m
    input_series:
      - {series: 'sidecar_side_overdue_seconds{group="unhealthy",purpose="retry.5s"}', values: 90+60x20}
      - {series: 'sidecar_side_overdue_seconds{group="healthy",purpose="retry.30m"}', values: 0+0x20}
      - {series: 'sidecar_side_waiting_records{group="healthy",purpose="retry.30m"}', values: 5000+0x20}
    promql_expr_test:
      - eval_time: 15m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarRetriesOverdue",alertstate="firing",severity="warning",group="unhealthy",purpose="retry.5s"}'
            value: 1

  - name: the deferred-key limit alerts
    interval: 1m
    input_series:
      - {series: 'sidecar_lanes_at_key_cap{group="unhealthy"}', values: 2+0x20}
      - {series: 'sidecar_lanes_at_key_cap{group="healthy"}', values: 0+0x20}
    promql_expr_test:
      - eval_time: 15m
        expr: ALERTS{alertstate="firing"}
        exp_samples:
          - labels: 'ALERTS{alertname="SidecarTooManyBlockedKeys",alertstate="firing",severity="warning",group="unhealthy"}'
            value: 1
