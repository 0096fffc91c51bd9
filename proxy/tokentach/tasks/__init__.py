"""Turns records into conversations and tasks. It does no I/O and reads no clock.

`linker` is the entrance, for the proxy and for the commands alike. It takes a `call`, asks `candidates` which
call that one continues and `retries` which it repeats, and gives the tasks of `task`, with what `cache` and
`timing` say of each call. `summary` adds tasks up.
"""
