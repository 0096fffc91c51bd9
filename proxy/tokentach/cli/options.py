"""The flags that `serve`, `check` and `demo` share."""

import os
from pathlib import Path
from typing import Any, Final

import click

from tokentach.cli.stacking import stacked
from tokentach.config.load import Config, Flag, load_config
from tokentach.errors import UserError

listen_options: Final = stacked(
    click.option("--listen", metavar="HOST:PORT", help="Where SDKs connect.  [default: 127.0.0.1:8642]"),
    click.option(
        "--admin-listen",
        metavar="HOST:PORT",
        help="Where metrics and probes are served.  [default: 127.0.0.1:9642]",
    ),
)
config_options: Final = stacked(
    click.option(
        "--config",
        "file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        envvar="TOKENTACH_CONFIG",
        help="A YAML configuration file.",
    ),
    click.option(
        "--upstream", metavar="URL", help="Send every path to this one server, instead of using routes."
    ),
    click.option(
        "--route", "routes", metavar="NAME=URL", multiple=True, help="Add a route. May be repeated."
    ),
    listen_options,
    click.option(
        "--request-log", metavar="PATH|-|off", help="Where records go.  [default: -, standard output]"
    ),
)


def as_flags(values: dict[str, str | None]) -> list[Flag]:
    return [
        ((key,), value, f"--{key.replace('_', '-')}") for key, value in values.items() if value is not None
    ]


def config_from_options(file: Path | None, routes: tuple[str, ...], **values: Any) -> Config:
    flags = as_flags(values)
    for route in routes:
        name, equals, url = route.partition("=")
        if not equals or "/" in name:
            raise UserError("--route: expected NAME=URL, such as vllm=http://vllm.ml.svc:8000")
        flags.append((("routes", name), {"upstream": url}, "--route"))
    return load_config(file, os.environ, flags)
