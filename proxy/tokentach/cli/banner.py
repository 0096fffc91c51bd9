"""What `serve` and `check` print: the addresses, and the line to paste for each route."""

from typing import Final

from tokentach.config.address import Address
from tokentach.config.load import Config
from tokentach.config.otlp import Logs, MetricsPush
from tokentach.config.otlp_destination import Destination
from tokentach.config.routes import Route

NO_VOCABULARY: Final = (
    "No vocabulary is cached, so counts that a provider leaves out are estimated from characters.\n"
    "Run `tokentach vocabulary` once for closer estimates."
)


def describe_addresses(config: Config, traffic: Address, admin: Address) -> str:
    def everywhere(address: Address) -> str:
        return "" if address.url() == f"http://{address}" else f"\n           (on every interface: {address})"

    def also(signal: MetricsPush | Logs | None) -> str:
        return f"\n           and to {_destination(signal.destination)}" if signal else ""

    otlp = config.otlp
    records = "standard output" if config.settings.request_log == "-" else config.settings.request_log
    return (
        f"  Traffic  {config.traffic_url(traffic)}{everywhere(traffic)}\n"
        f"  Metrics  {admin.url()}/metrics{everywhere(admin)}{also(otlp.metrics)}\n"
        f"  Traces   {_destination(otlp.traces.destination) if otlp.traces else 'off'}\n"
        f"  Records  {records}{also(otlp.logs)}"
    ) + "".join(f"\n  Warning  {warning}" for warning in otlp.warnings)


def _destination(destination: Destination) -> str:
    return f"{destination.endpoint} ({destination.protocol})"


def describe_routes(config: Config, traffic: Address) -> str:
    prefix = config.traffic_url(traffic)
    exports = {
        route.name: _export(route, prefix if config.settings.upstream else f"{prefix}/{route.name}")
        for route in config.routes.values()
    }
    width = max(map(len, exports.values()))
    lines = (f"  {exports[name]:<{width}}  # {name}: {_way(route)}" for name, route in config.routes.items())
    return "\n".join(["Point an SDK at a route with its line:", *lines])


def _export(route: Route, base_url: str) -> str:
    return f"export {route.sdk.variable}={base_url}{route.sdk.path}"


def _way(route: Route) -> str:
    if route.problem:
        return route.problem
    proxy = route.egress_proxy
    return str(route.upstream).rstrip("/") + (f" through {proxy.host}:{proxy.port}" if proxy else "")
