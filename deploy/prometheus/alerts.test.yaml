# promtool test rules alerts.test.yaml
#
# `0+60x60` starts at 0 and adds 60, sixty times; `_x20` is twenty missing samples.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: slow first tokens fire, even at a request a minute
    interval: 1m
    input_series:
      - {series: 'tokentach_time_to_first_token_seconds_bucket{route="r", model="m", le="5.0"}', values: 0x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{route="r", model="m", le="7.0"}', values: 0+1x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{route="r", model="m", le="+Inf"}', values: 0+1x60}
      - {series: 'tokentach_time_to_first_token_seconds_count{route="r", model="m"}', values: 0+1x60}
      - {series: 'tokentach_objective_requests_total{route="r", model="m", met="false"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: TokentachSlowFirstToken, eval_time: 20m, exp_alerts: []}
      - alertname: TokentachSlowFirstToken
        eval_time: 45m
        exp_alerts:
          - exp_labels: {route: r, model: m, severity: warning}
            exp_annotations:
              summary: Streams are slow to start.
              description: p95 time to first token of m on route r is 6.9 s over 30 minutes.
              runbook: docs/alerts.md#tokentachslowfirsttoken
              runbook_url: docs/alerts.md#tokentachslowfirsttoken

  - name: first tokens stay quiet when fast, when few, and once they have recovered
    interval: 1m
    input_series:
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="fast", le="5.0"}', values: 0+98x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="fast", le="7.0"}', values: 0+100x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="fast", le="+Inf"}', values: 0+100x60}
      - {series: 'tokentach_time_to_first_token_seconds_count{model="fast"}', values: 0+100x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="few", le="5.0"}', values: 0x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="few", le="7.0"}', values: 0+0.2x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="few", le="+Inf"}', values: 0+0.2x60}
      - {series: 'tokentach_time_to_first_token_seconds_count{model="few"}', values: 0+0.2x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="recovered", le="5.0"}', values: 0x30 10+10x29}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="recovered", le="7.0"}', values: 0+10x60}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{model="recovered", le="+Inf"}', values: 0+10x60}
      - {series: 'tokentach_time_to_first_token_seconds_count{model="recovered"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: TokentachSlowFirstToken, eval_time: 45m, exp_alerts: []}

  - name: a slow tail of speeds fires although the median is fine
    interval: 1m
    input_series:
      - {series: 'tokentach_output_tokens_per_second_bucket{route="r", model="m", le="4.0"}', values: 0x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{route="r", model="m", le="8.0"}', values: 0+10x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{route="r", model="m", le="80.0"}', values: 0+100x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{route="r", model="m", le="+Inf"}', values: 0+100x60}
      - {series: 'tokentach_output_tokens_per_second_count{route="r", model="m"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: TokentachSlowGeneration, eval_time: 5m, exp_alerts: []}
      - alertname: TokentachSlowGeneration
        eval_time: 20m
        exp_alerts:
          - exp_labels: {route: r, model: m, severity: warning}
            exp_annotations:
              summary: The slowest streams generate too slowly.
              description: The slowest 5% of streams of m on route r ran under 6.0 tokens per second over 30 minutes.
              runbook: docs/alerts.md#tokentachslowgeneration
              runbook_url: docs/alerts.md#tokentachslowgeneration

  - name: speeds stay quiet when few are slow, and when there is no traffic
    interval: 1m
    input_series:
      - {series: 'tokentach_output_tokens_per_second_bucket{model="fast", le="10.0"}', values: 0+2x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{model="fast", le="80.0"}', values: 0+100x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{model="fast", le="+Inf"}', values: 0+100x60}
      - {series: 'tokentach_output_tokens_per_second_count{model="fast"}', values: 0+100x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{model="idle", le="8.0"}', values: 500x60}
      - {series: 'tokentach_output_tokens_per_second_bucket{model="idle", le="+Inf"}', values: 500x60}
      - {series: 'tokentach_output_tokens_per_second_count{model="idle"}', values: 500x60}
    alert_rule_test:
      - {alertname: TokentachSlowGeneration, eval_time: 45m, exp_alerts: []}

  - name: errors fire when their series first appears with all of them counted
    interval: 1m
    input_series:
      - {series: 'tokentach_build_info{instance="a"}', values: 1x60}
      - series: 'tokentach_requests_total{instance="a", namespace="shop", workload="chat", route="r", outcome="ok"}'
        values: 0+6x60
      - series: 'tokentach_requests_total{instance="a", namespace="shop", workload="chat", route="r", outcome="timeout"}'
        values: _x20 20x40
      - series: 'tokentach_requests_failed_total{instance="a", namespace="shop", workload="chat", route="r", reason="timeout"}'
        values: _x20 20x40
    alert_rule_test:
      - {alertname: TokentachErrors, eval_time: 19m, exp_alerts: []}
      - alertname: TokentachErrors
        eval_time: 22m
        exp_alerts:
          - exp_labels: {namespace: shop, workload: chat, route: r, severity: critical}
            exp_annotations:
              summary: Requests to a provider are failing.
              description: 40% of recent requests on route r, or to one of its models, failed.
              runbook: docs/alerts.md#tokentacherrors
              runbook_url: docs/alerts.md#tokentacherrors
      - {alertname: TokentachErrors, eval_time: 32m, exp_alerts: []}

  - name: errors fire for a new pod that has only ever failed
    interval: 1m
    input_series:
      - {series: 'tokentach_start_time_seconds{instance="a"}', values: _x20 1190x40}
      - {series: 'tokentach_requests_total{instance="a", route="r", operation="other", outcome="unreachable"}', values: _x20 9x40}
    alert_rule_test:
      - alertname: TokentachErrors
        eval_time: 27m
        exp_alerts:
          - exp_labels: {route: r, severity: critical}
            exp_annotations:
              summary: Requests to a provider are failing.
              description: 100% of recent requests on route r, or to one of its models, failed.
              runbook: docs/alerts.md#tokentacherrors
              runbook_url: docs/alerts.md#tokentacherrors

  - name: errors stay quiet for a low share, a misspelt model, two failures, callers who left, and old errors after a gap in scraping
    interval: 1m
    input_series:
      - {series: 'tokentach_build_info{instance="a"}', values: 1x60}
      - {series: 'tokentach_requests_total{instance="a", route="low", outcome="ok"}', values: 0+100x60}
      - {series: 'tokentach_requests_total{instance="a", route="low", outcome="http_error"}', values: 0+2x60}
      - {series: 'tokentach_requests_failed_total{instance="a", route="low", reason="server_error"}', values: 0+2x60}
      - {series: 'tokentach_requests_total{instance="a", route="low", model="other", outcome="http_error"}', values: 0+2x60}
      - {series: 'tokentach_requests_failed_total{instance="a", route="low", model="other", reason="client_error"}', values: 0+2x60}
      - {series: 'tokentach_requests_total{instance="a", route="two", operation="other", outcome="http_error"}', values: _x20 2x40}
      - {series: 'tokentach_requests_total{instance="a", route="left", outcome="client_closed"}', values: 0+50x60}
      - {series: 'tokentach_build_info{instance="b"}', values: _x20 1x40}
      - {series: 'tokentach_start_time_seconds{instance="b"}', values: _x20 0x40}
      - {series: 'tokentach_requests_total{instance="b", route="gap", outcome="ok"}', values: _x20 900+10x40}
      - {series: 'tokentach_requests_total{instance="b", route="gap", operation="other", outcome="http_error"}', values: _x20 500x40}
    alert_rule_test:
      - {alertname: TokentachErrors, eval_time: 27m, exp_alerts: []}

  - name: stalls fire, with the bound spelt either way, and stay quiet when rare
    interval: 1m
    input_series:
      - {series: 'tokentach_longest_stall_seconds_bucket{pod="a", route="r", model="m", le="10"}', values: 0+8x60}
      - {series: 'tokentach_longest_stall_seconds_count{pod="a", route="r", model="m"}', values: 0+10x60}
      - {series: 'tokentach_longest_stall_seconds_bucket{pod="b", route="r", model="m", le="10.0"}', values: 0+8x60}
      - {series: 'tokentach_longest_stall_seconds_count{pod="b", route="r", model="m"}', values: 0+10x60}
      - {series: 'tokentach_longest_stall_seconds_bucket{model="rare", le="10.0"}', values: 0+99x60}
      - {series: 'tokentach_longest_stall_seconds_count{model="rare"}', values: 0+100x60}
      - {series: 'tokentach_longest_stall_seconds_bucket{model="one", le="10.0"}', values: 0+1x17 17+1x42}
      - {series: 'tokentach_longest_stall_seconds_count{model="one"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: TokentachStalls, eval_time: 5m, exp_alerts: []}
      - alertname: TokentachStalls
        eval_time: 30m
        exp_alerts:
          - exp_labels: {route: r, model: m, severity: warning}
            exp_annotations:
              summary: Streams pause in mid-answer.
              description: 20% of streams of m on route r stalled for more than 10 s in 15 minutes.
              runbook: docs/alerts.md#tokentachstalls
              runbook_url: docs/alerts.md#tokentachstalls

  - name: three bad minutes raise nothing once five have been clean
    interval: 1m
    input_series:
      - {series: 'tokentach_requests_total{route="r", model="m"}', values: 0+10x30}
      - {series: 'tokentach_requests_failed_total{route="r", model="m", reason="unanswered"}', values: 0x10 10 20 30x17}
      - {series: 'tokentach_longest_stall_seconds_bucket{route="r", model="m", le="10"}', values: 0+10x10 100 100 100+10x17}
      - {series: 'tokentach_longest_stall_seconds_count{route="r", model="m"}', values: 0+10x30}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{route="r", model="m", le="5.0"}', values: 0+10x10 100 100 100+10x17}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{route="r", model="m", le="7.0"}', values: 0+10x30}
      - {series: 'tokentach_time_to_first_token_seconds_bucket{route="r", model="m", le="+Inf"}', values: 0+10x30}
      - {series: 'tokentach_time_to_first_token_seconds_count{route="r", model="m"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: TokentachErrors, eval_time: 19m, exp_alerts: []}
      - {alertname: TokentachSlowFirstToken, eval_time: 21m, exp_alerts: []}
      - {alertname: TokentachStalls, eval_time: 22m, exp_alerts: []}

  - name: lag fires for the one pod that has it
    interval: 1m
    input_series:
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="starved", le="0.05"}', values: 0+490x60}
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="starved", le="0.1"}', values: 0+500x60}
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="starved", le="+Inf"}', values: 0+500x60}
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="well", le="0.05"}', values: 0+499x60}
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="well", le="0.1"}', values: 0+500x60}
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="well", le="+Inf"}', values: 0+500x60}
    alert_rule_test:
      - {alertname: TokentachProxyLag, eval_time: 5m, exp_alerts: []}
      - alertname: TokentachProxyLag
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: starved, severity: warning}
            exp_annotations:
              summary: The proxy is short of CPU, so it delays streams and blurs their timings.
              description: p99 event-loop lag of starved is 75ms.
              runbook: docs/alerts.md#tokentachproxylag
              runbook_url: docs/alerts.md#tokentachproxylag

  - name: lag fires for rare long pauses that leave p99 low
    interval: 1m
    input_series:
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="paused", le="0.01"}', values: 0+500x60}
      - {series: 'tokentach_event_loop_lag_seconds_bucket{instance="paused", le="+Inf"}', values: 0+500x60}
      - {series: 'tokentach_event_loop_blocked_seconds_total{instance="paused"}', values: 0+6x60}
    alert_rule_test:
      - {alertname: TokentachProxyLag, eval_time: 5m, exp_alerts: []}
      - alertname: TokentachProxyLag
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: paused, severity: warning}
            exp_annotations:
              summary: The proxy is short of CPU, so it delays streams and blurs their timings.
              description: p99 event-loop lag of paused is 9.9ms.
              runbook: docs/alerts.md#tokentachproxylag
              runbook_url: docs/alerts.md#tokentachproxylag

  - name: a hang fires before any request has ended, and a new proxy's first overdue requests do not
    interval: 1m
    input_series:
      - {series: 'tokentach_requests_overdue{route="r", model="m"}', values: 0x9 10+10x20}
      - {series: 'tokentach_requests_overdue{route="new", model="m"}', values: _x11 20 30 0x10}
    alert_rule_test:
      - {alertname: TokentachProviderNotAnswering, eval_time: 10m, exp_alerts: []}
      - alertname: TokentachProviderNotAnswering
        eval_time: 12m
        exp_alerts:
          - exp_labels: {route: r, severity: critical}
            exp_annotations:
              summary: Requests hang, or end without an answer.
              description: 100% of a model's recent requests on route r hang or were unanswered.
              runbook: docs/alerts.md#tokentachprovidernotanswering
              runbook_url: docs/alerts.md#tokentachprovidernotanswering

  - name: frozen streams fire while they are in flight, also beside a busy and healthy model
    interval: 1m
    input_series:
      - {series: 'tokentach_requests_total{route="r", model="busy", operation="chat"}', values: 0+1000x30}
      - {series: 'tokentach_requests_total{route="r", model="m", operation="chat"}', values: 0+6x30}
      - {series: 'tokentach_requests_stalled{route="r", model="m"}', values: 0x9 3 10x10}
    alert_rule_test:
      - {alertname: TokentachStreamsFrozen, eval_time: 10m, exp_alerts: []}
      - alertname: TokentachStreamsFrozen
        eval_time: 11m
        exp_alerts:
          - exp_labels: {route: r, severity: critical}
            exp_annotations:
              summary: Streams stop in mid-answer.
              description: 25% of a model's recent requests on route r have gone silent or ended so.
              runbook: docs/alerts.md#tokentachstreamsfrozen
              runbook_url: docs/alerts.md#tokentachstreamsfrozen

  - name: the budget burns while misses go on, and not for a few or once they have stopped
    interval: 1m
    input_series:
      - {series: 'tokentach_objective_requests_total{route="r", model="m", met="true"}', values: 0+8x60}
      - {series: 'tokentach_objective_requests_total{route="r", model="m", met="false"}', values: 0+2x60}
      - {series: 'tokentach_objective_requests_total{route="r", model="few", met="true"}', values: 0+98x60}
      - {series: 'tokentach_objective_requests_total{route="r", model="few", met="false"}', values: 0+2x60}
      - {series: 'tokentach_objective_requests_total{route="r", model="over", met="true"}', values: 0+8x60}
      - {series: 'tokentach_objective_requests_total{route="r", model="over", met="false"}', values: 0x9 0+50x9 500x40}
    alert_rule_test:
      - {alertname: TokentachErrorBudgetBurn, eval_time: 4m, exp_alerts: []}
      - alertname: TokentachErrorBudgetBurn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {route: r, model: m, severity: warning}
            exp_annotations:
              summary: The objective's error budget is burning fast.
              description: 20% of streams of m on route r missed their objective in the last hour.
              runbook: docs/alerts.md#tokentacherrorbudgetburn
              runbook_url: docs/alerts.md#tokentacherrorbudgetburn

  - name: a rate limit fires when it stays low
    interval: 1m
    input_series:
      - {series: 'tokentach_rate_limit_remaining_ratio{route="r", model="m", limit="tokens"}', values: 0.8x9 0.04x20}
      - {series: 'tokentach_rate_limit_remaining_ratio{route="r", model="m", limit="requests"}', values: 0.8x17 0.01 0.8x12}
    alert_rule_test:
      - {alertname: TokentachRateLimitNearlyUsed, eval_time: 12m, exp_alerts: []}
      - alertname: TokentachRateLimitNearlyUsed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {route: r, model: m, limit: tokens, severity: warning}
            exp_annotations:
              summary: A provider's rate limit is nearly used up.
              description: 4% is left of the limit on tokens of m on route r.
              runbook: docs/alerts.md#tokentachratelimitnearlyused
              runbook_url: docs/alerts.md#tokentachratelimitnearlyused

  - name: memory pressure fires when it lasts
    interval: 1m
    input_series:
      - {series: 'tokentach_memory_pressure{instance="full"}', values: 0x9 2x20}
      - {series: 'tokentach_memory_pressure{instance="brief"}', values: 0x17 1 0x12}
    alert_rule_test:
      - {alertname: TokentachMemoryPressure, eval_time: 12m, exp_alerts: []}
      - alertname: TokentachMemoryPressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: full, severity: warning}
            exp_annotations:
              summary: The proxy is near its memory limit.
              description: full is refusing new requests.
              runbook: docs/alerts.md#tokentachmemorypressure
              runbook_url: docs/alerts.md#tokentachmemorypressure

  - name: a failed reload fires until it is mended
    interval: 1m
    input_series:
      - {series: 'tokentach_config_last_reload_successful{instance="stale"}', values: 1x9 0x20}
      - {series: 'tokentach_config_last_reload_successful{instance="mended"}', values: 1x9 0x5 1x14}
    alert_rule_test:
      - {alertname: TokentachConfigReloadFailed, eval_time: 15m, exp_alerts: []}
      - alertname: TokentachConfigReloadFailed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: stale, severity: warning}
            exp_annotations:
              summary: The proxy could not load its new configuration.
              description: stale still runs its previous configuration, and will not start with the new one.
              runbook: docs/alerts.md#tokentachconfigreloadfailed
              runbook_url: docs/alerts.md#tokentachconfigreloadfailed

  - name: lost measurements fire, and a single one does not
    interval: 1m
    input_series:
      - {series: 'tokentach_dropped_total{workload="a", what="inspection"}', values: 0+3x20}
      - {series: 'tokentach_observer_errors_total{workload="b", stage="reply"}', values: 0x19 0+2x20}
      - {series: 'tokentach_dropped_total{workload="c", what="span"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: TokentachMeasurementsLost, eval_time: 1m, exp_alerts: []}
      - alertname: TokentachMeasurementsLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {workload: a, what: inspection, severity: warning}
            exp_annotations:
              summary: The proxy is losing measurements, so its figures are incomplete.
              description: 30 of the kind inspection were lost in 10 minutes.
              runbook: docs/alerts.md#tokentachmeasurementslost
              runbook_url: docs/alerts.md#tokentachmeasurementslost
      - alertname: TokentachMeasurementsLost
        eval_time: 40m
        exp_alerts:
          - exp_labels: {workload: b, what: measurement, severity: warning}
            exp_annotations:
              summary: The proxy is losing measurements, so its figures are incomplete.
              description: 20 of the kind measurement were lost in 10 minutes.
              runbook: docs/alerts.md#tokentachmeasurementslost
              runbook_url: docs/alerts.md#tokentachmeasurementslost

  - name: the webhook is down when no replica answers, and when none is left
    interval: 1m
    input_series:
      - {series: 'up{job="tokentach-webhook", pod="a"}', values: 1x4 0x15 stale}
      - {series: 'up{job="tokentach-webhook", pod="b"}', values: 1x14 0x5 stale}
      - {series: 'up{job="another"}', values: 1x60}
    alert_rule_test:
      - {alertname: TokentachWebhookDown, eval_time: 14m, exp_alerts: []}
      - alertname: TokentachWebhookDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhook is down.
              description: No replica of the webhook answers, so new pods start without the sidecar.
              runbook: docs/alerts.md#tokentachwebhookdown
              runbook_url: docs/alerts.md#tokentachwebhookdown
      - alertname: TokentachWebhookDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhook is down.
              description: No replica of the webhook answers, so new pods start without the sidecar.
              runbook: docs/alerts.md#tokentachwebhookdown
              runbook_url: docs/alerts.md#tokentachwebhookdown

  - name: pods that the webhook skipped fire
    interval: 1m
    input_series:
      - {series: 'tokentach_webhook_admissions_total{result="injected"}', values: 0+5x30}
      - {series: 'tokentach_webhook_admissions_total{result="skipped"}', values: 0x14 2x15}
    alert_rule_test:
      - {alertname: TokentachPodsNotInjected, eval_time: 14m, exp_alerts: []}
      - alertname: TokentachPodsNotInjected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods that asked for the sidecar started without it.
              description: The webhook left 2 labelled pods unmeasured in 10 minutes.
              runbook: docs/alerts.md#tokentachpodsnotinjected
              runbook_url: docs/alerts.md#tokentachpodsnotinjected
