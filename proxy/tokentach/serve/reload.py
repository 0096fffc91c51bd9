"""Follows the configuration file while the proxy runs."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Final

import msgspec

from tokentach.config.load import Config
from tokentach.config.yaml_text import has_mapping
from tokentach.diagnostics import describe, log
from tokentach.errors import UserError

RELOADED_KEYS: Final = ("routes", "upstream", "builtin_routes", "objectives", "models", "prices")

_POLL_S: Final = 1


class Reloader:
    """Compares the file's content, so it also sees a ConfigMap's update, which swaps a symbolic link."""

    def __init__(
        self,
        running: Config,
        file: Path,
        load: Callable[[], Config],
        apply: Callable[[Config], None],
        on_result: Callable[[bool], None],
    ) -> None:
        self._running = running
        self._file = file
        self._load = load
        self._apply = apply
        self._on_result = on_result
        self._asked = asyncio.Event()

    def reload_now(self) -> None:
        self._asked.set()

    async def run(self, started_with: bytes | None) -> None:
        """`started_with` is what the file held before it was first loaded."""
        loaded = seen = started_with
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _POLL_S)
            asked = self._asked.is_set()
            self._asked.clear()
            before, seen = seen, await asyncio.to_thread(read_file, self._file)
            # A file that is still being written can be valid and wrong, so a change has to be seen twice.
            if asked or (seen != loaded and seen == before):
                self._on_result(await self._reload(seen))
                loaded = seen

    async def _reload(self, content: bytes | None) -> bool:
        # A collection stops all threads, for as long as it takes to walk the parser's many objects.
        gc.disable()
        try:
            self._running = await asyncio.to_thread(self._prepare, content)
            self._apply(self._running)
        except Exception as error:
            cause = error if isinstance(error, UserError) else describe(error)
            log.info("The configuration was not reloaded, and the old one stays: %s", cause)
            return False
        finally:
            gc.enable()
        return True

    def _prepare(self, content: bytes | None) -> Config:
        """All that is slow, which would pause every stream if it ran on the event loop."""
        new = self._load()
        if read_file(self._file) != content:
            raise UserError(f"{self._file} changed while it was being read")
        # With no settings at all, the built-in routes would take the traffic of the user's own.
        if not has_mapping(content or b""):
            raise UserError(f"{self._file} is empty; write {{}} to ask for the defaults")
        if any(route.settings.aws_sign for route in new.routes.values()):
            import_module("tokentach.relay.aws")
        return self._merge(new)

    def _merge(self, new: Config) -> Config:
        running = self._running
        for route in new.routes.values():
            options = route.settings
            if options.aws_sign and not (running.listen.is_loopback or options.aws_sign_allow_remote):
                raise UserError(f"routes.{route.name}.aws_sign needs a restart on a loopback `listen`")
        settings = msgspec.structs.replace(
            running.settings, **{key: getattr(new.settings, key) for key in RELOADED_KEYS}
        )
        ignored = [
            key for key in settings.__struct_fields__ if getattr(settings, key) != getattr(new.settings, key)
        ]
        note = f" These keys take effect only after a restart: {', '.join(ignored)}." if ignored else ""
        log.info("Reloaded %s.%s", self._file, note)
        return replace(running, settings=settings, routes=new.routes)


def read_file(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None
