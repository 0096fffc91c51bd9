"""Holds --route, --model, --workload and --by against what the log has."""

from typing import NoReturn

from tokentach.errors import UserError
from tokentach.records.log import Log
from tokentach.records.selection import BY_FIELDS
from tokentach.records.table import Traits
from tokentach.records.text_safety import printable
from tokentach.report import words
from tokentach.report.options import Options


def check_filters(log: Log, options: Options) -> None:
    kinds = log.requests.kinds
    if not (chosen := [kind for kind in kinds if options.chooses(kind)]):
        present = {" / ".join(filter(None, (kind.route_name, kind.model, kind.workload))) for kind in kinds}
        _refuse(
            "No requests match --route, --model and --workload. The log has (route / model / workload): "
            f"{words.listed(sorted(present), 20)}."
        )
    for flag, asked, found in (
        ("--route", options.routes, {kind.route_name for kind in chosen}),
        ("--model", options.models, {kind.model for kind in chosen}),
        ("--workload", options.workloads, {kind.workload for kind in chosen}),
    ):
        log.input.warnings += (f"No requests match {flag} {name}." for name in asked if name not in found)


def resolve_field(text: str, kinds: list[Traits]) -> str:
    """What --by means, as `Traits.value_of` takes it. A label or condition may be given by its bare name."""
    if (plain := text.replace("-", "_")) in BY_FIELDS:
        return plain
    present = sorted({f"label:{name}" for kind in kinds for name, _ in kind.labels})
    present += sorted({f"condition:{name}" for kind in kinds for name, _ in kind.conditions})
    for field in present:
        family, _, name = field.partition(":")
        if text in (name, *(f"{family}{joint}{name}" for joint in (":", ".", "s.", "="))):
            return field
    return _refuse(
        f"--by {text} is no field of this log. Choose from: {words.listed([*BY_FIELDS, *present], 40)}."
    )


def _refuse(message: str) -> NoReturn:
    raise UserError(printable(message))
