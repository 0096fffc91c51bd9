"""Narrows a log to the requests that the flags ask about."""

import math
from typing import NoReturn

from tokentach.errors import UserError
from tokentach.record import GENERATION_OPERATIONS
from tokentach.records.reading import Log
from tokentach.records.table import Kind, Requests
from tokentach.records.text_safety import printable
from tokentach.report import words
from tokentach.report.model import moment
from tokentach.report.options import FIELDS, Options


def narrow(log: Log, options: Options) -> None:
    """Keeps the period's generation requests. Those of other routes, models and workloads stay, as load."""
    _keep_generation(log)
    _keep_period(log.requests, options)
    kinds = log.requests.rows(slice(None)).kinds
    if not (chosen := [kind for kind in kinds if is_chosen(kind, options)]):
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


def is_chosen(kind: Kind, options: Options) -> bool:
    filters = (
        (options.routes, kind.route_name),
        (options.models, kind.model),
        (options.workloads, kind.workload),
    )
    return all(not asked or value in asked for asked, value in filters)


def resolve_field(text: str, kinds: list[Kind]) -> str:
    """What --by means, as `Kind.value_of` takes it. A label or condition may be given by its bare name."""
    if (plain := text.replace("-", "_")) in FIELDS:
        return plain
    present = sorted({f"label:{name}" for kind in kinds for name, _ in kind.labels})
    present += sorted({f"condition:{name}" for kind in kinds for name, _ in kind.conditions})
    for field in present:
        family, _, name = field.partition(":")
        if text in (name, *(f"{family}{joint}{name}" for joint in (":", ".", "s.", "="))):
            return field
    return _refuse(
        f"--by {text} is no field of this log. Choose from: {words.listed([*FIELDS, *present], 40)}."
    )


def _refuse(message: str) -> NoReturn:
    raise UserError(printable(message))


def _keep_generation(log: Log) -> None:
    generation = log.requests.where(
        lambda kind: kind.operation is None or kind.operation in GENERATION_OPERATIONS
    )
    log.input.not_generation = int((~generation).sum())
    if not generation.any():
        raise UserError(
            f"The log has {words.counted(len(generation), 'record')}, but no chat or completion request. "
            "Embeddings and other calls generate no tokens, so the report leaves them out."
        )
    if log.input.not_generation:
        log.requests.keep(generation)


def _keep_period(requests: Requests, options: Options) -> None:
    if options.since == -math.inf and options.until == math.inf:
        return
    time = requests["time"]
    inside = (time >= options.since) & (time < options.until)
    if not inside.any():
        covered = words.period(moment(time.min()), moment(time.max()), options)
        raise UserError(
            f"No requests lie between --since and --until. The log covers {covered} ({options.timezone})."
        )
    requests.keep(inside)
