"""The parts of measuring that serve all requests."""

from collections.abc import Callable
from dataclasses import dataclass

from tokentach.observe.faults import ReportFault
from tokentach.observe.recorder import Recorder
from tokentach.observe.request_copy import InspectionBudget
from tokentach.observe.scheduler import Scheduler
from tokentach.observe.tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class MeasuringParts:
    recorder: Recorder
    scheduler: Scheduler
    tokenizer: Tokenizer
    budget: InspectionBudget
    report: ReportFault
    count_loss: Callable[[], None]  # for a body that was not read, or not all of it
    max_bytes: Callable[[], int]  # that may be kept of a new request's body or event; 0 if memory is short
