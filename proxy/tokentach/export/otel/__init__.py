"""Spans, metrics and logs, sent by OpenTelemetry's exporters."""
