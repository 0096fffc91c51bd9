"""The `tokentach` command."""

from importlib import import_module
from typing import Any, Final

import click

from tokentach import __version__
from tokentach.errors import UserError

# Each is a module here that defines a command of the same name.
_COMMANDS: Final = (
    "run",
    "serve",
    "check",
    "demo",
    "report",
    "tasks",
    "compare",
    "export",
    "inject",
    "webhook",
    "trust",
    "vocabulary",
)


class _LazyGroup(click.Group):
    """Imports only the command that runs, so the sidecar never loads what `report` needs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tokentach")
def main() -> None:
    """Measure how fast LLM APIs are on your own traffic."""
