"""Turns request logs into the comparison of the busiest and the quietest hour.

`sources` and `reading` make a table of requests. `build` cuts it into windows and, for each route and
model, gathers `figures`, `context` and a `verdict` into a `model.Report`, which `render` prints.

A *window* is a clock hour unless the user chose another length. Unknown is NaN in arrays and None elsewhere.
"""
