"""Runs the measuring beside the relay: in batches, within a budget, and with its faults contained.

The relay reports the `Phases` of each request through `guard`. One of three classes follows it to its record:
`HttpCall` for a call to a model, `WebSocketConnection`, or `UnparsedRequest` for anything else. The first two
keep a `Generation` for each response of a model.
"""
