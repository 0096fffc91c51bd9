"""Runs the measuring beside the relay: in batches, within a budget, and with its faults contained."""
