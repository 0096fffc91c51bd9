"""Turns request records into a verdict on why they are slow, and into comparisons.

`build` cuts a table of requests into routes and models. For each, `analysis` gathers the figures, a
`verdict` and its `sentences` into a `model.Report`, which `render` prints. `compare` holds two sides of the
same table against each other.

A *window* is a clock hour unless another length was chosen. Unknown is NaN in arrays and None elsewhere.
"""
