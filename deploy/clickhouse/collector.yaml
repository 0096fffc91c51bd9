# An OpenTelemetry Collector (the contrib distribution) that stores the proxy's OTLP logs in ClickHouse.
# It makes the database `otel` and the table `otel_logs` when it starts.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # ClickHouse wants few, large inserts.
  batch:
    send_batch_size: 10000
    timeout: 5s

exporters:
  clickhouse:
    endpoint: ${env:CLICKHOUSE_ENDPOINT} # such as tcp://clickhouse.monitoring:9000
    username: ${env:CLICKHOUSE_USER}
    password: ${env:CLICKHOUSE_PASSWORD}
    database: otel
    ttl: 336h # two weeks. The typed table has a retention of its own
    # On a cluster:
    # cluster_name: CLUSTER
    # table_engine: {name: ReplicatedMergeTree}

service:
  pipelines:
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [clickhouse]
    # The proxy sends its spans to the same endpoint. Name your tracing system's exporter here, if you have one.
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [clickhouse]
