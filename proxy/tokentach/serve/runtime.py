"""Sets up the process for relaying: the event loop, signals and resource limits."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final, TypeVar

from tokentach.diagnostics import describe, log, start_diagnostics
from tokentach.serve.memory import return_free_memory

_T = TypeVar("_T")

_EXIT_WITHIN_S: Final = 1
# More than a few hundred streams hold, or a burst of them would pause for a collection that frees nothing.
_COLLECT_AFTER_OBJECTS: Final = 50_000


def run_event_loop(main: Callable[[], Awaitable[_T]]) -> _T:
    _prepare_process()
    diagnostics = start_diagnostics()

    async def run() -> _T:
        asyncio.get_running_loop().set_exception_handler(_log_stray_error)
        return await main()

    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            return runner.run(run())
    finally:
        diagnostics.writer.flush(0.2)


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Runs `main`, whose event is set by the first SIGTERM or SIGINT. The second ends the process."""

    async def run() -> None:
        loop, stop, signalled = asyncio.get_running_loop(), asyncio.Event(), False

        def on_signal(number: int, frame: object) -> None:
            nonlocal signalled
            if signalled:
                os._exit(128 + number)
            signalled = True
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, on_signal)
        await main(stop)
        # A thread stuck in a DNS lookup or an exporter must not keep a finished process alive.
        last_resort = threading.Timer(_EXIT_WITHIN_S, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()

    run_event_loop(run)


def on_hangup(callback: Callable[[], None]) -> None:
    """By default, SIGHUP would end the process and cut every stream."""
    loop = asyncio.get_running_loop()
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda number, frame: loop.call_soon_threadsafe(callback))


def descriptor_limit() -> int | None:
    try:
        import resource
    except ImportError:
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit == resource.RLIM_INFINITY else limit


def settle_memory() -> None:
    """Called once all is loaded. A full collection that walked those objects would stall every stream."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    return_free_memory()


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.SelectorEventLoop()
    return uvloop.new_event_loop()


def _prepare_process() -> None:
    # The exporter's thread would otherwise keep the interpreter for 5 ms at a time.
    sys.setswitchinterval(0.0002)
    # If a standard stream is closed, its number must not go to a client's socket.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    with suppress(ImportError, ValueError, OSError):
        import resource

        _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))  # each request takes two sockets


def _log_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is not None and not isinstance(error, OSError):
        log.error("An error went unhandled: %s.", describe(error))
