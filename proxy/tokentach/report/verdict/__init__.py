"""Decides why some hours are slower than others.

Everything works on the logarithm of slowness, so effects are ratios and a heavy tail is a light one.

1. `sizes` learns what a request's size costs, and `levels` reduces each window to how slow it was.
2. `parts` looks for a slow backend or pod, and `growth` for slowness that comes with a ramp.
3. Between windows, `changes` looks for a step, `outliers` for slow windows, and `trend` for a
   rise with one of the `loads`. The window is the unit of evidence: its requests share its conditions.
4. Within windows, `bunching` asks whether our own arrivals slow the server.
5. `decision` names the verdict and its cause.
"""
