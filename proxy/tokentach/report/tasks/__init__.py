"""`tokentach tasks`: from a log to the linker, and from its tasks to sentences, tables and JSON."""
