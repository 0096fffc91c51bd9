"""Decides why some hours are slower than others.

Everything works on the logarithm of slowness, so effects are ratios and a heavy tail is a light one.

1. `sizes` learns what a request's size costs, from differences *within* windows, which load cannot cause.
2. `levels` reduces each window to how slow it was, as it came and with size held equal.
3. `trend` and `standouts` test those levels. The window is the unit of evidence, since the requests of one
   hour share that hour's luck, and a million of them say no more about other hours than a thousand do.
4. `decision` names the cause, and `wording` says it.
"""
