"""Generates the Grafana dashboards in the folder above: `python -m dashboards.generate`."""

import json
import warnings
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

with warnings.catch_warnings():
    # The SDK prefers its second dashboard schema, which Grafana 10 and 11 cannot import.
    warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
    from dashboards.generate import busy_vs_quiet, overview, proxy_health

FOLDER = Path(__file__).parent.parent

_DASHBOARDS = {"busy-vs-quiet": busy_vs_quiet, "overview": overview, "proxy-health": proxy_health}


def render() -> dict[Path, str]:
    """What each dashboard file should hold."""
    return {
        FOLDER / f"{name}.json": json.dumps(module.build(), cls=JSONEncoder, indent=1, sort_keys=True) + "\n"
        for name, module in _DASHBOARDS.items()
    }
