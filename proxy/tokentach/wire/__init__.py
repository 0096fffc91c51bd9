"""Bytes to events: encodings, framings and dialects. Nothing here does I/O or reads a clock."""
