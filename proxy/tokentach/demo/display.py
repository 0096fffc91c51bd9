"""A table that gains a row every two seconds, from the proxy's own records and token counter."""

import asyncio
from statistics import median
from time import perf_counter
from typing import Final

import click

from tokentach.demo.traffic import Traffic
from tokentach.export.metrics.catalogue import OUTPUT_TOKENS, OVERDUE
from tokentach.record import Record
from tokentach.serve.service import Service

_ROW_S: Final = 2
_ROWS_PER_HEADING: Final = 20
_BAR_WIDTH: Final = 10
_ROW: Final = "{:>6}  {:<10}  {:>9}  {:>7}  {:>11}  {:>15}  {:>14}"
_HEADING: Final = _ROW.format(
    "time", "load", "in flight", "overdue", "median TTFT", "TPS per request", "throughput"
)


async def show(service: Service, traffic: Traffic, *, to_stderr: bool) -> None:
    records: list[Record] = []
    service.telemetry.sinks.append(lambda finished: records.append(finished.record))
    store = service.telemetry.metrics.store
    began = counted_at = perf_counter()
    counted = 0.0
    rows = 0
    while True:
        if rows % _ROWS_PER_HEADING == 0:
            click.secho(f"\n{_HEADING}   (simulated)", bold=True, err=to_stderr)
        await asyncio.sleep(_ROW_S)
        now, tokens = perf_counter(), store.total(OUTPUT_TOKENS)
        row = _ROW.format(
            f"{now - began:.0f} s",
            "#" * max(round(traffic.busyness * _BAR_WIDTH), 1),
            service.relay.in_flight,
            round(store.total(OVERDUE)),
            _median([record.ttft_s for record in records], "{:.2f} s"),
            _median([record.output_tps for record in records], "{:.0f} tokens/s"),
            f"{(tokens - counted) / (now - counted_at):.0f} tokens/s",
        )
        click.echo(row, err=to_stderr)
        records.clear()
        counted, counted_at, rows = tokens, now, rows + 1


def _median(values: list[float | None], form: str) -> str:
    known = [value for value in values if value is not None]
    return form.format(median(known)) if known else "-"
