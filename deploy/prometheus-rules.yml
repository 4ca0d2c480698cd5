# teimoso's five alerts at their default thresholds, for those who would rather have Prometheus
# evaluate them. They assume a scrape at least every 15 s. docs/alerts.md lists the differences.
groups:
  - name: teimoso
    interval: 15s
    rules:
      # Refused calls say nothing of the upstream, so the rates leave them out.
      - record: teimoso:sent:rate1m
        expr: sum without (retried) (rate(teimoso_call_duration_seconds_count[1m]))

      # These two exist only for a minute with 20 calls.
      - record: teimoso:needing_retry:ratio1m
        expr: rate(teimoso_calls_needing_retry_total[1m]) / (teimoso:sent:rate1m >= 20 / 60)
      - record: teimoso:latency_seconds:mean1m
        expr: |
          sum without (retried) (rate(teimoso_call_duration_seconds_sum[1m]))
            / (teimoso:sent:rate1m >= 20 / 60)

      # A healthy minute moves the baseline a little. Any other minute keeps it as it was.
      - record: teimoso:latency_seconds:healthy1m
        expr: |
          teimoso:latency_seconds:mean1m
            and teimoso:needing_retry:ratio1m <= 0.2
            and increase(teimoso_breaker_open_seconds_total[1m]) == 0
            unless teimoso:latency_seconds:mean1m >= 1.5 * teimoso:latency_seconds:baseline
      - record: teimoso:latency_seconds:baseline
        expr: |
          teimoso:latency_seconds:baseline * 959 / 960 + teimoso:latency_seconds:healthy1m / 960
            or teimoso:latency_seconds:baseline and teimoso_breaker_opens_total
            or teimoso:latency_seconds:healthy1m

      # Time open, not the state, so that an opening between two scrapes counts and a closing
      # shorter than 30 s does not.
      - alert: TeimosoBreakerOpen
        expr: teimoso_breaker_open_seconds_total > teimoso_breaker_open_seconds_total offset 30s
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.upstream }}: the breaker has been open for over 5m"

      - alert: TeimosoRetryRate
        expr: teimoso:needing_retry:ratio1m > 0.2
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.upstream }}: {{ $value | humanizePercentage }} of the last minute's calls needed a retry"

      - alert: TeimosoFailureStreak
        expr: teimoso_consecutive_failures > 10
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.upstream }}: {{ $value }} failures in a row"

      - alert: TeimosoLatency
        expr: teimoso:latency_seconds:mean1m >= 2 * teimoso:latency_seconds:baseline
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.upstream }}: mean latency is {{ $value | humanizeDuration }}, at least twice its baseline"

      - alert: TeimosoUnknownOutcome
        expr: increase(teimoso_unknown_outcomes_total[5m]) > 0 or teimoso_journal_open_entries > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.upstream }}: a write may or may not have been applied; check with the upstream"
