"""What `serve` and `check` print: the addresses, and the line to paste for each route."""

import re
from typing import Final

from tokentach.config.address import Address
from tokentach.config.builtin import BUILTIN_ROUTES
from tokentach.config.load import Config
from tokentach.config.routes import Route

NO_VOCABULARY: Final = (
    "No vocabulary is cached, so counts that a provider leaves out are estimated from characters.\n"
    "Run `tokentach vocabulary` once for closer estimates."
)

_CREDENTIALS: Final = re.compile(r"[^/?]*@|\?.*")

# By provider: the SDK's variable, and what the SDK expects at the end of it.
_SDKS: Final = {
    **{route.provider: (route.variable, route.sdk_path) for route in BUILTIN_ROUTES.values()},
    "azure.ai.openai": ("AZURE_OPENAI_ENDPOINT", ""),
    "aws.bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ""),
    "gcp.vertex_ai": ("GOOGLE_VERTEX_BASE_URL", ""),
    "ollama": ("OLLAMA_HOST", ""),
}


def describe_addresses(config: Config, traffic: Address, admin: Address) -> str:
    def everywhere(address: Address) -> str:
        return "" if address.url() == f"http://{address}" else f"\n           (on every interface: {address})"

    tracing = config.tracing
    traces = f"{_CREDENTIALS.sub('', tracing.endpoint)} ({tracing.protocol})" if tracing else "off"
    records = "standard output" if config.settings.request_log == "-" else config.settings.request_log
    return (
        f"  Traffic  {config.traffic_url(traffic)}{everywhere(traffic)}\n"
        f"  Metrics  {admin.url()}/metrics{everywhere(admin)}\n"
        f"  Traces   {traces}\n"
        f"  Records  {records}"
    )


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
    variable, sdk_path = _sdk(route)
    return f"export {variable}={base_url}{sdk_path}"


def _sdk(route: Route) -> tuple[str, str]:
    """Most servers that we do not know speak OpenAI's API."""
    provider = BUILTIN_ROUTES[route.provider].provider if route.provider in BUILTIN_ROUTES else route.provider
    variable, sdk_path = _SDKS.get(provider, _SDKS["openai"])
    base_path = route.base_path
    if not base_path:
        return variable, sdk_path
    # A base path can lead to another API than the provider's own.
    if base_path.endswith("/anthropic"):
        return _SDKS["anthropic"]
    if base_path.endswith(("/openai", "/openai/v1", "/compatibility/v1")):
        wants_version = provider in ("groq", "azure.ai.openai") and base_path.endswith("/openai")
        return _SDKS["openai"][0], "/v1" if wants_version else ""
    return variable, sdk_path.removeprefix(base_path) if sdk_path.startswith(f"{base_path}/") else ""


def _way(route: Route) -> str:
    proxy = route.egress_proxy
    return str(route.upstream).rstrip("/") + (f" through {proxy.host}:{proxy.port}" if proxy else "")
