# promtool test rules deploy/prometheus-rules.test.yml
rule_files: [prometheus-rules.yml]
evaluation_interval: 15s

tests:
  - name: a breaker alerts after five minutes, through short closings, until it stays closed
    interval: 15s
    input_series:
      - series: teimoso_breaker_open_seconds_total{upstream="flapping"}
        values: 0+15x8 120+15x8 240+15x8 360x20
      - series: teimoso_breaker_open_seconds_total{upstream="twice"}
        values: 0+15x16 240x3 240+15x16 480x9
    alert_rule_test:
      - {alertname: TeimosoBreakerOpen, eval_time: 5m}
      - alertname: TeimosoBreakerOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {upstream: flapping, severity: critical}
            exp_annotations: {summary: "flapping: the breaker has been open for over 5m"}
      - {alertname: TeimosoBreakerOpen, eval_time: 8m}

  - name: the retry rate must be over a fifth of twenty calls, and resolves without traffic
    interval: 15s
    input_series:
      - {series: 'teimoso_call_duration_seconds_count{upstream="over",retried="false"}', values: 0+90x8 720x12}
      - {series: 'teimoso_call_duration_seconds_count{upstream="over",retried="true"}', values: 0+10x8 80x12}
      - {series: 'teimoso_calls_needing_retry_total{upstream="over"}', values: 0+25x8 200x12}
      - {series: 'teimoso_call_duration_seconds_count{upstream="under",retried="false"}', values: 0+100x20}
      - {series: 'teimoso_calls_needing_retry_total{upstream="under"}', values: 0+19x20}
      - {series: 'teimoso_call_duration_seconds_count{upstream="quiet",retried="false"}', values: 0+4x20}
      - {series: 'teimoso_calls_needing_retry_total{upstream="quiet"}', values: 0+4x20}
    alert_rule_test:
      - alertname: TeimosoRetryRate
        eval_time: 2m
        exp_alerts:
          - exp_labels: {upstream: over, severity: warning}
            exp_annotations: {summary: "over: 25% of the last minute's calls needed a retry"}
      - {alertname: TeimosoRetryRate, eval_time: 4m}

  - name: a streak alerts above ten
    interval: 1m
    input_series:
      - {series: 'teimoso_consecutive_failures{upstream="api"}', values: 0 10 11 0}
    alert_rule_test:
      - {alertname: TeimosoFailureStreak, eval_time: 1m}
      - alertname: TeimosoFailureStreak
        eval_time: 2m
        exp_alerts:
          - exp_labels: {upstream: api, severity: warning}
            exp_annotations: {summary: "api: 11 failures in a row"}
      - {alertname: TeimosoFailureStreak, eval_time: 3m}

  - name: latency alerts at twice a baseline that an hour's incident does not move
    interval: 15s
    input_series:
      # 100 ms for ten minutes, 210 ms for an hour, then 100 ms again.
      - {series: 'teimoso_call_duration_seconds_sum{upstream="slow",retried="false"}', values: 0+10x39 400+21x239 5440+10x20}
      - {series: 'teimoso_call_duration_seconds_count{upstream="slow",retried="false"}', values: 0+100x300}
      - {series: 'teimoso_calls_needing_retry_total{upstream="slow"}', values: 0x300}
      - {series: 'teimoso_breaker_open_seconds_total{upstream="slow"}', values: 0x300}
      - {series: 'teimoso_breaker_opens_total{upstream="slow"}', values: 0x300}
      - {series: 'teimoso_call_duration_seconds_sum{upstream="slower",retried="false"}', values: 0+10x39 400+19x260}
      - {series: 'teimoso_call_duration_seconds_count{upstream="slower",retried="false"}', values: 0+100x300}
      - {series: 'teimoso_calls_needing_retry_total{upstream="slower"}', values: 0x300}
      - {series: 'teimoso_breaker_open_seconds_total{upstream="slower"}', values: 0x300}
      - {series: 'teimoso_breaker_opens_total{upstream="slower"}', values: 0x300}
    alert_rule_test:
      - {alertname: TeimosoLatency, eval_time: 10m}
      - alertname: TeimosoLatency
        eval_time: 69m
        exp_alerts:
          - exp_labels: {upstream: slow, severity: warning}
            exp_annotations: {summary: "slow: mean latency is 210ms, at least twice its baseline"}
      - {alertname: TeimosoLatency, eval_time: 72m}

  - name: an unknown outcome alerts for five minutes, or while the journal has it open
    interval: 1m
    input_series:
      - {series: 'teimoso_unknown_outcomes_total{upstream="plain"}', values: 0 0 1x20}
      - {series: 'teimoso_journal_open_entries{upstream="journal"}', values: 0x8 1x5 0x5}
    alert_rule_test:
      - {alertname: TeimosoUnknownOutcome, eval_time: 1m}
      - alertname: TeimosoUnknownOutcome
        eval_time: 2m
        exp_alerts:
          - exp_labels: {upstream: plain, severity: critical}
            exp_annotations: {summary: "plain: a write may or may not have been applied; check with the upstream"}
      - alertname: TeimosoUnknownOutcome
        eval_time: 14m
        exp_alerts:
          - exp_labels: {upstream: journal, severity: critical}
            exp_annotations: {summary: "journal: a write may or may not have been applied; check with the upstream"}
      - {alertname: TeimosoUnknownOutcome, eval_time: 16m}
