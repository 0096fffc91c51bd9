"""The flags that `inject` and `webhook` share: one for each of the sidecar's settings."""

from collections.abc import Iterable
from typing import Any

import click

from tokentach.cli.stacking import Decorator, stacked
from tokentach.kubernetes.settings import SETTINGS, Setting, Values


def sidecar_flags(names: Iterable[str]) -> Decorator:
    return stacked(*(_flag(SETTINGS[name]) for name in names))


def given_values(flags: dict[str, Any]) -> Values:
    return {name.replace("_", "-"): texts for name, texts in flags.items() if texts}


def _flag(setting: Setting) -> Decorator:
    def as_texts(_context: click.Context, _parameter: click.Parameter, value: Any) -> list[str]:
        texts = [str(each) for each in (value if isinstance(value, tuple) else [value]) if each is not None]
        for problem in filter(None, map(setting.problem_with, texts)):
            raise click.BadParameter(problem)
        return texts

    if setting.form == "switch":
        spelling = f"--{setting.name}/--no-{setting.name}"
        return click.option(spelling, default=None, callback=as_texts, help=setting.help)
    return click.option(
        f"--{setting.name}",
        metavar=setting.metavar,
        multiple=setting.form == "repeated",
        callback=as_texts,
        help=setting.help,
    )
