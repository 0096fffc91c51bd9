"""How the report and the dashboards choose the two hours that they compare.

The busy hour is the one in which most generation requests started on the route, SDK retries left out.
The quiet hour is the whole hour in which fewest did. A tie goes to the latest.

Starts are counted because a log and the counters agree on them exactly, and because they hold up in an
overload: tokens are counted only as a reply ends, and a request that fails has none.
"""

from typing import Final

# An hour with fewer first attempts is not compared.
MIN_REQUESTS: Final = 30

# Token load, which picks the heaviest hour, is uncached input tokens plus output tokens times this weight:
# an output token costs a server about as much as this many prompt tokens.
OUTPUT_TOKEN_WEIGHT: Final = 5
