"""Reads records from ClickHouse. The engine filters, counts and samples; all judging stays in the client."""
