"""Sends spans, logs and metrics over OTLP, at a fraction of the CPU and memory of OpenTelemetry's SDK."""
