"""Runs the user's command, and leaves its input, output, signals and exit status as they would be."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Final, NoReturn

_FORWARDED: Final = ("SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")
_FROM_KEYBOARD: Final = ("SIGINT", "SIGQUIT")


async def run_to_end(command: Sequence[str], environment: Mapping[str, str], max_files: int | None) -> int:
    """The exit status, or minus the signal that ended it. Raises OSError if it cannot be started."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if process is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _has_the_keyboard()):
            process.send_signal(number)

    # A signal that is ignored, as under nohup, must stay so for the command to inherit that.
    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    handled = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    for number in handled:
        signal.signal(number, forward)
    try:
        # Descriptors that the shell gave us are the command's. Our own are not inheritable.
        with _file_limit(max_files):
            process = subprocess.Popen(command, env=environment, close_fds=False)
        for number in early:
            process.send_signal(number)
        return await asyncio.to_thread(process.wait)
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def exit_as(status: int) -> NoReturn:
    """A shell tells a death by Ctrl-C from an exit with 130, and stops a loop only for the first."""
    if status < 0:
        with suppress(ImportError):
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command has left its own core dump
        with suppress(OSError):  # SIGKILL's handler cannot be set
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)  # an exporter's thread must not keep us waiting


@contextmanager
def _file_limit(limit: int | None) -> Iterator[None]:
    """The proxy has raised its own. That could break a command, as `select` fails past 1,024."""
    if limit is None:
        yield
        return
    import resource

    ours = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, ours[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, ours)


def _has_the_keyboard() -> bool:
    """The terminal then sends Ctrl-C to the command itself, and ours would be a second one."""
    with suppress(OSError, AttributeError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
