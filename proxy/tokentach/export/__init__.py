"""Records to Prometheus metrics, spans and the request log."""
