"""Moves bytes between clients and upstreams, and stamps each read. It knows no LLM format."""
