"""The routes that need no configuration, and the variable that points each provider's SDK at one."""

from typing import Final, NamedTuple


class BuiltinRoute(NamedTuple):
    upstream: str
    provider: str  # as OpenTelemetry spells it
    variable: str
    sdk_path: str = ""  # what the SDK expects at the end of its base URL


BUILTIN_ROUTES: Final = {
    "openai": BuiltinRoute("https://api.openai.com", "openai", "OPENAI_BASE_URL", "/v1"),
    "anthropic": BuiltinRoute("https://api.anthropic.com", "anthropic", "ANTHROPIC_BASE_URL"),
    "gemini": BuiltinRoute(
        "https://generativelanguage.googleapis.com", "gcp.gemini", "GOOGLE_GEMINI_BASE_URL"
    ),
    "groq": BuiltinRoute("https://api.groq.com", "groq", "GROQ_BASE_URL"),
    "cerebras": BuiltinRoute("https://api.cerebras.ai", "cerebras", "CEREBRAS_BASE_URL"),
    "mistral": BuiltinRoute("https://api.mistral.ai", "mistral_ai", "OPENAI_BASE_URL", "/v1"),
    "deepseek": BuiltinRoute("https://api.deepseek.com", "deepseek", "OPENAI_BASE_URL", "/v1"),
    "xai": BuiltinRoute("https://api.x.ai", "x_ai", "OPENAI_BASE_URL", "/v1"),
    "together": BuiltinRoute("https://api.together.xyz", "together", "OPENAI_BASE_URL", "/v1"),
    "openrouter": BuiltinRoute("https://openrouter.ai", "openrouter", "OPENAI_BASE_URL", "/api/v1"),
    "cohere": BuiltinRoute("https://api.cohere.com", "cohere", "CO_API_URL"),
}
