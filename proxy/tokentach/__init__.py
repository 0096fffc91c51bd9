"""A tachometer for LLM traffic."""

__version__ = "0.3.0"
