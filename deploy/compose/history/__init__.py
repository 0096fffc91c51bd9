"""Simulated history for Prometheus: invented requests, counted by tokentach's own metrics code."""
