# The demo with Prometheus, Grafana and Jaeger, and two days of simulated history:
#
#   docker compose -f deploy/compose/compose.yaml up --build
#
# Then open http://127.0.0.1:3000. Grafana asks for no login, so every port is on loopback only.
name: tokentach

services:
  demo:
    build: ../..
    command: [demo, --listen, "0.0.0.0:8642", --admin-listen, "0.0.0.0:9642", --cycle, "1800"]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    ports: ["127.0.0.1:8642:8642", "127.0.0.1:9642:9642"]
    depends_on:
      jaeger: {condition: service_started}
      prometheus: {condition: service_started}

  # These two run once, as root because a new volume belongs to root. `down --volumes` starts afresh.
  simulate-history:
    build: ../..
    user: root
    network_mode: none
    working_dir: /compose
    entrypoint: [sh, -ec]
    command: ["test -d /prometheus/data || python -m history /prometheus/history.txt"]
    volumes: ["./history:/compose/history:ro", "prometheus:/prometheus"]

  load-history:
    image: &prometheus prom/prometheus:v3.5.0
    user: root
    network_mode: none
    working_dir: /prometheus
    entrypoint: [sh, -ec]
    command:
      - |
        test -d data && exit
        rm -rf loading
        promtool tsdb create-blocks-from openmetrics --quiet --max-block-duration=72h history.txt loading
        chown -R nobody loading
        mv loading data
        rm history.txt
    volumes: ["prometheus:/prometheus"]
    depends_on:
      simulate-history: {condition: service_completed_successfully}

  prometheus:
    image: *prometheus
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus/data
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      load-history: {condition: service_completed_successfully}

  jaeger:
    image: jaegertracing/jaeger:2.13.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports: ["127.0.0.1:16686:16686"]

  grafana:
    image: grafana/grafana:12.3.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # a viewer may not open a trace in Explore
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/busy-vs-quiet.json
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/tokentach.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/tokentach.yaml:ro
      # One by one, because the folder also holds the set for native histograms, with the same uids.
      - ../../dashboards/busy-detail.json:/dashboards/busy-detail.json:ro
      - ../../dashboards/busy-vs-quiet.json:/dashboards/busy-vs-quiet.json:ro
      - ../../dashboards/overview.json:/dashboards/overview.json:ro
      - ../../dashboards/proxy-health.json:/dashboards/proxy-health.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: {condition: service_started}

volumes:
  prometheus:
