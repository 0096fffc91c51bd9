"""Runs `tokentach tasks` on a proxy's log, and reads its JSON."""

import json

from click.testing import CliRunner

from tokentach.cli import main


def run_tasks(*arguments):
    result = CliRunner().invoke(main, ["tasks", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def tasks_in(*arguments):
    return json.loads(run_tasks(*arguments, "--format", "json"))["tasks"]


def conversations(tasks):
    """Each as its request ids, with a bar between tasks, a star after a retry, and breaks in brackets."""

    def call(found):
        broken = f"({found['cache_break']})" if found["cache_break"] else ""
        return found["request_id"] + "*" * found["retry"] + broken

    by_id = {}
    for task in tasks:
        by_id.setdefault(task["conversation"], []).append(" ".join(map(call, task["calls"])))
    return sorted(" | ".join(each) for each in by_id.values())
