global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: tokentach
    static_configs:
      - targets: ["demo:9642"]
        labels: {workload: live-demo}
