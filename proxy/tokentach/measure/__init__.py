"""Stamped events to a record. Nothing here does I/O or reads a clock."""
