"""The slowest requests of the worst window, with the ids that a provider or a trace store asks for."""

from typing import Final

import numpy as np

from tokentach.records.table import Requests
from tokentach.report.model import Group, Ranking, Request, moment
from tokentach.report.verdict.decision import Decision

_LISTED: Final = 10
_FIGURES: Final = ("wait_s", "ttft_s", "duration_s", "output_tps", "input_tokens", "output_tokens")


def slowest_requests(
    group: Group, decision: Decision | None, model: Requests
) -> tuple[Ranking, list[Request]]:
    """By their wait, in the slowest window. If no wait was found slow, by what was, and where it was."""
    ranking: Ranking = "wait_s"
    measures = {each.series.measure for each in decision.findings if each.series} if decision else set()
    if (basis := group.basis) and not measures & {"ttft", "duration"}:
        ranking = "output_tps" if basis.measure == "output_tps" else ranking
        ranking = "duration_s" if basis.measure == "unserved" and basis.slow.stalled_share else ranking
    hour = group.slowest or group.busy
    period = (
        (basis.slow.start, basis.slow.end) if basis and ranking != "wait_s" else (hour["start"], hour["end"])
    )
    rows = np.arange(*np.searchsorted(model["time"], [each.timestamp() for each in period]))
    values = model[ranking][rows] * (1 if ranking == "output_tps" else -1)
    rows = rows[np.argsort(values, kind="stable")[: min(_LISTED, int(np.sum(~np.isnan(values))))]]

    found = []
    for row, ids in zip(rows.tolist(), model.identifiers(rows), strict=True):
        kind, unanswered = model.kinds[model.kind[row]], bool(model["unanswered"][row])
        figures = {name: None if np.isnan(value := model[name][row]) else float(value) for name in _FIGURES}
        found.append(
            Request(
                time=moment(model["time"][row]),
                request_id=ids.request_id,
                response_id=ids.response_id,
                trace_id=ids.trace_id,
                instance=kind.instance,
                backend=kind.backend,
                outcome=kind.outcome,
                unanswered=unanswered,
                stalled=bool(model["stalled"][row]),
                **figures | ({"ttft_s": None} if unanswered else {}),
            )
        )
    return ranking, found
