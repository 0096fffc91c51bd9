"""Ways to start the proxy with something changed inside it, which no setting can do."""

import sys

from tests.support.process import TOKENTACH


def with_patch(code):
    return [sys.executable, "-c", f"{code}\nfrom tokentach.cli import main\nmain()"]


# The relay's tests run on both: as shipped, and on what it falls back to.
RELAYS = {
    "uvloop with the shortcut": TOKENTACH,
    "asyncio on an unknown aiohttp": with_patch(
        "import sys, aiohttp; aiohttp.__version__ = '3.999.0'; sys.modules['uvloop'] = None"
    ),
}
