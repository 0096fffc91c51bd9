# Alerts on tokentach's metrics. docs/alerts.md is the runbook, and says how to fit the thresholds to a service.
# `namespace` and `workload` are absent outside Kubernetes; the rules work without them.
groups:
  - name: tokentach
    rules:
      # The latency rules look back 30 minutes, so that a service with a request a minute has enough to judge.
      # Their last clause ends the alert as soon as the last 10 minutes are healthy.
      - alert: TokentachSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (namespace, workload, route, model, le) (
            rate(tokentach_time_to_first_token_seconds_bucket[30m]))) > 5
          and sum by (namespace, workload, route, model) (
            increase(tokentach_time_to_first_token_seconds_count[30m])) >= 25
          unless histogram_quantile(0.95, sum by (namespace, workload, route, model, le) (
            rate(tokentach_time_to_first_token_seconds_bucket[10m]))) <= 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Streams are slow to start.
          description: >-
            p95 time to first token of {{ $labels.model }} on route {{ $labels.route }}
            is {{ printf "%.1f" $value }} s over 30 minutes.
          runbook: docs/alerts.md#tokentachslowfirsttoken

      - alert: TokentachSlowGeneration
        expr: |
          histogram_quantile(0.05, sum by (namespace, workload, route, model, le) (
            rate(tokentach_output_tokens_per_second_bucket[30m]))) < 10
          and sum by (namespace, workload, route, model) (
            increase(tokentach_output_tokens_per_second_count[30m])) >= 25
          unless histogram_quantile(0.05, sum by (namespace, workload, route, model, le) (
            rate(tokentach_output_tokens_per_second_bucket[10m]))) >= 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The slowest streams generate too slowly.
          description: >-
            The slowest 5% of streams of {{ $labels.model }} on route {{ $labels.route }}
            ran under {{ printf "%.1f" $value }} tokens per second over 30 minutes.
          runbook: docs/alerts.md#tokentachslowgeneration

      # Each kind of failure is a series that first appears with its first failures already counted, and
      # increase() misses those. So a series that is new in the window counts in full, provided that its pod
      # was being scraped, or did not exist, when the window began.
      # By route, not by model: a model that has never had a reply is labelled `other`.
      - alert: TokentachErrors
        expr: |
          (
            sum by (namespace, workload, route) (
              tokentach_requests_total{outcome!~"ok|client_closed"}
                unless tokentach_requests_total offset 10m
                and on (job, instance, pod) (tokentach_build_info offset 10m or process_start_time_seconds > time() - 600)
              or increase(tokentach_requests_total{outcome!~"ok|client_closed"}[10m])
            ) >= 3
          )
          /
          sum by (namespace, workload, route) (
            tokentach_requests_total
              unless tokentach_requests_total offset 10m
              and on (job, instance, pod) (tokentach_build_info offset 10m or process_start_time_seconds > time() - 600)
            or increase(tokentach_requests_total[10m])
          )
          > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Requests to a provider are failing.
          description: >-
            {{ $value | humanizePercentage }} of requests on route {{ $labels.route }} failed in 10 minutes.
          runbook: docs/alerts.md#tokentacherrors

      # Prometheus 2 keeps a bucket's bound as it was written; Prometheus 3 always writes 5.0.
      - alert: TokentachStalls
        expr: |
          (
            sum by (namespace, workload, route, model) (increase(tokentach_longest_stall_seconds_count[15m]))
            - sum by (namespace, workload, route, model) (
              increase(tokentach_longest_stall_seconds_bucket{le=~"5|5\\.0"}[15m]))
            >= 3
          )
          / sum by (namespace, workload, route, model) (increase(tokentach_longest_stall_seconds_count[15m]))
          > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Streams freeze in mid-answer.
          description: >-
            {{ $value | humanizePercentage }} of streams of {{ $labels.model }} on route {{ $labels.route }}
            stalled for more than 5 s in 15 minutes.
          runbook: docs/alerts.md#tokentachstalls

      - alert: TokentachProxyLag
        expr: |
          histogram_quantile(0.99, sum by (namespace, workload, pod, instance, le) (
            rate(tokentach_event_loop_lag_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The proxy is short of CPU, so it delays streams and blurs their timings.
          description: >-
            p99 event-loop lag of {{ or $labels.pod $labels.instance }} is {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#tokentachproxylag
