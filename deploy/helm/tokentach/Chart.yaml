apiVersion: v2
name: tokentach
description: A webhook that adds tokentach sidecars, their scraping, alerts and dashboards, and a shared proxy
type: application
# A test holds both to tokentach.__version__.
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
keywords: [llm, latency, prometheus, grafana, opentelemetry]
