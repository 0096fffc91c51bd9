"""The figures of one model on one route: its windows, load, waits and headroom. `group` gathers them."""
