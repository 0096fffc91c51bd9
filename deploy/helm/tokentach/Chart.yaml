apiVersion: v2
name: tokentach
description: Scraping, alerts and dashboards for tokentach sidecars, and optionally a shared proxy
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [llm, latency, prometheus, grafana, opentelemetry]
