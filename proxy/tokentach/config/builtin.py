"""The routes that need no configuration, and the providers that a host's name gives away."""

import re
from typing import Final, NamedTuple

from tokentach.config.sdks import sdk_of


class BuiltinRoute(NamedTuple):
    upstream: str
    provider: str  # as OpenTelemetry spells it

    @property
    def variable(self) -> str:
        return sdk_of(self.provider).variable


BUILTIN_ROUTES: Final = {
    "openai": BuiltinRoute("https://api.openai.com", "openai"),
    "anthropic": BuiltinRoute("https://api.anthropic.com", "anthropic"),
    "gemini": BuiltinRoute("https://generativelanguage.googleapis.com", "gcp.gemini"),
    "groq": BuiltinRoute("https://api.groq.com", "groq"),
    "cerebras": BuiltinRoute("https://api.cerebras.ai", "cerebras"),
    "mistral": BuiltinRoute("https://api.mistral.ai", "mistral_ai"),
    "deepseek": BuiltinRoute("https://api.deepseek.com", "deepseek"),
    "xai": BuiltinRoute("https://api.x.ai", "x_ai"),
    "together": BuiltinRoute("https://api.together.xyz", "together"),
    "openrouter": BuiltinRoute("https://openrouter.ai", "openrouter"),
    "cohere": BuiltinRoute("https://api.cohere.com", "cohere"),
}

_PROVIDER_OF_HOST: Final = {
    **{re.escape(each.upstream.removeprefix("https://")): each.provider for each in BUILTIN_ROUTES.values()},
    r"(?P<region>[a-z]{2})\.api\.openai\.com": "openai",
    r"api\.together\.ai": "together",
    r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com": "azure.ai.openai",
    r"(.+\.)?bedrock-(runtime|mantle)(-fips)?\.(?P<region>[a-z0-9-]+)\.((vpce\.)?amazonaws\.com|api\.aws)": (
        "aws.bedrock"
    ),
    r"((?P<region>[a-z0-9-]+)-)?aiplatform\.googleapis\.com": "gcp.vertex_ai",
}


def recognise_host(host: str) -> tuple[str | None, str | None]:
    """The provider and the region, as far as the name shows them."""
    for pattern, provider in _PROVIDER_OF_HOST.items():
        if match := re.fullmatch(pattern, host):
            return provider, match.groupdict().get("region")
    return None, None
