"""`tokentach compare`.

`sides` splits a log. `matching` finds the requests of like size and load, `ratios` and `regression` compare
them, and `tasks` compares agents' tasks. `build` gathers all that, `summary` words it, and `gate` judges it.
"""
